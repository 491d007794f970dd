// Emits the tensors around a sum of codes: copies in other types, partial sums and the result.

#include "lowering/narrow/coded_sum.h"

#include <algorithm>
#include <numeric>

namespace supple {

Expr CodedSum::tabulate(const Expr& value, const Index& more, const Shape& more_extents) const {
  Index indices = axis_symbols(shape.size());
  Shape extents = shape;
  indices.insert(indices.end(), more.begin(), more.end());
  extents.insert(extents.end(), more_extents.begin(), more_extents.end());
  Substitution own;
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    own[indices[axis].name()] = axis_symbol(axis);
    if (value.uses(indices[axis])) continue;
    indices[axis] = 0;
    extents[axis] = 1;
  }
  args.push_back(emit_compute(builder, extents, {substitute(value, own)}, args)[0]);
  return load(value.dtype(), std::ssize(args) - 1, indices);
}

Expr CodedSum::convert(const Expr& read, const std::function<Expr(const Expr&)>& change) const {
  const Shape whole = builder.shape_of(args[read.source()]);
  const Expr element = change(load(read.dtype(), read.source(), axis_symbols(whole.size())));
  args.push_back(emit_compute(builder, whole, {element}, args)[0]);
  return load(element.dtype(), std::ssize(args) - 1, read.index());
}

Var CodedSum::finish(const Expr& sum, const std::function<Expr(const Expr&)>& correct,
                     const Expr& scale) const {
  args.push_back(emit_compute(builder, shape, {sum}, args)[0]);
  const Expr total = load(sum.dtype(), std::ssize(args) - 1, axis_symbols(shape.size()));
  const Expr result = scale ? correct(total) * scale : correct(total);
  return result == total ? args.back() : emit_compute(builder, shape, {result}, args)[0];
}

bool CodedSum::varies_with_depth(const Expr& value) const {
  return value && std::ranges::any_of(depth, [&](const Dim& index) { return value.uses(index); });
}

int64_t CodedSum::block_size(const Exprs& parameters) const {
  int64_t size = 0;
  for (const Expr& parameter : parameters) {
    if (!parameter) continue;
    for (const Expr& node : post_order({parameter})) {
      if (node.kind() != Expr::Kind::Apply && node.uses(depth.back()))
        size =
            std::gcd(size, node.kind() == Expr::Kind::Load ? group_size({node}, depth.back()) : 1);
    }
  }
  return size;
}

}  // namespace supple
