#include "frontends/formulas/tabulation.h"

#include <algorithm>

namespace supple::frontends {

Value tabulated(const Values& args, const Shape& shape,
                const std::function<Expr(Definition&, const Operands&, const Index&)>& element) {
  BlockBuilder& builder = args.front().builder();
  for (const Dim& size : shape) builder.check(ge(size, 0), "the size {} is negative", {size});
  return {builder, builder.compute(vars_of(args), [&](Definition& d, const Operands& in) {
            return d.tabulate(shape, [&](const Index& at) { return element(d, in, at); });
          })};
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

Value with_rank(const Value& x, int64_t rank, const std::string& what) {
  if (x.rank() != rank) fail("{} must have rank {}, but is {}", what, rank, x.type());
  return x;
}

Value stretched(const Value& x, const Shape& shape, const std::string& what) {
  const int64_t missing = std::ssize(shape) - x.rank();
  if (missing < 0)
    fail("{} is {}, which doesn't broadcast to {}", what, x.type(), to_string(shape));
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Dim size = x.dim(axis);
    const Dim& wanted = shape[missing + axis];
    x.builder().check(eq(size, wanted) || eq(size, 1),
                      "axis {} of " + escape_braces(what) + " has size {}, not {} or 1",
                      {axis, size, wanted});
  }
  const Shape full =
      map_dims(shape, [&](const Dim& size) { return x.builder().facts().simplify(size); });
  if (x.shape() == full) return x;
  return tabulated({x}, full, [&](Definition&, const Operands& in, const Index& at) {
    return in[0].broadcast_at(at, full);
  });
}

}  // namespace supple::frontends
