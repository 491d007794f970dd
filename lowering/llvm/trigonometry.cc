// The circular and hyperbolic functions of f32 and their inverses, as vector code. The coefficients
// of the arc tangent minimise its largest relative error. The others are Taylor series.

#include <numbers>

#include "lowering/llvm/math.h"

namespace supple {
namespace {

using llvm::Value;

/// pi / 2 in two parts. The first has 31 bits, so its products with fewer than 2^22 are exact.
constexpr double right_angle_high = 0x1.921fb544p0;
constexpr double right_angle_low = 6.077100506506192e-11;
constexpr double largest_reduced_angle = 0x1p22;
/// From here on, x^2 + 1 and x^2 - 1 round to x^2.
constexpr double square_hides_one = 0x1p26;

}  // namespace

/// x = n pi / 2 + r, with |r| <= pi / 4. The last two bits of n pick the function of r and its
/// sign.
Value* MathEmitter::circular(Fn fn, Value* x) {
  Value* size = magnitude(x);
  Value* shifter = real(x, 0x1.8p23);
  Value* wide = as_double(size);
  Value* turns = b_.CreateUnaryIntrinsic(llvm::Intrinsic::nearbyint,
                                         b_.CreateFMul(wide, real(wide, 2 * std::numbers::inv_pi)));
  Value* n = bits_of(b_.CreateFAdd(as_single(turns), shifter));
  Value* r = as_single(multiply_add(turns, real(wide, -right_angle_low),
                                    multiply_add(turns, real(wide, -right_angle_high), wide)));
  Value* square = b_.CreateFMul(r, r);
  Value* sine =
      b_.CreateFMul(r, polynomial(square, {1, -1.0 / 6, 1.0 / 120, -1.0 / 5040, 1.0 / 362880}));
  Value* cosine =
      polynomial(square, {1, -1.0 / 2, 1.0 / 24, -1.0 / 720, 1.0 / 40320, -1.0 / 3628800});
  const auto sine_after = [&](int right_angles) {
    Value* quadrant = b_.CreateAdd(n, integer(n, right_angles));
    Value* chosen = b_.CreateSelect(b_.CreateIsNull(b_.CreateAnd(quadrant, 1)), sine, cosine);
    return float_of(b_.CreateXor(bits_of(chosen), b_.CreateShl(b_.CreateAnd(quadrant, 2), 30)));
  };
  Value* result = sine_after(fn == Fn::Cos ? 1 : 0);
  if (fn == Fn::Tan) result = b_.CreateFDiv(result, sine_after(1));
  if (fn != Fn::Cos) result = b_.CreateFMul(result, with_sign_of(x, real(x, 1)));

  // Reducing a larger angle takes hundreds of bits of pi, which libm has.
  Value* is_large = b_.CreateFCmpOGT(size, real(x, largest_reduced_angle));
  return mended(result, is_large, [&] { return call_per_lane(name_of(fn), {&x, 1}); });
}

Value* MathEmitter::angle(Value* y, Value* x) {
  Value* is_steep = b_.CreateFCmpOGT(y, x);
  Value* slope = b_.CreateFDiv(b_.CreateSelect(is_steep, x, y), b_.CreateSelect(is_steep, y, x));
  Value* smaller =
      b_.CreateFMul(slope, polynomial(b_.CreateFMul(slope, slope),
                                      {1, -0.333331527, 0.199937728, -0.142110551, 0.106660039,
                                       -0.0755221241, 0.0432118364, -0.0163679116, 0.00292068779}));
  return b_.CreateSelect(is_steep, b_.CreateFSub(real(x, std::numbers::pi / 2), smaller), smaller);
}

Value* MathEmitter::inverse_circular(Fn fn, Value* x) {
  Value* size = magnitude(x);
  Value* one = real(x, 1);
  if (fn == Fn::Atan) return with_sign_of(x, angle(size, one));
  Value* other = root(b_.CreateFMul(b_.CreateFSub(one, size), b_.CreateFAdd(one, size)));
  if (fn == Fn::Asin) return with_sign_of(x, angle(size, other));
  Value* acute = angle(other, size);
  return b_.CreateSelect(b_.CreateFCmpOLT(x, real(x, 0)),
                         b_.CreateFSub(real(x, std::numbers::pi), acute), acute);
}

Value* MathEmitter::hyperbolic(Fn fn, Value* x) {
  Value* size = magnitude(x);
  // Halving within the exponential keeps the largest results from overflowing early.
  Value* rising = exp(size, -1);
  Value* falling = b_.CreateFDiv(real(x, 0.25), rising);
  if (fn == Fn::Cosh) return extreme(true, b_.CreateFAdd(rising, falling), real(x, 1));
  Value* series =
      polynomial(b_.CreateFMul(x, x), {1, 1.0 / 6, 1.0 / 120, 1.0 / 5040, 1.0 / 362880});
  return b_.CreateSelect(b_.CreateFCmpOLT(size, real(x, 1)), b_.CreateFMul(x, series),
                         with_sign_of(x, b_.CreateFSub(rising, falling)));
}

/// Each is a logarithm, of a sum that starts with 1.
Value* MathEmitter::inverse_hyperbolic(Fn fn, Value* x) {
  Value* size = magnitude(x);
  Value* one = real(x, 1);
  if (fn == Fn::Atanh) {
    Value* ratio = b_.CreateFDiv(b_.CreateFAdd(size, size), b_.CreateFSub(one, size));
    return with_sign_of(x, b_.CreateFMul(log1p(ratio), real(x, 0.5)));
  }
  Value* rest = nullptr;
  if (fn == Fn::Asinh) {
    Value* square = b_.CreateFMul(x, x);
    rest = b_.CreateFAdd(
        size, b_.CreateFDiv(square, b_.CreateFAdd(one, root(b_.CreateFAdd(one, square)))));
  } else {
    Value* excess = b_.CreateFSub(size, one);
    rest = b_.CreateFAdd(excess, root(b_.CreateFMul(excess, b_.CreateFAdd(size, one))));
  }
  Value* is_large = b_.CreateFCmpOGT(size, real(x, square_hides_one));
  Value* result = b_.CreateFAdd(log1p(b_.CreateSelect(is_large, size, rest)),
                                b_.CreateSelect(is_large, real(x, std::numbers::ln2), real(x, 0)));
  if (fn == Fn::Asinh) return with_sign_of(x, result);
  return b_.CreateSelect(b_.CreateFCmpOLT(x, one), llvm::ConstantFP::getNaN(x->getType()), result);
}

}  // namespace supple
