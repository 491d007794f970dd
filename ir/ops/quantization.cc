#include "ir/ops/quantization.h"

namespace supple::ops {
namespace {

void expect_reals(const Operand& x) {
  if (!is_float(x.dtype)) fail("it quantizes floats, not {}", x);
}

Expr nearest(const Expr& x) { return call(Fn::Round, {x}); }

}  // namespace

Operand Dequantize::define(Definition& d, const Operand& codes, const Operand& scale,
                           const Operand& zero_point) const {
  if (!is_integer(codes.dtype) || !is_integer(zero_point.dtype) || !is_float(scale.dtype)) {
    fail("it takes integer codes, a float scale and an integer zero point, not {}, {} and {}",
         codes, scale, zero_point);
  }
  if (block < 1) fail("the block size is {}", block);
  const int64_t along = block > 1 ? codes.checked_axis(axis) : 0;
  Shape blocks = codes.shape;
  if (block > 1) blocks[along] = ceil_div(blocks[along], block);
  for (const Operand* parameter : {&scale, &zero_point}) {
    if (parameter->rank() > codes.rank()) fail("{} does not broadcast to {}", *parameter, codes);
    for (int64_t back = 1; back <= parameter->rank(); ++back) {
      const Dim& size = parameter->shape.end()[-back];
      const Dim& needed = blocks.end()[-back];
      d.require(eq(size, 1) || eq(size, needed),
                "an axis has {} scales or zero points, but needs 1 or {}", {size, needed});
    }
  }
  return d.tabulate(codes.shape, [&](const Index& at) {
    Index shared = at;
    if (block > 1) shared[along] = at[along] / block;
    const Expr zero = cast(scale.dtype, zero_point.broadcast_at(shared, blocks));
    return (cast(scale.dtype, codes(at)) - zero) * scale.broadcast_at(shared, blocks);
  });
}

std::vector<Operand> QuantizeRows::define(Definition& d, const Operand& x) const {
  expect_reals(x);
  if (x.rank() == 0) fail("a scalar has no rows");
  if (block < 0) fail("the block size is {}", block);
  const Dim& length = x.shape.back();
  const Expr zero = literal(x.dtype, 0);
  Shape blocks = x.shape;
  blocks.back() = block == 0 ? 1 : ceil_div(length, block);

  const Operand scales = d.tabulate(blocks, [&](Index at) {
    const Dim start = at.back() * block;
    const Reducer largest{{zero}, simple_reducer(Fn::Max, x.dtype).combiners};
    const Expr reach = d.reduce(largest, {block == 0 ? length : block}, [&](const Index& k) {
      at.back() = start + k[0];
      const Cond exists = block == 0 || length % block == 0 ? Cond() : lt(at.back(), length);
      return std::vector{guard(exists, call(Fn::Abs, {x(at)}), zero)};
    })[0];
    return reach / literal(x.dtype, INT8_MAX);
  });
  // A row of zeros divides 0 by 0, and the cast makes that NaN a 0.
  const Operand codes = d.tabulate(x.shape, [&](const Index& at) {
    Index shared = at;
    shared.back() = block == 0 ? 0 : at.back() / block;
    return cast(DType::I8, nearest(x(at) / scales(shared)));
  });
  return {codes, scales};
}

std::vector<Operand> QuantizeTensor::define(Definition& d, const Operand& x) const {
  expect_reals(x);
  const Expr zero = literal(x.dtype, 0);
  const Expr one = literal(x.dtype, 1);
  const auto combine = [&](Fn fn, int64_t side) {
    return call(fn, {left(x.dtype, side), right(x.dtype, side)});
  };
  const Reducer extremes{{zero, zero}, {combine(Fn::Min, 0), combine(Fn::Max, 1)}};
  // The least and the greatest value lie along a last axis, so that one pass over `x` finds both.
  const auto tabulate_extremes = [&](Shape shape, const Shape& extents,
                                     const std::function<Expr(const Index&, int64_t)>& read) {
    shape.emplace_back(2);
    return d.tabulate(shape, [&](const Index& at) {
      const std::vector<Expr> both = d.reduce(extremes, extents, [&](const Index& k) {
        Index index(at.begin(), at.end() - 1);
        index.insert(index.end(), k.begin(), k.end());
        return std::vector{read(index, 0), read(index, 1)};
      });
      return where(cast(DType::Bool, index_value(at.back())), both[1], both[0]);
    });
  };
  // Rows come first, so that threads can share them.
  const auto last_axis = x.shape.end() - std::min<int64_t>(x.rank(), 1);
  const Shape rows(x.shape.begin(), last_axis);
  const Operand of_rows = tabulate_extremes(rows, {last_axis, x.shape.end()},
                                            [&](const Index& at, int64_t) { return x(at); });
  const Operand of_all = tabulate_extremes({}, rows, [&](Index at, int64_t side) {
    at.emplace_back(side);
    return of_rows(at);
  });
  const Expr low = call(Fn::Min, {of_all({0}), zero});
  const Expr high = call(Fn::Max, {of_all({1}), zero});

  const Operand scale = d.tabulate({}, [&](const Index& /*at*/) {
    return where(call(Fn::Equal, {low, high}), one, (high - low) / literal(x.dtype, UINT8_MAX));
  });
  const Operand zero_point =
      d.tabulate({}, [&](const Index& at) { return cast(DType::U8, nearest(-low / scale(at))); });
  const Operand codes = d.tabulate(x.shape, [&](const Index& at) {
    return cast(DType::U8, nearest(x(at) / scale({})) + cast(x.dtype, zero_point({})));
  });
  return {codes, scale, zero_point};
}

}  // namespace supple::ops
