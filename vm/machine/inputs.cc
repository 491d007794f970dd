#include "vm/machine/inputs.h"

#include <fmt/format.h>

#include <cctype>

namespace supple::vm {
namespace {

void append_item(std::string& list, const std::string& item) {
  list += (list.empty() ? "" : ", ") + item;
}

std::string signature_note(std::span<const Port> ports) {
  std::string list;
  for (const Port& port : ports)
    append_item(list, fmt::format("\"{}\" ({})", port.name, port.type_text()));
  return "note: the model takes " + (list.empty() ? "no inputs" : list);
}

constexpr int64_t unbound_size = -1;

const char* role_of(const Port& port) { return port.state < 0 ? "input" : "state"; }

void check_type(const Port& port, DType dtype, std::span<const int64_t> shape) {
  auto reject = [&](const std::string& reason) {
    fail("{} \"{}\" is {}[{}], but the model takes {}: {}", role_of(port), port.name, dtype,
         fmt::join(shape, ", "), port.type_text(), reason);
  };
  if (dtype != port.dtype) reject("the element type differs");
  if (shape.size() != port.axes.size()) {
    reject(fmt::format("the rank is {} instead of {}", shape.size(), port.axes.size()));
  }
  for (size_t axis = 0; axis < port.axes.size(); ++axis) {
    int64_t fixed = port.axes[axis].size;
    if (fixed >= 0 && shape[axis] != fixed) {
      reject(fmt::format("axis {} has size {} instead of {}", axis, shape[axis], fixed));
    }
  }
}

/// The value of --shape that gives one axis of `port` a symbol of its own.
std::string shape_with_own_symbol(const Port& port, size_t freed) {
  std::string prefix = port.name + "_";
  std::ranges::replace_if(prefix, [](unsigned char c) { return !std::isalnum(c); }, '_');
  std::string flag = port.name + "=";
  for (size_t axis = 0; axis < port.axes.size(); ++axis) {
    flag += (axis > 0 ? "," : "") + (axis == freed ? prefix : "") + port.axes[axis].text;
  }
  return flag;
}

/// The first input, and its axis, whose size goes to `location`.
std::pair<const Port*, size_t> binder_of(std::span<const Port> ports, Register location) {
  for (const Port& port : ports) {
    for (size_t axis = 0; axis < port.axes.size(); ++axis) {
      if (!port.array && port.axes[axis].size < 0 && port.axes[axis].location == location)
        return {&port, axis};
    }
  }
  internal_error("no input axis uses register {}", location);
}

[[noreturn]] void reject_size(std::span<const Port> ports, const Port& port, size_t axis,
                              int64_t size, int64_t bound_size) {
  auto [binder, binder_axis] = binder_of(ports, port.axes[axis].location);
  auto describe = [same = binder == &port](const Port& input, size_t at, int64_t value) {
    return fmt::format("{} \"{}\" has {} = {}{}", role_of(input), input.name, input.axes[at].text,
                       value, same ? fmt::format(" on axis {}", at) : "");
  };
  if (port.state >= 0)
    fail("{}, but {}", describe(port, axis, size), describe(*binder, binder_axis, bound_size));
  fail("{}, but {}\nnote: if these sizes are independent, compile with --shape {}",
       describe(port, axis, size), describe(*binder, binder_axis, bound_size),
       shape_with_own_symbol(port, axis));
}

}  // namespace

void check_only_tensors(const FunctionInfo& function) {
  for (const auto* ports : {&function.params, &function.results}) {
    for (const Port& port : *ports) {
      if (!port.array) continue;
      fail("\"{}\" is {}: run this model with VM::run_data, or from Python without `out`",
           port.name, port.type_text());
    }
  }
}

void fail_not_on_host(std::string_view role, const std::string& name) {
  fail("{} \"{}\" is on a device, but the model is compiled for the CPU", role, name);
}

void check_input_count(std::span<const Port> ports, size_t count) {
  if (count != ports.size()) {
    fail("got {} input{} instead of {}\n{}", count, count == 1 ? "" : "s", ports.size(),
         signature_note(ports));
  }
}

void check_input_names(std::span<const Port> ports, std::span<const std::string> names) {
  for (const std::string& name : names) {
    if (std::ranges::count(ports, name, &Port::name) == 0) {
      fail("unknown input \"{}\"\n{}", name, signature_note(ports));
    }
  }
  std::string missing;
  for (const Port& port : ports) {
    if (std::ranges::count(names, port.name) == 0)
      append_item(missing, fmt::format("\"{}\"", port.name));
  }
  if (!missing.empty()) {
    fail("missing input{} {}\n{}", ports.size() - names.size() > 1 ? "s" : "", missing,
         signature_note(ports));
  }
}

std::vector<Tensor> order_inputs(std::span<const Port> ports,
                                 const std::map<std::string, Tensor>& inputs) {
  std::vector<std::string> names;
  names.reserve(inputs.size());
  for (const auto& [name, input] : inputs) names.push_back(name);
  check_input_names(ports, names);

  std::vector<Tensor> ordered;
  ordered.reserve(ports.size());
  for (const Port& port : ports) ordered.push_back(inputs.at(port.name));
  return ordered;
}

void bind_sizes(const FunctionInfo& function, std::span<const Tensor> inputs,
                std::span<int64_t> registers) {
  const std::span<const Port> ports = function.params;
  check_input_count(function.inputs(), inputs.size());
  for (const Port& port : ports) {
    for (const Axis& axis : port.axes) {
      if (axis.size < 0 && !port.array) registers[axis.location] = unbound_size;
    }
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!ports[i].array)
      bind_shape(ports, ports[i], inputs[i].dtype(), inputs[i].shape(), registers);
  }
}

void bind_shape(std::span<const Port> ports, const Port& port, DType dtype,
                std::span<const int64_t> shape, std::span<int64_t> registers) {
  check_type(port, dtype, shape);
  for (size_t axis = 0; axis < port.axes.size(); ++axis) {
    if (port.axes[axis].size >= 0) continue;
    int64_t& bound = registers[port.axes[axis].location];
    if (bound != unbound_size && bound != shape[axis])
      reject_size(ports, port, axis, shape[axis], bound);
    bound = shape[axis];
  }
}

}  // namespace supple::vm
