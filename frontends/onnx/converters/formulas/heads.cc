#include "frontends/onnx/converters/formulas/heads.h"

#include "frontends/onnx/converters/formulas/formulas.h"
#include "ir/ops.h"

namespace supple::onnx::formulas {

int64_t head_count(Node& node, const std::string& name) {
  const int64_t count = required(node.attribute<int64_t>(name), name);
  if (count < 1) fail("there are {} heads", count);
  return count;
}

Value soft_capped(const Value& scores, double cap) {
  return cap > 0 ? (scores / cap).apply(ops::Tanh{}) * cap : scores;
}

Value rows_at(const Value& table, const Value& positions) {
  // A gather would count a negative position from the end. Shifted like this, it is out of range.
  const Value shifted = positions - positions.scalar(table.dim(0));
  return table.apply(ops::Gather{0}, where(positions < 0, shifted, positions));
}

}  // namespace supple::onnx::formulas
