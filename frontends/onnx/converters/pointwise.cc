#include <cfloat>
#include <limits>

#include "frontends/onnx/converters.h"
#include "frontends/onnx/converters/formulas/formulas.h"
#include "ir/ops.h"
#include "ir/precision.h"

namespace supple::onnx {
namespace {

using namespace formulas;

constexpr double infinity = std::numeric_limits<double>::infinity();

template <Operator T>
Value unary(Node& node) {
  return node.input(0).apply(T{});
}

template <Operator T>
Value binary(Node& node) {
  return node.input(0).apply(T{}, node.input(1));
}

template <Operator T>
Value swapped(Node& node) {
  return node.input(1).apply(T{}, node.input(0));
}

template <Operator T>
Value variadic(Node& node) {
  const Values inputs = node.inputs();
  Value result = inputs[0];
  for (size_t i = 1; i < inputs.size(); ++i) result = result.apply(T{}, inputs[i]);
  return result;
}

/// A function of the first input that takes several steps, and rounds after the last.
template <Value (*Formula)(Node&, const Value&)>
Value composed(Node& node) {
  const Value x = node.input(0);
  return Formula(node, x.widened()).cast(x.dtype());
}

template <Value (*Formula)(const Value&)>
Value composed(Node& node) {
  const Value x = node.input(0);
  return Formula(x.widened()).cast(x.dtype());
}

Value cast_to(Node& node, DType to) {
  // These concern the 8-bit floats alone.
  node.ignore("saturate");
  node.ignore("round_mode");
  if (const auto& type = node.sub_byte_type()) return cast_to_sub_byte(node.input(0), *type);
  return node.input(0).rounded(to);
}

Value cast(Node& node) {
  return cast_to(node, storage_numbered(required(node.attribute<int64_t>("to"), "to")));
}

Value cast_like(Node& node) { return cast_to(node, node.input(1).dtype()); }

Value narrow(Node& node) {
  return node.input(0).cast(dtype_numbered(required(node.attribute<int64_t>("to"), "to")));
}

Value identity(Node& node) { return node.input(0); }

Value bit_cast(Node& node) {
  const Value x = node.input(0);
  const DType to = dtype_numbered(required(node.attribute<int64_t>("to"), "to"));
  if (size_of(to) != size_of(x.dtype())) fail("{} and {} differ in width", x.dtype(), to);
  // Between integers, a cast keeps the bits. To bool, it also keeps the byte valid.
  if (to == x.dtype() || !(is_float(to) || is_float(x.dtype()))) return x.cast(to);
  return x.apply(ops::View{to, x.shape(), 0});
}

Value bit_shift(Node& node) {
  required(node.attribute<std::string>("direction"), "direction");
  const bool left = node.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
  return left ? binary<ops::ShiftLeft>(node) : binary<ops::ShiftRight>(node);
}

Value mean(Node& node) {
  const Values terms = node.inputs();
  Value total = terms[0].widened();
  for (size_t i = 1; i < terms.size(); ++i) total = total + terms[i].widened();
  return (total / static_cast<double>(terms.size())).cast(terms[0].dtype());
}

Value mod(Node& node) {
  const Value dividend = node.input(0);
  return node.flag("fmod") ? dividend % node.input(1) : floor_mod(dividend, node.input(1));
}

Value power(Node& node, const Value& base) {
  const Value exponent = node.input(1);
  if (!is_float(exponent.dtype())) return pow(base, exponent);
  const std::optional<Tensor> known = node.builder().constant_value(exponent.var());
  if (known && known->size() == 1 && known->rank() <= base.rank()) {
    if (known->float_at(0) == 2 || known->float_at(0) == 3) return pow(base, known->float_at(0));
  }
  const DType dtype = is_float(base.dtype()) ? base.dtype() : DType::F64;
  return pow(base.cast(dtype), exponent.cast(dtype));
}

/// What a missing bound of Clip stands for, among floats.
double largest_finite(DType dtype, int64_t opset) {
  if (dtype == DType::F16) return 0x1.ffcp15;
  if (dtype == DType::BF16) return 0x1.fep127;
  return dtype == DType::F64 && opset >= 11 ? DBL_MAX : FLT_MAX;
}

Value clip(Node& node) {
  Value x = node.input(0);
  std::optional<Value> low = node.scalar("min", 1, x);
  std::optional<Value> high = node.scalar("max", 2, x);
  const double most = largest_finite(x.dtype(), node.opset());
  if (is_half(x.dtype())) {
    // An intermediate may be finite beyond its type's range, and must keep its value.
    if (!low) x = where(x == -infinity, x.scalar(-most), x);
    if (!high) x = where(x == infinity, x.scalar(most), x);
  } else if (is_float(x.dtype())) {
    if (!low) low = x.scalar(-most);
    if (!high) high = x.scalar(most);
  }
  if (low) x = x.apply(ops::Maximum{}, *low);
  return high ? x.apply(ops::Minimum{}, *high) : x;
}

Value choose(Node& node) { return where(node.input(0), node.input(1), node.input(2)); }

Value is_nan(Node& node) { return node.input(0) != node.input(0); }

Value is_inf(Node& node) {
  const Value x = node.input(0);
  Value found = node.constant(Tensor::scalar(false)).expand(x.shape());
  if (node.flag("detect_positive", true)) found = x == infinity;
  if (!node.flag("detect_negative", true)) return found;
  return found.apply(ops::Or{}, x == -infinity);
}

Value reciprocal(const Value& x) { return x.scalar(1) / x; }

Value sign(const Value& x) {
  const Value one = x.scalar(1);
  return where(x > 0, one, where(x < 0, x.scalar(0) - one, x));
}

Value leaky_relu(Node& node, const Value& x) {
  return frontends::leaky_relu(x, x.scalar(node.real("alpha", 0.01)));
}

Value prelu(Node& node) { return frontends::leaky_relu(node.input(0), node.input(1)); }

Value thresholded_relu(Node& node, const Value& x) {
  return frontends::thresholded_relu(x, node.real("alpha", 1));
}

Value elu(Node& node, const Value& x) { return frontends::elu(x, node.real("alpha", 1)); }

Value selu(Node& node, const Value& x) {
  return frontends::elu(x, node.real("alpha", 1.67326319217681884765625)) *
         node.real("gamma", 1.05070102214813232421875);
}

Value celu(Node& node, const Value& x) {
  const double alpha = node.real("alpha", 1);
  if (alpha < 0) return where(x < 0, (x / alpha).apply(ops::Expm1{}) * alpha, x);
  return where(x < 0, frontends::elu(x / alpha, alpha), x);
}

Value gelu(Node& node, const Value& x) {
  const bool exact = node.choice("approximate", {"none", "tanh"}) == "none";
  return exact ? frontends::gelu(x) : frontends::gelu_tanh(x);
}

Value hard_sigmoid(Node& node, const Value& x) {
  return frontends::hard_sigmoid(x, node.real("alpha", 0.2), node.real("beta", 0.5));
}

Value swish(Node& node, const Value& x) {
  return x * (x * node.real("alpha", 1)).apply(ops::Sigmoid{});
}

Value shrink(Node& node, const Value& numbers) {
  const Value x = is_float(numbers.dtype()) ? numbers : numbers.cast(DType::F64);
  const double bound = node.real("lambd", 0.5);
  const double bias = node.real("bias", 0);
  return where(x < -bound, x + bias, where(x > bound, x - bias, x.scalar(0)));
}

/// The activation of the first input, times the second.
template <Value (*Activation)(Node&, const Value&)>
Value gated(Node& node, const Value& gate) {
  node.input(1).expect_shape("B", gate.shape());
  return Activation(node, gate) * node.input(1).widened();
}

const Converter pointwise_table[] = {
    {"Abs", 6, unary<ops::Abs>},
    {"Acos", 7, unary<ops::Acos>},
    {"Acosh", 9, unary<ops::Acosh>},
    {"Add", 7, binary<ops::Add>},
    {"And", 7, binary<ops::And>},
    {"Asin", 7, unary<ops::Asin>},
    {"Asinh", 9, unary<ops::Asinh>},
    {"Atan", 7, unary<ops::Atan>},
    {"Atanh", 9, unary<ops::Atanh>},
    {"BitCast", 26, bit_cast},
    {"BitShift", 11, bit_shift},
    {"BitwiseAnd", 18, binary<ops::And>},
    {"BitwiseNot", 18, unary<ops::Not>},
    {"BitwiseOr", 18, binary<ops::Or>},
    {"BitwiseXor", 18, binary<ops::Xor>},
    {"Cast", 6, cast},
    {"CastLike", 15, cast_like},
    {"Ceil", 6, unary<ops::Ceil>},
    {"Celu", 12, composed<celu>},
    {"Clip", 6, clip},
    {"Cos", 7, unary<ops::Cos>},
    {"Cosh", 9, unary<ops::Cosh>},
    {"Div", 7, binary<ops::Divide>},
    {"Elu", 6, composed<elu>},
    {"Equal", 7, binary<ops::Equal>},
    {"Erf", 9, unary<ops::Erf>},
    {"Exp", 6, unary<ops::Exp>},
    {"Expm1", 29, unary<ops::Expm1>},
    {"Floor", 6, unary<ops::Floor>},
    {"GeGLU", 29, composed<gated<gelu>>},
    {"Gelu", 20, composed<gelu>},
    {"Greater", 7, swapped<ops::Less>},
    {"GreaterOrEqual", 12, swapped<ops::LessEqual>},
    {"HardSigmoid", 6, composed<hard_sigmoid>},
    {"HardSwish", 14, composed<frontends::hard_swish>},
    {"Identity", 1, identity},
    {"IsInf", 10, is_inf},
    {"IsNaN", 9, is_nan},
    {"LeakyRelu", 6, composed<leaky_relu>},
    {"Less", 7, binary<ops::Less>},
    {"LessOrEqual", 12, binary<ops::LessEqual>},
    {"Log", 6, unary<ops::Log>},
    {"Log1p", 29, unary<ops::Log1p>},
    {"Max", 6, variadic<ops::Maximum>},
    {"Mean", 6, mean},
    {"Min", 6, variadic<ops::Minimum>},
    {"Mish", 18, composed<frontends::mish>},
    {"Mod", 10, mod},
    {"Mul", 7, binary<ops::Multiply>},
    {"Neg", 6, unary<ops::Negate>},
    {"Not", 1, unary<ops::Not>},
    {"Or", 7, binary<ops::Or>},
    {"PRelu", 7, prelu},
    {"Pow", 7, composed<power>},
    {"Reciprocal", 6, composed<reciprocal>},
    {"Relu", 6, unary<ops::Relu>},
    {"Round", 11, unary<ops::Round>},
    {"Selu", 6, composed<selu>},
    {"Shrink", 9, composed<shrink>},
    {"Sigmoid", 6, unary<ops::Sigmoid>},
    {"Sign", 9, composed<sign>},
    {"Sin", 7, unary<ops::Sin>},
    {"Sinh", 9, unary<ops::Sinh>},
    {"Softplus", 1, composed<frontends::softplus>},
    {"Softsign", 1, composed<frontends::softsign>},
    {"Sqrt", 6, unary<ops::Sqrt>},
    {"Sub", 7, binary<ops::Subtract>},
    {"Sum", 6, variadic<ops::Add>},
    {"SwiGLU", 28, composed<gated<swish>>},
    {"Swish", 24, composed<swish>},
    {"Tan", 7, unary<ops::Tan>},
    {"Tanh", 6, unary<ops::Tanh>},
    {"ThresholdedRelu", 1, composed<thresholded_relu>},  // experimental before opset 10
    {"Where", 9, choose},
    {"Xor", 7, binary<ops::Xor>},
    {"supple.Expm1", 1, unary<ops::Expm1>, "Supple's own: Expm1, for older opsets."},
    {"supple.Log1p", 1, unary<ops::Log1p>, "Supple's own: Log1p, for older opsets."},
    {"supple.Narrow", 1, narrow, "Supple's own: a Cast to a 16-bit float that does not round."},
};

}  // namespace

std::span<const Converter> pointwise_converters() { return pointwise_table; }

}  // namespace supple::onnx
