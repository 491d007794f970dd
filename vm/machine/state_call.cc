#include "vm/machine/state_call.h"

#include <algorithm>

#include "vm/machine/inputs.h"

namespace supple::vm {

StateCall::StateCall(const Program& program, std::span<int64_t> values, std::span<Owner> owners,
                     Memory& memory, cuda::Queue* device)
    : program_(program),
      registers_(values),
      owners_(owners),
      memory_(memory),
      device_(device),
      progress_(program.state.size()) {}

void StateCall::begin(StateContents& state, const FunctionInfo& function) {
  values_ = state.values();
  state_ = &state;
  function_ = &function;
  for (const Port& port : function.state_results()) progress_[port.state].is_written = true;
  const std::span<const Port> ports = function.state_params();
  for (const Port& port : ports) {
    const StateValue& value = values_[port.state];
    if (value.is_set) bind_shape(function.params, port, port.dtype, value.shape, registers_);
  }
  for (const Port& port : ports) {
    if (!values_[port.state].is_set) start_from_zeros(port);
    lend(port.state, values_[port.state].bytes);
    progress_[port.state].is_read = true;
    owners_[port.location] = Owner(progress_[port.state].lent.get());
    registers_[port.location] = as_address(values_[port.state].buffer.data());
  }
}

void StateCall::start_from_zeros(const Port& port) {
  const StateInfo& info = program_.state[port.state];
  StateValue& value = values_[port.state];
  value.shape.clear();
  for (const Axis& axis : port.axes) {
    const int64_t position = std::ssize(value.shape);
    int64_t size = axis.size;
    if (size < 0 && position != info.growing_axis) size = registers_[axis.location];
    if (size < 0) size = info.start[position];
    if (size < 0) size = size_of_next_value(port, position);
    if (size < 0) {
      fail("state \"{}\" has no value yet, and no input gives its size {}\nnote: {}", port.name,
           axis.text, "give it an initial value, or first call a function that computes it");
    }
    value.shape.push_back(size);
  }
  bind_shape(function_->params, port, port.dtype, value.shape, registers_);
  value.bytes = bytes_of(port.dtype, value.shape);
  state_->store().zero(reserve(value.buffer, value.bytes, value.bytes), value.bytes);
}

int64_t StateCall::size_of_next_value(const Port& port, int64_t axis) const {
  const std::span<const Port> results = function_->state_results();
  const auto result = std::ranges::find(results, port.state, &Port::state);
  if (result == results.end()) return -1;
  for (const Port& input : function_->inputs()) {
    const auto same = std::ranges::find(input.axes, result->axes[axis].text, &Axis::text);
    if (!input.array && same != input.axes.end() && same->size < 0 && !same->derived)
      return registers_[same->location];
  }
  return -1;
}

void StateCall::lend(size_t tensor, int64_t bytes) {
  std::unique_ptr<Lent>& lent = progress_[tensor].lent;
  if (!lent) lent = std::make_unique<Lent>();
  const StateStore::Buffer& buffer = values_[tensor].buffer;
  *lent = {{.memory = &memory_,
            .data = buffer.data(),
            .capacity = buffer.capacity(),
            .used = bytes,
            .owners = 1,
            .use = Use::State},
           tensor};
}

Held StateCall::place(size_t tensor, int64_t bytes) {
  if (std::exchange(progress_[tensor].is_placed, true))
    internal_error("state tensor {} is placed twice", tensor);
  StateStore::Buffer& spare = values_[tensor].spare;
  // A tensor that has outgrown its buffer once will likely do so again.
  const int64_t capacity =
      spare.capacity() > 0 ? state_->store().with_room(bytes) : state_->capacity_for(tensor, bytes);
  return {as_address(reserve(spare, bytes, capacity))};
}

const StateCall::Lent* StateCall::loan_at(int64_t address, const Owner& owner) const {
  if (!owner || owner->use != Use::State || as_pointer(address) != owner->data) return nullptr;
  const auto* lent = static_cast<const Lent*>(owner.operator->());
  return lent == progress_[lent->tensor].lent.get() ? lent : nullptr;
}

bool StateCall::overwrite(int64_t address, const Owner& owner, int64_t bytes,
                          const Updates& updates) {
  const Lent* lent = loan_at(address, owner);
  if (lent == nullptr || lent->used != bytes || lent->owners > 2) return false;
  Progress& progress = progress_[lent->tensor];
  if (!progress.is_written || progress.is_extended || progress.log_bytes) return false;
  const int64_t log_bytes = updates.log_bytes();
  updates.save(lent->data, reserve(values_[lent->tensor].undo, log_bytes, log_bytes));
  progress.log_bytes = log_bytes;
  updates.apply(lent->data);
  return true;
}

std::optional<Held> StateCall::extend(int64_t address, const Owner& owner, int64_t bytes,
                                      const std::byte* more, int64_t more_bytes, bool is_last_use) {
  const Lent* lent = loan_at(address, owner);
  if (lent == nullptr) return std::nullopt;
  const size_t tensor = lent->tensor;
  Progress& progress = progress_[tensor];
  StateValue& value = values_[tensor];
  if (progress.log_bytes) return std::nullopt;
  if (bytes != lent->used) {
    // The two shares are this object's and the operand's.
    if (!is_last_use || lent->owners > 2 || progress.is_extended || !progress.is_written ||
        bytes > lent->used) {
      return std::nullopt;
    }
    const int64_t lost = lent->used - bytes;
    memory_.copy(reserve(value.undo, lost, state_->store().with_room(lost)), lent->data + bytes,
                 lost);
    progress.undo_offset = bytes;
  }
  if (more_bytes > lent->capacity - bytes) enlarge(tensor, bytes, bytes + more_bytes);
  progress.is_extended = true;
  progress.lent->used = bytes + more_bytes;
  memory_.copy(value.buffer.data() + bytes, more, more_bytes);
  return Held{as_address(value.buffer.data()), Owner(progress.lent.get())};
}

void StateCall::enlarge(size_t tensor, int64_t kept_bytes, int64_t bytes) {
  // Freeing these now keeps a call from holding its whole state twice.
  const auto is_idle = [](const Retired& each) { return each.lent && each.lent->owners == 1; };
  if (device_ != nullptr && std::ranges::any_of(retired_, is_idle)) device_->wait();
  std::erase_if(retired_, is_idle);

  StateStore::Buffer& buffer = values_[tensor].buffer;
  auto fresh = std::make_unique<Lent>();
  progress_[tensor].is_enlarged = true;
  retired_.push_back({allocate(state_->store().with_room(bytes))});
  memory_.copy(retired_.back().buffer.data(), buffer.data(), kept_bytes);
  std::swap(retired_.back().buffer, buffer);
  retired_.back().lent = std::exchange(progress_[tensor].lent, std::move(fresh));
  lend(tensor, kept_bytes);
}

void StateCall::collect() {
  for (const Port& port : function_->state_results()) {
    Progress& progress = progress_[port.state];
    StateValue& value = values_[port.state];
    progress.next_shape.clear();
    for (const Axis& axis : port.axes)
      progress.next_shape.push_back(axis.size >= 0 ? axis.size : registers_[axis.location]);
    progress.next_bytes = bytes_of(port.dtype, progress.next_shape);
    const std::byte* source = as_pointer(registers_[port.location]);
    progress.is_replaced = source != value.buffer.data();
    if (!progress.is_replaced || (progress.is_placed && source == value.spare.data())) continue;
    // Other results may lie in what was placed.
    if (std::exchange(progress.is_placed, false)) retired_.push_back({std::move(value.spare)});
    memory_.copy(as_pointer(place(port.state, progress.next_bytes).value), source,
                 progress.next_bytes);
  }
}

void StateCall::commit() noexcept {
  if (state_ == nullptr) return;
  for (const Port& port : function_->state_params()) values_[port.state].is_set = true;
  for (const Port& port : function_->state_results()) {
    Progress& progress = progress_[port.state];
    StateValue& value = values_[port.state];
    value.is_set = true;
    value.shape.swap(progress.next_shape);
    value.bytes = progress.next_bytes;
    if (!progress.is_replaced) continue;
    std::swap(value.buffer, value.spare);
    // Only a function that also reads the tensor is likely to be called again at once.
    if (!progress.is_read) value.spare = {};
  }
  const int64_t length = length_of(program_, values_);
  for (size_t i = 0; i < values_.size(); ++i) {
    if (progress_[i].is_replaced || progress_[i].log_bytes) values_[i].as_of = length;
  }
  end();
}

void StateCall::roll_back() {
  if (state_ == nullptr) return;
  try {
    for (size_t i = 0; i < values_.size(); ++i) {
      const StateValue& value = values_[i];
      if (const std::optional<int64_t> offset = progress_[i].undo_offset)
        state_->store().copy(value.buffer.data() + *offset, value.undo.data(),
                             value.bytes - *offset);
      if (const std::optional<int64_t> bytes = progress_[i].log_bytes)
        Updates::restore(value.buffer.data(), {value.undo.data(), static_cast<size_t>(*bytes)});
    }
    retired_.clear();
    for (size_t i = 0; i < values_.size(); ++i) give_back_room(i);
  } catch (...) {
    end();
    throw;
  }
  end();
}

void StateCall::give_back_room(size_t tensor) {
  StateValue& value = values_[tensor];
  if (progress_[tensor].is_placed) value.spare = {};
  value.undo = {};
  if (!value.is_set) value.buffer = {};
  if (!value.is_set || !progress_[tensor].is_enlarged) return;
  StateStore::Buffer smaller;
  try {
    smaller = state_->store().allocate(state_->capacity_for(tensor, value.bytes));
  } catch (const Error&) {
    return;  // the larger buffer serves too
  }
  state_->store().copy(smaller.data(), value.buffer.data(), value.bytes);
  value.buffer = std::move(smaller);
}

void StateCall::end() {
  for (Progress& progress : progress_) {
    progress.is_read = progress.is_written = false;
    progress.is_extended = progress.is_enlarged = progress.is_placed = progress.is_replaced = false;
    progress.undo_offset.reset();
    progress.log_bytes.reset();
  }
  retired_.clear();
  state_ = nullptr;
}

std::byte* StateCall::reserve(StateStore::Buffer& buffer, int64_t bytes, int64_t capacity) {
  if (bytes > buffer.capacity() || bytes < 0) {
    buffer = {};
    buffer = allocate(capacity);
  }
  return buffer.data();
}

StateStore::Buffer StateCall::allocate(int64_t bytes) {
  memory_.make_room_for_state(bytes);
  return state_->store().allocate(bytes);
}

}  // namespace supple::vm
