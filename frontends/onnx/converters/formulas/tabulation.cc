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

Value tabulated(const Values& args, const Shape& shape,
                const std::function<Expr(Definition&, const Operands&, const Index&)>& element) {
  BlockBuilder& builder = args.front().builder();
  for (const Dim& size : shape) builder.check(ge(size, 0), "the size {} is negative", {size});
  Vars vars;
  for (const Value& arg : args) vars.push_back(arg.var());
  return {builder, builder.compute(vars, [&](Definition& d, const Operands& in) {
            return d.tabulate(shape, [&](const Index& at) { return element(d, in, at); });
          })};
}

Expr lookup_all(Definition& d, const std::vector<Expr>& positions, const Shape& extents,
                const std::function<Expr(const Index&)>& use) {
  Index found;
  while (found.size() < positions.size()) found.push_back(d.fresh_index());
  Expr value = use(found);
  for (size_t i = found.size(); i-- > 0;) value = lookup(found[i], positions[i], extents[i], value);
  return value;
}

Shape joined(const std::vector<Shape>& parts) {
  Shape all;
  for (const Shape& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

Shape axes_from(const Shape& dims, int64_t begin, int64_t end) {
  return {dims.begin() + begin, dims.begin() + std::min<int64_t>(end, std::ssize(dims))};
}

Shape with_axis(Shape dims, int64_t axis, const Dim& value) {
  dims[axis] = value;
  return dims;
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
