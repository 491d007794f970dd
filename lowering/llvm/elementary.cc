// Single-precision functions as straight-line code, so that they work on vectors and need no
// library. Each keeps NaN and handles the infinities.

#include <limits>
#include <numbers>
#include <ranges>

#include "lowering/llvm/math.h"

namespace supple {
namespace {

using llvm::Value;
namespace intrinsic = llvm::Intrinsic;

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr int mantissa_bits = 23;
constexpr int64_t exponent_bias = 127;
/// ln 2 in two parts. The first has so few bits that its products with exponents are exact.
constexpr double ln2_high = 355.0 / 512;
constexpr double ln2_low = std::numbers::ln2 - ln2_high;

}  // namespace

Value* MathEmitter::multiply_add(Value* a, Value* b, Value* c) {
  return b_.CreateFAdd(b_.CreateFMul(a, b), c);
}

/// The coefficients start with the constant one.
Value* MathEmitter::polynomial(Value* x, std::initializer_list<double> coefficients) {
  Value* sum = nullptr;
  for (const double coefficient : std::views::reverse(coefficients)) {
    sum = sum == nullptr ? real(x, coefficient) : multiply_add(sum, x, real(x, coefficient));
  }
  return sum;
}

/// e^x = 2^n e^r, with |r| <= ln 2 / 2.
Value* MathEmitter::exp(Value* x) {
  // Masked scores are far below this, and computing an underflow is slow on x86.
  Value* underflows = b_.CreateFCmpOLT(x, real(x, -104));
  x = b_.CreateSelect(underflows, real(x, 0), extreme(false, x, real(x, 89)));

  // Adding 1.5 * 2^23 rounds to an integer, and leaves that in the low bits.
  Value* shifter = real(x, 0x1.8p23);
  Value* shifted = multiply_add(x, real(x, std::numbers::log2e), shifter);
  Value* n = b_.CreateFSub(shifted, shifter);
  Value* r = multiply_add(n, real(x, -ln2_low), multiply_add(n, real(x, -ln2_high), x));
  Value* result =
      polynomial(r, {1, 1, 1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120, 1.0 / 720, 1.0 / 5040});

  // In two steps, since 2^n itself may be out of range.
  Value* exponent = b_.CreateSub(bits_of(shifted), bits_of(shifter));
  Value* half = b_.CreateAShr(exponent, 1);
  for (Value* part : {half, b_.CreateSub(exponent, half)}) {
    Value* biased = b_.CreateAdd(part, integer(part, exponent_bias));
    result = b_.CreateFMul(result, float_of(b_.CreateShl(biased, mantissa_bits)));
  }
  return b_.CreateSelect(underflows, real(x, 0), result);
}

/// ln(2^n m) = n ln 2 + 2 artanh((m - 1) / (m + 1)), with m between sqrt(1/2) and sqrt(2).
Value* MathEmitter::log(Value* x) {
  Value* subnormal = b_.CreateFCmpOLT(x, real(x, std::numeric_limits<float>::min()));
  Value* bits = bits_of(b_.CreateSelect(subnormal, b_.CreateFMul(x, real(x, 0x1p24)), x));
  Value* exponent =
      b_.CreateAShr(b_.CreateSub(bits, bits_of(real(x, std::numbers::sqrt2 / 2))), mantissa_bits);
  Value* m = float_of(b_.CreateSub(bits, b_.CreateShl(exponent, mantissa_bits)));
  Value* n = b_.CreateFSub(b_.CreateSIToFP(exponent, x->getType()),
                           b_.CreateSelect(subnormal, real(x, 24), real(x, 0)));

  Value* s = b_.CreateFDiv(b_.CreateFSub(m, real(x, 1)), b_.CreateFAdd(m, real(x, 1)));
  Value* series = polynomial(b_.CreateFMul(s, s), {2, 2.0 / 3, 2.0 / 5, 2.0 / 7, 2.0 / 9});
  Value* result = multiply_add(n, real(x, ln2_high),
                               multiply_add(s, series, b_.CreateFMul(n, real(x, ln2_low))));

  result = b_.CreateSelect(b_.CreateFCmpOEQ(x, real(x, infinity)), x, result);
  result = b_.CreateSelect(b_.CreateFCmpOEQ(x, real(x, 0)), real(x, -infinity), result);
  return b_.CreateSelect(b_.CreateFCmpULT(x, real(x, 0)), llvm::ConstantFP::getNaN(x->getType()),
                         result);
}

/// The logarithm of the rounded sum, corrected for what the rounding dropped.
Value* MathEmitter::log1p(Value* x) {
  Value* sum = b_.CreateFAdd(x, real(x, 1));
  Value* dropped = b_.CreateFSub(x, b_.CreateFSub(sum, real(x, 1)));
  Value* correction = b_.CreateFDiv(dropped, sum);
  // It is NaN where the sum is 0 or infinite, and the logarithm is exact there.
  return b_.CreateFAdd(
      log(sum), b_.CreateSelect(b_.CreateFCmpUNO(correction, correction), real(x, 0), correction));
}

/// Taylor's series near 0, where 1 - 2 / (e^2x + 1) would cancel.
Value* MathEmitter::tanh(Value* x) {
  Value* size = extreme(false, b_.CreateUnaryIntrinsic(intrinsic::fabs, x), real(x, 10));
  Value* near = b_.CreateFMul(
      size, polynomial(b_.CreateFMul(size, size),
                       {1, -1.0 / 3, 2.0 / 15, -17.0 / 315, 62.0 / 2835, -1382.0 / 155925}));
  Value* grown = b_.CreateFAdd(exp(b_.CreateFAdd(size, size)), real(x, 1));
  Value* far = b_.CreateFSub(real(x, 1), b_.CreateFDiv(real(x, 2), grown));
  return b_.CreateBinaryIntrinsic(
      intrinsic::copysign, b_.CreateSelect(b_.CreateFCmpOLT(size, real(x, 0.4)), near, far), x);
}

/// Taylor's series below 1. Above, Abramowitz and Stegun's 7.1.26, which is within 1.5e-7.
Value* MathEmitter::erf(Value* x) {
  Value* size = extreme(false, b_.CreateUnaryIntrinsic(intrinsic::fabs, x), real(x, 5));
  Value* square = b_.CreateFMul(size, size);
  Value* near =
      b_.CreateFMul(b_.CreateFMul(size, real(x, 2 * std::numbers::inv_sqrtpi)),
                    polynomial(square, {1, -1.0 / 3, 1.0 / 10, -1.0 / 42, 1.0 / 216, -1.0 / 1320,
                                        1.0 / 9360, -1.0 / 75600, 1.0 / 685440, -1.0 / 6894720}));
  Value* t = b_.CreateFDiv(real(x, 1), polynomial(size, {1, 0.3275911}));
  Value* tail = b_.CreateFMul(
      t, polynomial(t, {-0.254829592, 0.284496736, -1.421413741, 1.453152027, -1.061405429}));
  Value* far = multiply_add(tail, exp(b_.CreateFNeg(square)), real(x, 1));
  return b_.CreateBinaryIntrinsic(
      intrinsic::copysign, b_.CreateSelect(b_.CreateFCmpOLT(size, real(x, 1)), near, far), x);
}

/// From the low 16 of 32 bits.
Value* MathEmitter::half_to_float(Value* bits) {
  Value* size = b_.CreateAnd(bits, 0x7fff);
  Value* moved = b_.CreateShl(size, 13);
  Value* normal = b_.CreateAdd(moved, integer(bits, (exponent_bias - 15) << mantissa_bits));
  Value* steps = b_.CreateSIToFP(size, shaped(b_.getFloatTy(), bits));
  Value* subnormal = bits_of(b_.CreateFMul(steps, real(steps, 0x1p-24)));
  Value* result = b_.CreateSelect(b_.CreateICmpULT(size, integer(bits, 0x400)), subnormal, normal);
  result = b_.CreateSelect(b_.CreateICmpUGE(size, integer(bits, 0x7c00)),
                           b_.CreateOr(moved, 0x7f800000), result);
  return float_of(b_.CreateOr(result, b_.CreateShl(b_.CreateAnd(bits, 0x8000), 16)));
}

/// To the low 16 of 32 bits.
Value* MathEmitter::float_to_half(Value* x) {
  Value* size = b_.CreateUnaryIntrinsic(intrinsic::fabs, x);
  Value* bits = bits_of(size);
  // Just under half a step, plus the last kept bit, rounds ties to even.
  Value* rounding = b_.CreateAdd(b_.CreateAnd(b_.CreateLShr(bits, 13), 1),
                                 integer(bits, 0xfff - ((exponent_bias - 15) << mantissa_bits)));
  Value* normal = b_.CreateLShr(b_.CreateAdd(bits, rounding), 13);
  // The floats just above 0.5 are as far apart as the subnormal halves.
  Value* subnormal =
      b_.CreateSub(bits_of(b_.CreateFAdd(size, real(x, 0.5))), bits_of(real(x, 0.5)));
  Value* result = b_.CreateSelect(b_.CreateFCmpOLT(size, real(x, 0x1p-14)), subnormal, normal);
  result = b_.CreateSelect(b_.CreateFCmpOGE(size, real(x, 0x1p16)), integer(bits, 0x7c00), result);
  result = b_.CreateSelect(b_.CreateFCmpUNO(x, x), integer(bits, 0x7e00), result);
  return b_.CreateOr(result, b_.CreateAnd(b_.CreateLShr(bits_of(x), 16), 0x8000));
}

Value* MathEmitter::float_to_bfloat(Value* x) {
  Value* bits = bits_of(x);
  Value* rounding = b_.CreateAdd(b_.CreateAnd(b_.CreateLShr(bits, 16), 1), integer(bits, 0x7fff));
  return b_.CreateSelect(b_.CreateFCmpUNO(x, x), integer(bits, 0x7fc0),
                         b_.CreateLShr(b_.CreateAdd(bits, rounding), 16));
}

}  // namespace supple
