#include "frontends/onnx/converters/formulas/tabulation.h"

#include <algorithm>

#include "ir/ops/indexing.h"
#include "ir/ops/ordered.h"
#include "ir/ops/reduction.h"

namespace supple::onnx {
namespace {

void expect_indices_fit(const Value& data, const Value& indices, int64_t axis) {
  if (indices.rank() != data.rank()) {
    fail("the indices {} and the data {} differ in rank", indices.type(), data.type());
  }
  for (int64_t other = 0; other < data.rank(); ++other) {
    if (other == axis) continue;
    data.builder().check(le(indices.dim(other), data.dim(other)),
                         "along axis {}, the indices have size {}, but the data only {}",
                         {other, indices.dim(other), data.dim(other)});
  }
}

}  // namespace

Expr lookup_all(Definition& d, const std::vector<Expr>& positions, const Shape& extents,
                const std::function<Expr(const Index&)>& use) {
  Index found;
  while (found.size() < positions.size()) found.push_back(d.fresh_index());
  Expr value = use(found);
  for (size_t i = found.size(); i-- > 0;) value = lookup(found[i], positions[i], extents[i], value);
  return value;
}

Dim upper_bound_of(const Value& sizes) {
  const Value largest = sizes.apply(ops::ReduceMax{{axes_between(0, sizes.rank())}});
  const Dim bound =
      sizes.builder().read_integer(where(largest < 0, sizes.scalar(0), largest).var());
  sizes.builder().check(ge(bound, 0), "the size {} is negative", {bound});
  return bound;
}

Value offsets_along(const Value& data, const Value& indices, int64_t axis) {
  expect_indices_fit(data, indices, axis);
  const Shape shape = data.shape();
  return tabulated({indices}, indices.shape(),
                   [&](Definition& d, const Operands& in, const Index& at) {
                     return d.lookup(in[0](at), shape[axis], [&](const Dim& position) {
                       return index_value(flat_offset(with_axis(at, axis, position), shape));
                     });
                   });
}

Value scatter_along(const Value& data, const Value& indices, const Value& updates, int64_t axis) {
  updates.expect_shape("the tensor of updates", indices.shape());
  return data.apply(ops::Scatter{}, offsets_along(data, indices, axis), updates);
}

Value gather_along(const Value& data, const Value& indices, int64_t axis) {
  expect_indices_fit(data, indices, axis);
  return tabulated(
      {data, indices}, indices.shape(), [&](Definition& d, const Operands& in, const Index& at) {
        return d.lookup(in[1](at), in[0].shape[axis],
                        [&](const Dim& position) { return in[0](with_axis(at, axis, position)); });
      });
}

}  // namespace supple::onnx
