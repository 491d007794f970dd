// Copies a tensor into another layout, at compile time if it is a constant.

#include "lowering/kernels/rearranger.h"

#include "ir/interpreter.h"
#include "ir/ops/core.h"
#include "transforms/analysis/access.h"

namespace supple {

Var Rearranger::emit(BlockBuilder& b, const Shape& shape, const Expr& element, const Var& source) {
  const Exprs values = transform(simplify({element}, within(shape, {})), [](const Expr& node) {
    return node.kind() == Expr::Kind::Load ? load(node.dtype(), 0, node.index()) : node;
  });
  const Op compute = ops::Compute{shape, values};
  auto constant = b.constant_value(source);
  if (constant && compute.symbols().empty()) return b.constant(rearranged(*constant, compute));
  return emit_compute(b, shape, values, {source})[0];
}

Tensor Rearranger::rearranged(const Tensor& source, const Op& compute) {
  std::vector<Packing>& packings = packings_[source.data()];
  for (const Packing& known : packings) {
    if (known.compute == compute && known.source.identical(source)) return known.result;
  }
  return packings.emplace_back(Packing{source, compute, evaluate(compute, {source})[0]}).result;
}

}  // namespace supple
