#include "vm/machine/outputs.h"

#include <algorithm>

#include "vm/machine/inputs.h"
#include "vm/memory/arrays.h"

namespace supple::vm {
namespace {

bool overlap(const std::byte* start, int64_t bytes, const Tensor& tensor) {
  const int64_t first = as_address(start);
  const int64_t second = as_address(tensor.address());
  return std::max(first, second) < std::min(first + bytes, second + tensor.bytes());
}

void check_apart(const Port& port, const Tensor& output, std::string_view kind,
                 std::span<const Port> other_ports, std::span<const Tensor> others) {
  for (size_t i = 0; i < others.size(); ++i) {
    if (!overlap(output.address(), output.bytes(), others[i])) continue;
    fail("the memory for output \"{}\" overlaps {} \"{}\"", port.name, kind, other_ports[i].name);
  }
}

[[noreturn]] void reject(const Port& port, const Tensor& supplied, const std::string& type) {
  fail("the memory for output \"{}\" is {}, but the model gives {}", port.name, supplied, type);
}

}  // namespace

Outputs::Outputs(const Program& program, std::span<const int64_t> registers, Memory& memory,
                 cuda::Queue* device)
    : registers_(registers), memory_(memory), device_(device) {
  for (const FunctionInfo& function : program.functions)
    places_.resize(std::max(places_.size(), function.outputs().size()));
}

void Outputs::supply(std::span<const Tensor> outputs, std::span<const Port> input_ports,
                     std::span<const Tensor> inputs) {
  check_output_count(ports_, outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Port& port = ports_[i];
    if (!port.admits(outputs[i])) reject(port, outputs[i], port.type_text());
    check_apart(port, outputs[i], "input", input_ports, inputs);
    check_apart(port, outputs[i], "output", ports_, outputs.first(i));
    if (device_ == nullptr && outputs[i].on_device()) fail_not_on_host("output", port.name);
    places_[i].direct = device_ == nullptr || device_->can_use(outputs[i], "output", port.name);
  }
  supplied_ = outputs;
}

Held Outputs::place(size_t output, int64_t bytes) {
  if (device_ != nullptr && !places_[output].direct)
    return {as_address(memory_.transfer_buffer(bytes))};
  if (supplied_.empty()) {
    Place& place = places_[output];
    if (place.fresh) internal_error("output {} is placed twice", output);
    place.fresh = memory_.allocate_output(bytes);
    return {as_address(place.fresh.get())};
  }
  if (bytes <= supplied_[output].bytes()) return {as_address(supplied_[output].address())};
  // Only the end of the call shows whether the caller's shape is wrong, or a part is cut off.
  const Owner block = memory_.allocate(Use::Transfer, bytes);
  return {as_address(block->data), block};
}

void Outputs::fill_supplied() {
  auto fits = [&](const Axis& axis, int64_t size) { return size_of_axis(axis) == size; };
  for (size_t i = 0; i < ports_.size(); ++i) {
    const Port& port = ports_[i];
    if (std::ranges::equal(port.axes, supplied_[i].shape(), fits)) continue;
    reject(port, supplied_[i], Tensor(port.dtype, shape_of(port), nullptr).to_string());
  }
  for (size_t i = 0; i < ports_.size(); ++i) {
    if (!would_be_overwritten(i)) continue;
    Owner copy = memory_.allocate(Use::Transfer, supplied_[i].bytes());
    memory_.copy(copy->data, source_of(i), copy->used);
    places_[i].interim = std::move(copy);
  }
  for (size_t i = 0; i < ports_.size(); ++i) deliver(supplied_[i], source_of(i));
}

void Outputs::deliver(const Tensor& target, const std::byte* source) {
  if (device_ != nullptr && !target.on_device()) {
    device_->download(target.data(), source, target.bytes());
  } else {
    memory_.copy(target.address(), source, target.bytes());
  }
}

/// Whether the output lies in the memory of an earlier one, which is yet to be filled.
bool Outputs::would_be_overwritten(size_t output) const {
  if (source_of(output) == supplied_[output].address()) return false;
  for (size_t i = 0; i < output; ++i) {
    if (source_of(i) != supplied_[i].address() &&
        overlap(source_of(output), supplied_[output].bytes(), supplied_[i])) {
      return true;
    }
  }
  return false;
}

Tensor Outputs::take_tensor(size_t output) {
  const Port& port = ports_[output];
  std::shared_ptr<void>& fresh = places_[output].fresh;
  std::byte* source = source_of(output);
  if (fresh && fresh.get() == source) return {port.dtype, shape_of(port), source, std::move(fresh)};
  return copy_of(port.dtype, shape_of(port), source);
}

Datum Outputs::take_array(size_t output, const Held& array) {
  const Port& port = ports_[output];
  if (port.array == ArrayForm::List) return copy_list(port.dtype, array);
  if (array.value == 0) return {};
  if (port.array == ArrayForm::Optional) return copy_list(port.dtype, {1, array.owner})[0];
  return copy_list(port.dtype, items_of(elements_of(array)[0].owner)[0]);
}

void Outputs::clear() {
  supplied_ = {};
  for (Place& place : places_) place = {};
}

int64_t Outputs::size_of_axis(const Axis& axis) const {
  return axis.size >= 0 ? axis.size : registers_[axis.location];
}

std::vector<int64_t> Outputs::shape_of(const Port& port) const {
  std::vector<int64_t> shape(port.axes.size());
  for (size_t i = 0; i < shape.size(); ++i) shape[i] = size_of_axis(port.axes[i]);
  return shape;
}

std::byte* Outputs::source_of(size_t output) const {
  const Owner& interim = places_[output].interim;
  return interim ? interim->data : as_pointer(registers_[ports_[output].location]);
}

Tensor Outputs::copy_of(DType dtype, std::vector<int64_t> shape, const std::byte* source) {
  int64_t bytes = std::ranges::count(shape, 0) > 0 ? 0 : size_of(dtype);
  for (const int64_t size : shape) bytes *= size;
  std::shared_ptr<void> memory = memory_.allocate_output(bytes);
  void* data = memory.get();
  Tensor copy(dtype, std::move(shape), data, std::move(memory));
  deliver(copy, source);
  return copy;
}

std::vector<Tensor> Outputs::copy_list(DType dtype, const Held& array) {
  std::vector<Tensor> tensors;
  tensors.reserve(array.value);
  for (const Held& element : elements_of(array)) {
    const std::span<const Held> parts = items_of(element.owner);
    std::vector<int64_t> shape(parts.size() - 1);
    std::ranges::transform(parts.subspan(1), shape.begin(), &Held::value);
    tensors.push_back(copy_of(dtype, std::move(shape), as_pointer(parts[0].value)));
  }
  return tensors;
}

void check_output_count(std::span<const Port> ports, size_t count) {
  if (count == ports.size()) return;
  fail("got memory for {} output{} instead of {}", count, count == 1 ? "" : "s", ports.size());
}

}  // namespace supple::vm
