#include "frontends/onnx/converters/windows/interpolation.h"

#include "ir/ops/pointwise.h"

namespace supple::onnx {

Taps Taps::without_outside(const Dim& size) const {
  const Value inside = (positions > -1).apply(ops::And{}, positions < positions.scalar(size));
  return {positions, where(inside, weights, weights.scalar(0))};
}

Value clamped_positions(const Value& positions, const Dim& size) {
  const Value whole = positions.cast(DType::I64);
  return whole.apply(ops::Minimum{}, whole.scalar(size - 1)).apply(ops::Maximum{}, whole.scalar(0));
}

Value linear_filter(const Value& distance) {
  return (1 - distance).apply(ops::Maximum{}, distance.scalar(0));
}

Filter cubic_filter(double coefficient) {
  return [a = coefficient](const Value& x) {
    const Value near = (x * (a + 2) - (a + 3)) * x * x + 1;
    const Value far = (((x - 5) * x + 8) * x - 4) * a;
    return where(x < 1, near, where(x < 2, far, x.scalar(0)));
  };
}

Taps taps_around(const Value& coordinates, const Dim& count, const Filter& filter) {
  const Value x = coordinates.unsqueeze(coordinates.rank());
  const Value steps =
      frontends::arange(x.builder(), count).cast(x.dtype()) - x.scalar((count - 1) / 2);
  const Value positions = x.apply(ops::Floor{}) + steps;
  return {positions, filter((positions - x).apply(ops::Abs{}))};
}

Expr weighted(const Expr& weight, const Expr& pixel) {
  const Expr zero = literal(weight.dtype(), 0);
  return where(call(Fn::Equal, {weight, zero}), zero, weight * pixel);
}

}  // namespace supple::onnx
