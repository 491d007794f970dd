#include "vm/format/program.h"

#include <array>
#include <charconv>

#include "support/message.h"

namespace supple::vm {
namespace {

std::span<const Port> callers_ports(const std::vector<Port>& ports) {
  return {ports.begin(),
          std::ranges::partition_point(ports, [](const Port& port) { return port.state < 0; })};
}

}  // namespace

std::span<const Port> FunctionInfo::inputs() const { return callers_ports(params); }

std::span<const Port> FunctionInfo::outputs() const { return callers_ports(results); }

const FunctionInfo& Program::function(std::string_view name) const {
  if (name == "main" && functions.size() == 1) return functions[0];
  const auto found = std::ranges::find(functions, name, &FunctionInfo::name);
  if (found != functions.end()) return *found;
  std::string list;
  for (const FunctionInfo& each : functions)
    list += fmt::format("{}\"{}\"", list.empty() ? "" : ", ", each.name);
  fail("there is no function \"{}\"\nnote: choose from {}", name, list);
}

std::span<const Instruction> Program::code_of(const FunctionInfo& function) const {
  const bool is_last = &function == &functions.back();
  return {code.begin() + function.first_instruction,
          is_last ? code.end() : code.begin() + (&function + 1)->first_instruction};
}

std::span<const KernelInfo> Program::kernels_of(const FunctionInfo& function) const {
  const bool is_last = &function == &functions.back();
  return {kernels.begin() + function.first_kernel,
          is_last ? kernels.end() : kernels.begin() + (&function + 1)->first_kernel};
}

std::string Port::type_text() const {
  std::string sizes;
  for (const Axis& axis : axes) sizes += (sizes.empty() ? "" : ", ") + axis.text;
  const char* holder = !array ? ""
                              : std::array{"list of ", "optional ",
                                           "optional list of "}[static_cast<size_t>(*array)];
  return fmt::format("{}{}[{}]", holder, dtype, any_rank ? "*" : sizes);
}

bool Port::admits(const Tensor& tensor) const {
  auto fits = [](const Axis& axis, int64_t size) { return axis.size < 0 || axis.size == size; };
  return tensor.dtype() == dtype && (any_rank || std::ranges::equal(axes, tensor.shape(), fits));
}

std::vector<InputSymbol> input_symbols(std::span<const Port> inputs) {
  std::vector<InputSymbol> symbols;
  for (size_t input = 0; input < inputs.size(); ++input) {
    const Port& port = inputs[input];
    for (size_t i = 0; i < port.axes.size() && !port.array; ++i) {
      const Axis& axis = port.axes[i];
      if (axis.size >= 0 || axis.derived) continue;
      if (std::ranges::count(symbols, axis.text, &InputSymbol::name) > 0) continue;
      symbols.push_back({axis.text, input, i});
    }
  }
  return symbols;
}

std::string with_numbers(const std::string& message, std::span<const int64_t> numbers) {
  std::vector<std::string> values;
  for (const int64_t number : numbers) values.push_back(std::to_string(number));
  return fill_in(message, values);
}

void KernelInfo::raise(int32_t status, std::span<const int64_t> details) const {
  if (status < 1 || status > faults.size()) {
    internal_error("kernel {} returned the unknown status {}", symbol, status);
  }
  const std::string message = with_numbers(faults[status - 1], details);
  throw Error(origin.empty() ? message : message + "\nnote: while computing " + origin);
}

int compute_capability(const std::string& architecture) {
  constexpr std::string_view prefix = "sm_";
  const char* end = architecture.data() + architecture.size();
  int number = 0;
  if (!architecture.starts_with(prefix) ||
      std::from_chars(architecture.data() + prefix.size(), end, number).ptr != end || number <= 0) {
    fail("\"{}\" is not a CUDA architecture, such as sm_80", architecture);
  }
  return number;
}

}  // namespace supple::vm
