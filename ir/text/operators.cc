#include "ir/text/operators.h"

#include <algorithm>

#include "ir/ops.h"

namespace supple::text {

const Op* builtin_named(std::string_view name) {
  const auto found = std::ranges::find(builtin_operators(), name, &Op::name);
  return found == builtin_operators().end() ? nullptr : &*found;
}

}  // namespace supple::text
