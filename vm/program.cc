#include "vm/program.h"

#include <array>

namespace supple::vm {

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

}  // namespace supple::vm
