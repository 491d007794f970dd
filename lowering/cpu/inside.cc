// Solves a guard's condition for the stretch of a row in which it holds.
//
//   j + 1 >= 3 && j < n + 2   =>   from 2 up to n + 2

#include "lowering/cpu/inside.h"

namespace supple::cpu {

Cond holds_between(const Cond& condition, const Dim& position, const Dim& begin, const Dim& end) {
  return lt(begin, end) && condition.substitute({{position.name(), begin}}) &&
         condition.substitute({{position.name(), end - 1}});
}

std::optional<Inside> find_inside(const Cond& condition, const Dim& position, const Dim& count) {
  Inside inside{0, count};
  Cond has_any;
  for (const Cond& part :
       condition.kind() == Cond::Kind::And ? condition.parts() : std::vector{condition}) {
    if (!part.uses(position.name())) {
      has_any = has_any && part;
      continue;
    }
    if (part.kind() != Cond::Kind::NonNegative) return std::nullopt;
    const int64_t slope =
        part.operand().coefficient_of(position.name()).value_or(0).constant().value_or(0);
    if (slope == 0) return std::nullopt;
    const Dim rest = part.operand() - slope * position;
    if (slope > 0) inside.begin = max(inside.begin, ceil_div(-rest, slope));
    if (slope < 0) inside.end = min(inside.end, rest / -slope + 1);
  }
  inside.begin = min(inside.begin, count);
  inside.end = select(has_any, max(inside.end, inside.begin), inside.begin);
  return inside;
}

}  // namespace supple::cpu
