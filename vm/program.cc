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

}  // namespace supple::vm
