#include "vm/state/contents.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <numeric>

namespace supple::vm {
namespace {

int64_t product_of(std::span<const int64_t> sizes) {
  return std::reduce(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies());
}

/// Copies (rows, columns, chunk) to (columns, rows, chunk).
void transpose_chunks(std::byte* destination, const std::byte* source, int64_t rows,
                      int64_t columns, int64_t bytes) {
  if (bytes == 0) return;
  const int64_t chunk = bytes / rows / columns;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      std::memcpy(destination + (column * rows + row) * chunk,
                  source + (row * columns + column) * chunk, chunk);
    }
  }
}

/// How many elements the axes before the growing one have together, and that one's size.
std::pair<int64_t, int64_t> leading_sizes(const StateInfo& info, const StateValue& value) {
  if (info.growing_axis < 0 || value.bytes == 0) return {1, 1};
  return {product_of(std::span(value.shape).first(info.growing_axis)),
          value.shape[info.growing_axis]};
}

cuda::RowGather gather_sizes(const StateInfo& info, const StateValue& value, int64_t axis,
                             int64_t rows) {
  int64_t groups = product_of(std::span(value.shape).first(axis));
  if (info.growing_axis > axis) groups *= value.shape[info.growing_axis];
  if (info.growing_axis == axis) groups = 1;
  return {groups, value.shape[axis], rows, value.bytes / groups / value.shape[axis]};
}

std::vector<int64_t> unset_shape(const StateInfo& info) {
  std::vector<int64_t> shape = info.start;
  std::ranges::replace(shape, -1, 0);
  return shape;
}

bool is_identity(std::span<const int64_t> rows, int64_t count) {
  int64_t next = 0;
  return std::ssize(rows) == count &&
         std::ranges::all_of(rows, [&](int64_t row) { return row == next++; });
}

/// Whether some function computes its next value, given its last, so that it may sum up all calls.
bool is_recurrent(const Program& program, size_t tensor) {
  const auto is_it = [&](const Port& port) { return std::cmp_equal(port.state, tensor); };
  return std::ranges::any_of(program.functions, [&](const FunctionInfo& function) {
    const auto param = std::ranges::find_if(function.params, is_it);
    const auto result = std::ranges::find_if(function.results, is_it);
    return param != function.params.end() && result != function.results.end() &&
           param->location != result->location;
  });
}

}  // namespace

int64_t length_of(const Program& program, std::span<const StateValue> values) {
  int64_t longest = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    if (const int64_t axis = program.state[i].growing_axis; axis >= 0 && values[i].is_set)
      longest = std::max(longest, values[i].shape[axis]);
  }
  return longest;
}

int64_t bytes_of(DType dtype, std::span<const int64_t> shape) {
  if (std::ranges::count(shape, 0) > 0) return 0;
  int64_t bytes = size_of(dtype);
  for (const int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes))
      fail("no tensor can have the shape [{}]", fmt::join(shape, ", "));
  }
  return bytes;
}

StateContents::Claim::Claim(StateContents& contents) : contents_(contents) {
  if (contents.is_claimed_.exchange(true, std::memory_order_acquire))
    fail("the state is in use by another thread");
}

StateContents::StateContents(Executable executable, cuda::LoadedProgram* device,
                             std::shared_ptr<Budget> budget,
                             const std::map<std::string, Tensor>& initial)
    : executable_(std::move(executable)),
      store_(device, budget),
      values_(program().state.size()),
      initial_(new Initial{{nullptr, std::move(budget)}, std::vector<StateValue>(values_.size())}) {
  for (const auto& [name, tensor] : initial) set_initial(name, tensor);
  values();
}

size_t StateContents::position_of(const std::string& name) const {
  std::vector<std::string> names;
  for (const StateInfo& info : program().state) {
    if (info.port.name == name) return names.size();
    names.push_back('"' + info.port.name + '"');
  }
  fail("the state has no tensor \"{}\"\nnote: it has {}", name, fmt::join(names, ", "));
}

void StateContents::set_initial(const std::string& name, const Tensor& tensor) {
  const size_t position = position_of(name);
  const StateInfo& info = program().state[position];
  if (!info.port.admits(tensor))
    fail("state \"{}\" is {}, but the model takes {}", name, tensor, info.port.type_text());
  if (tensor.on_device()) fail("state \"{}\" must be given in host memory", name);
  // That is how `read` gives a tensor that has no value yet.
  if (std::ranges::count(info.start, -1) > 0 && tensor.shape() == unset_shape(info)) return;
  StateValue& value = initial_->values[position];
  value = {true, tensor.shape(), tensor.bytes(), initial_->store.allocate(tensor.bytes())};
  const auto [rows, length] = leading_sizes(info, value);
  transpose_chunks(value.buffer.data(), tensor.data(), rows, length, value.bytes);
}

int64_t StateContents::capacity_for(size_t tensor, int64_t bytes) const {
  return program().state[tensor].growing_axis < 0 ? bytes : store_.with_room(bytes);
}

/// Each initial value is placed here, so that none is lost if `reset` runs out of memory.
std::span<StateValue> StateContents::values() {
  for (size_t i = 0; i < values_.size(); ++i) {
    const StateValue& given = initial_->values[i];
    if (values_[i].is_set || !given.is_set) continue;
    StateStore::Buffer buffer = store_.allocate(capacity_for(i, given.bytes));
    store_.upload(buffer.data(), given.buffer.data(), given.bytes);
    values_[i] = {true, given.shape, given.bytes, std::move(buffer)};
    values_[i].as_of = length_of(program(), initial_->values);
  }
  return values_;
}

std::unique_ptr<StateContents> StateContents::copy() {
  auto twin = std::make_unique<StateContents>(executable_, store_.device(), store_.budget());
  twin->initial_ = initial_;
  for (size_t i = 0; i < values_.size(); ++i) {
    const StateValue& value = values_[i];
    if (!value.is_set) continue;
    StateValue& own = twin->values_[i];
    own = {true, value.shape, value.bytes, twin->store_.allocate(capacity_for(i, value.bytes))};
    own.as_of = value.as_of;
    store_.copy(own.buffer.data(), value.buffer.data(), value.bytes);
  }
  return twin;
}

void StateContents::reset() {
  for (StateValue& value : values_) value = {};
  values();
}

Tensor StateContents::read(const std::string& name) {
  const size_t position = position_of(name);
  const StateInfo& info = program().state[position];
  const StateValue& value = values()[position];
  if (!value.is_set) return Tensor::zeros(info.port.dtype, unset_shape(info));
  const std::byte* stored = value.buffer.data();
  std::shared_ptr<void> on_host;
  if (store_.device() != nullptr) {
    on_host = allocate_aligned(value.bytes);
    store_.download(static_cast<std::byte*>(on_host.get()), stored, value.bytes);
    stored = static_cast<std::byte*>(on_host.get());
  }
  Tensor tensor = Tensor::uninitialized(info.port.dtype, value.shape);
  const auto [rows, length] = leading_sizes(info, value);
  transpose_chunks(tensor.data(), stored, length, rows, value.bytes);
  return tensor;
}

int64_t StateContents::length() {
  const std::vector<StateInfo>& infos = program().state;
  if (std::ranges::all_of(infos, [](const StateInfo& info) { return info.growing_axis < 0; })) {
    fail(
        "no tensor of the state grows in place, so it has no length\nnote: compile with --explain "
        "to see why");
  }
  const int64_t longest = length_of(program(), values());
  for (size_t i = 0; i < infos.size(); ++i) {
    const int64_t axis = infos[i].growing_axis;
    if (axis < 0 || !values_[i].is_set || values_[i].shape[axis] == longest) continue;
    fail(
        "the state has no single length: \"{}\" has {}, and another tensor {}\nnote: keep caches "
        "that grow apart in separate states",
        infos[i].port.name, values_[i].shape[axis], longest);
  }
  return longest;
}

void StateContents::truncate(int64_t length) {
  if (const int64_t most = this->length(); length < 0 || length > most)
    fail("a state of length {} can't be cut back to {}", most, length);
  for (size_t i = 0; i < values_.size(); ++i) {
    const StateInfo& info = program().state[i];
    if (info.growing_axis >= 0 && info.port.axes[info.growing_axis].size >= 0) {
      fail("state \"{}\" can't be cut back, since the model takes it as {}", info.port.name,
           info.port.type_text());
    }
    if (info.growing_axis < 0 && length < values_[i].as_of && is_recurrent(program(), i)) {
      fail(
          "the state can't be cut back to {}: \"{}\" does not grow in place, and holds only its "
          "value for the length {}\nnote: copy the state at the length that you may return to",
          length, info.port.name, values_[i].as_of);
    }
  }
  for (size_t i = 0; i < values_.size(); ++i) {
    const StateInfo& info = program().state[i];
    StateValue& value = values_[i];
    if (info.growing_axis < 0 || !value.is_set) continue;
    value.shape[info.growing_axis] = length;
    value.bytes = bytes_of(info.port.dtype, value.shape);
  }
}

std::optional<int64_t> StateContents::axis_of_rows(size_t tensor,
                                                   std::optional<int64_t> given) const {
  const StateInfo& info = program().state[tensor];
  if (given) {
    if (*given < 0 || *given >= std::ssize(info.port.axes))
      fail("state \"{}\" is {}, which has no axis {}", info.port.name, info.port.type_text(),
           *given);
    return given;
  }
  if (info.batch_axis >= 0) return info.batch_axis;
  // Where the batch varies, a tensor of fixed sizes has no rows.
  const bool has_batch = std::ranges::any_of(
      program().state, [](const StateInfo& other) { return other.batch_axis >= 0; });
  if (has_batch && std::ranges::count(info.start, -1) == 0) return std::nullopt;
  fail("cannot tell which axis of state \"{}\", which is {}, has the rows\nnote: give the axis",
       info.port.name, info.port.type_text());
}

void StateContents::reorder(std::span<const int64_t> rows, std::optional<int64_t> axis) {
  struct Change {
    StateValue& value;
    int64_t axis;
    int64_t bytes;
  };
  // All that can fail comes before the first change.
  std::vector<Change> changes;
  std::vector<StateStore::Gather> gathers;
  const std::span<StateValue> all = values();
  for (size_t i = 0; i < all.size(); ++i) {
    const StateInfo& info = program().state[i];
    StateValue& value = all[i];
    if (!value.is_set) continue;
    const std::optional<int64_t> along = axis_of_rows(i, axis);
    if (!along) continue;
    const int64_t count = value.shape[*along];
    for (const int64_t row : rows) {
      if (row < 0 || row >= count)
        fail("row {} is out of range for state \"{}\", which has {}", row, info.port.name, count);
    }
    if (info.port.axes[*along].size >= 0 && count != std::ssize(rows)) {
      fail("got {} rows, but state \"{}\" is {}", rows.size(), info.port.name,
           info.port.type_text());
    }
    if (is_identity(rows, count)) continue;
    std::vector<int64_t> shape = value.shape;
    shape[*along] = std::ssize(rows);
    const int64_t bytes = bytes_of(info.port.dtype, shape);
    changes.push_back({value, *along, bytes});
    if (bytes == 0) continue;
    if (value.spare.capacity() < bytes) {
      value.spare = {};
      value.spare = store_.allocate(capacity_for(i, bytes));
    }
    gathers.push_back({value.spare.data(), value.buffer.data(),
                       gather_sizes(info, value, *along, std::ssize(rows))});
  }
  store_.gather_rows(gathers, rows);
  for (const auto& [value, along, bytes] : changes) {
    std::swap(value.buffer, value.spare);
    value.shape[along] = std::ssize(rows);
    value.bytes = bytes;
  }
}

}  // namespace supple::vm
