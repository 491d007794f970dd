#include <limits>

#include "frontends/activations.h"
#include "frontends/onnx/converters.h"
#include "ir/ops/pointwise.h"

namespace supple::onnx {
namespace {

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

Value equal(const Value& a, const Value& b) { return a.apply(ops::Equal{}, b); }
Value unequal(const Value& a, const Value& b) { return equal(a, b).apply(ops::Not{}); }

Value cast_to(Node& node, DType to) {
  // These concern the 8-bit floats alone.
  node.ignore("saturate");
  node.ignore("round_mode");
  return node.input(0).cast(to);
}

Value cast(Node& node) {
  return cast_to(node, dtype_numbered(required(node.attribute<int64_t>("to"), "to")));
}

Value cast_like(Node& node) { return cast_to(node, node.input(1).dtype()); }

Value identity(Node& node) { return node.input(0); }

Values dropout(Node& node) {
  const Value x = node.input(0);
  node.ignore("seed");
  node.scalar("ratio", 1, x);
  if (const auto training = node.optional_input(2)) {
    node.builder().check(!node.builder().read_condition(training->var()),
                         "training_mode is not supported");
  }
  if (!node.has_output(1)) return {x};
  const Value kept = node.opset() < 10 ? x.scalar(1) : node.constant(Tensor::scalar(true));
  return {x, kept.expand(x.shape())};
}

Value mean(Node& node) {
  return variadic<ops::Add>(node) / static_cast<double>(node.inputs().size());
}

Value mod(Node& node) {
  const Value divisor = node.input(1);
  Value rest = binary<ops::Remainder>(node);
  if (node.flag("fmod")) return rest;
  const Value negative = divisor < 0;
  const Value moved = where((rest < 0).apply(ops::Xor{}, negative), rest + divisor, rest);
  const Value signed_zero = where(negative, rest.scalar(-0.0), rest.scalar(0));
  return where(equal(rest, rest.scalar(0)), signed_zero, moved);
}

Value power(Node& node, const Value& base) {
  const Value exponent = node.input(1);
  const std::optional<Tensor> known = node.builder().constant_value(exponent.var());
  if (known && known->size() == 1 && known->rank() <= base.rank()) {
    if (known->float_at(0) == 2) return base * base;
    if (known->float_at(0) == 3) return base * base * base;
  }
  if (is_float(base.dtype())) return base.apply(ops::Power{}, exponent.cast(base.dtype()));
  const Value real = base.cast(DType::F64).apply(ops::Power{}, exponent.cast(DType::F64));
  return is_float(exponent.dtype()) ? real : real.apply(ops::Round{});
}

Value clip(Node& node) {
  Value x = node.input(0);
  if (const auto low = node.scalar("min", 1, x)) x = x.apply(ops::Maximum{}, *low);
  if (const auto high = node.scalar("max", 2, x)) x = x.apply(ops::Minimum{}, *high);
  return x;
}

Value choose(Node& node) { return where(node.input(0), node.input(1), node.input(2)); }

Value is_nan(Node& node) { return unequal(node.input(0), node.input(0)); }

Value is_inf(Node& node) {
  const Value x = node.input(0);
  Value found = node.constant(Tensor::scalar(false)).expand(x.shape());
  if (node.flag("detect_positive", true)) found = equal(x, x.scalar(infinity));
  if (!node.flag("detect_negative", true)) return found;
  return found.apply(ops::Or{}, equal(x, x.scalar(-infinity)));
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
  return where(x < 0, ((x / alpha).apply(ops::Exp{}) - 1) * alpha, x);
}

Value gelu(Node& node, const Value& x) {
  const bool exact = node.choice("approximate", {"none", "tanh"}) == "none";
  return exact ? frontends::gelu(x) : frontends::gelu_tanh(x);
}

Value hard_sigmoid(Node& node, const Value& x) {
  return frontends::hard_sigmoid(x, node.real("alpha", 0.2), node.real("beta", 0.5));
}

Value hard_swish(const Value& x) { return x * frontends::hard_sigmoid(x, 1.0 / 6, 0.5); }

Value swish(Node& node, const Value& x) {
  return x * (x * node.real("alpha", 1)).apply(ops::Sigmoid{});
}

Value mish(const Value& x) { return x * frontends::softplus(x).apply(ops::Tanh{}); }

const Converter table[] = {
    {"Abs", 6, unary<ops::Abs>},
    {"Add", 7, binary<ops::Add>},
    {"And", 7, binary<ops::And>},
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
    {"Div", 7, binary<ops::Divide>},
    {"Dropout", 7, dropout},
    {"Elu", 6, composed<elu>},
    {"Equal", 7, binary<ops::Equal>},
    {"Erf", 9, unary<ops::Erf>},
    {"Exp", 6, unary<ops::Exp>},
    {"Floor", 6, unary<ops::Floor>},
    {"Gelu", 20, composed<gelu>},
    {"Greater", 7, swapped<ops::Less>},
    {"GreaterOrEqual", 12, swapped<ops::LessEqual>},
    {"HardSigmoid", 6, composed<hard_sigmoid>},
    {"HardSwish", 14, composed<hard_swish>},
    {"Identity", 1, identity},
    {"IsInf", 10, is_inf},
    {"IsNaN", 9, is_nan},
    {"LeakyRelu", 6, composed<leaky_relu>},
    {"Less", 7, binary<ops::Less>},
    {"LessOrEqual", 12, binary<ops::LessEqual>},
    {"Log", 6, unary<ops::Log>},
    {"Max", 6, variadic<ops::Maximum>},
    {"Mean", 6, mean},
    {"Min", 6, variadic<ops::Minimum>},
    {"Mish", 18, composed<mish>},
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
    {"Sigmoid", 6, unary<ops::Sigmoid>},
    {"Sign", 9, composed<sign>},
    {"Sin", 7, unary<ops::Sin>},
    {"Softplus", 1, composed<frontends::softplus>},
    {"Softsign", 1, composed<frontends::softsign>},
    {"Sqrt", 6, unary<ops::Sqrt>},
    {"Sub", 7, binary<ops::Subtract>},
    {"Sum", 6, variadic<ops::Add>},
    {"Swish", 24, composed<swish>},
    {"Tanh", 6, unary<ops::Tanh>},
    {"ThresholdedRelu", 10, composed<thresholded_relu>},
    {"Where", 9, choose},
    {"Xor", 7, binary<ops::Xor>},
};

}  // namespace

std::span<const Converter> pointwise_converters() { return table; }

}  // namespace supple::onnx
