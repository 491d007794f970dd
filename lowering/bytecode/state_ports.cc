// Takes the state's tensors out of the signatures that callers see, and describes them for the VM.

#include "lowering/bytecode/state_ports.h"

#include <algorithm>
#include <cstring>

namespace supple {
namespace {

const vm::Port* port_of_tensor(const std::vector<vm::Port>& ports, int32_t tensor) {
  const auto found = std::ranges::find(ports, tensor, &vm::Port::state);
  return found != ports.end() ? &*found : nullptr;
}

bool has_symbol(const vm::Port& port, const vm::Axis& axis) {
  return !port.array && std::ranges::count(port.axes, axis.text, &vm::Axis::text) > 0;
}

bool has_symbol_of(std::span<const vm::Port> ports, const vm::Axis& axis) {
  return std::ranges::any_of(ports, [&](const vm::Port& port) { return has_symbol(port, axis); });
}

/// A batch runs through all the inputs, though a flag or a list of positions may lack it.
bool is_in_all_inputs(const vm::Axis& axis, const vm::FunctionInfo& function) {
  return axis.size < 0 && has_symbol_of(function.inputs(), axis) &&
         std::ranges::all_of(
             function.inputs(),
             [&](const vm::Port& port) {
               return port.array || port.axes.size() < 2 || has_symbol(port, axis);
             });
}

/// The only axis that is called a batch, or else the only one that behaves as one; otherwise -1.
int32_t find_batch_axis(const vm::Port& param, const vm::Port* result, int32_t growing_axis,
                        const vm::FunctionInfo& function) {
  std::vector<int32_t> named;
  std::vector<int32_t> shared;
  for (int32_t i = 0; i < std::ssize(param.axes); ++i) {
    const vm::Axis& axis = param.axes[i];
    if (axis.size >= 0 || axis.derived || i == growing_axis) continue;
    if (strcasestr(axis.text.c_str(), "batch") != nullptr) named.push_back(i);
    if (is_in_all_inputs(axis, function) ||
        (result != nullptr && is_in_all_inputs(result->axes[i], function))) {
      shared.push_back(i);
    }
  }
  const std::vector<int32_t>& found = named.empty() ? shared : named;
  return found.size() == 1 ? found[0] : -1;
}

/// From one call's `before` and `after`: the size that it is always given, or 0 if calls change it.
int64_t starting_size(const vm::Axis& before, const vm::Axis& after,
                      const vm::FunctionInfo& function) {
  if (after.size >= 0) return after.size;
  return after.text == before.text || has_symbol_of(function.params, after) ? -1 : 0;
}

void add_reader(vm::StateInfo& info, const vm::Port& param, const vm::FunctionInfo& function) {
  if (info.port.state < 0) {
    info.port = param;
    info.start.assign(param.axes.size(), -1);
  }
  const vm::Port* result = port_of_tensor(function.results, param.state);
  for (int32_t i = 0; i < std::ssize(param.axes); ++i) {
    vm::Axis& axis = info.port.axes[i];
    if (axis.size >= 0 && axis.size != param.axes[i].size)
      axis = param.axes[i].size < 0 ? param.axes[i] : vm::Axis{-1, "?"};
    axis.location = 0;
    int64_t& start = info.start[i];
    if (start < 0) start = i == info.growing_axis ? 0 : param.axes[i].size;
    if (start < 0 && result != nullptr)
      start = starting_size(param.axes[i], result->axes[i], function);
  }
  if (info.batch_axis < 0)
    info.batch_axis = find_batch_axis(param, result, info.growing_axis, function);
}

}  // namespace

int32_t StatePorts::tensor_named(const std::string& name, std::string StateTensor::* side) const {
  const auto found = std::ranges::find(state_, name, side);
  return found != state_.end() ? static_cast<int32_t>(found - state_.begin()) : -1;
}

Vars StatePorts::state_params() const {
  Vars params = function_.body->params;
  std::erase_if(params, [&](const Var& param) {
    return tensor_named(param.name(), &StateTensor::input) < 0;
  });
  return params;
}

int32_t StatePorts::position_of_result(int64_t result) const {
  if (state_.empty()) return static_cast<int32_t>(result);
  const std::vector<std::string>& names = function_.result_names;
  const auto is_callers = [&](const std::string& name) {
    return tensor_named(name, &StateTensor::output) < 0;
  };
  const int64_t before = std::count_if(names.begin(), names.begin() + result, is_callers);
  return static_cast<int32_t>(is_callers(names.at(result))
                                  ? before
                                  : std::ranges::count_if(names, is_callers) + result - before);
}

void StatePorts::arrange(vm::FunctionInfo& info) const {
  const auto mark = [&](std::vector<vm::Port>& ports, std::string StateTensor::* side) {
    for (vm::Port& port : ports) {
      port.state = tensor_named(port.name, side);
      const int64_t axis = port.state < 0 ? -1 : state_[port.state].growing_axis;
      if (axis > 0)
        std::rotate(port.axes.begin(), port.axes.begin() + 1, port.axes.begin() + axis + 1);
    }
    std::ranges::stable_partition(ports, [](const vm::Port& port) { return port.state < 0; });
  };
  mark(info.params, &StateTensor::input);
  mark(info.results, &StateTensor::output);
}

std::vector<vm::StateInfo> describe_state(const std::vector<StateTensor>& state,
                                          const std::vector<vm::FunctionInfo>& functions) {
  std::vector<vm::StateInfo> infos;
  for (const StateTensor& tensor : state)
    infos.push_back({.growing_axis = static_cast<int32_t>(tensor.growing_axis)});
  for (const vm::FunctionInfo& function : functions) {
    for (const vm::Port& param : function.state_params())
      add_reader(infos[param.state], param, function);
  }
  return infos;
}

}  // namespace supple
