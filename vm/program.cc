#include "vm/program.h"

namespace supple::vm {

std::string Port::type_text() const {
  std::string sizes;
  for (const Axis& axis : axes) sizes += (sizes.empty() ? "" : ", ") + axis.text;
  return fmt::format("{}[{}]", dtype, sizes);
}

}  // namespace supple::vm
