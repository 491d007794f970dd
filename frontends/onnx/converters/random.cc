#include <bit>
#include <numbers>

#include "frontends/onnx/converters.h"
#include "frontends/onnx/converters/formulas/formulas.h"
#include "ir/ops.h"

namespace supple::onnx {
namespace {

using namespace formulas;

/// f64 numbers strictly between 0 and 1.
Value draw(Node& node, const Shape& shape, std::optional<int64_t> seed) {
  return {node.builder(),
          node.builder().emit(ops::DrawUniform{shape, seed.has_value(), seed.value_or(0)})};
}

/// For the operators whose seed is a float.
Value draw(Node& node, const Shape& shape) {
  const std::optional<double> seed = node.attribute<double>("seed");
  return draw(node, shape, seed ? std::optional(std::bit_cast<int64_t>(*seed)) : std::nullopt);
}

Value uniform(Node& node, const TensorType& type) {
  const double low = node.real("low", 0);
  const double high = node.real("high", 1);
  const Value x = (draw(node, type.shape) * (high - low) + low).rounded(type.dtype);
  // Rounding may reach the upper end, which the range lacks.
  return where(x == x.scalar(high).rounded(type.dtype), x.scalar(low), x);
}

/// By the Box-Muller transform.
Value normal(Node& node, const TensorType& type) {
  Shape pairs = type.shape;
  pairs.insert(pairs.begin(), 2);
  const Value drawn = draw(node, pairs);
  const Value radius = (drawn.take(0, 0).apply(ops::Log{}) * -2).apply(ops::Sqrt{});
  const Value x = radius * (drawn.take(0, 1) * (2 * std::numbers::pi)).apply(ops::Cos{});
  return (x * node.real("scale", 1) + node.real("mean", 0)).cast(type.dtype);
}

DType float_dtype(Node& node, DType fallback) {
  const DType dtype = dtype_attribute(node, "dtype", fallback);
  if (!is_float(dtype)) fail("it draws floats, not {}", dtype);
  return dtype;
}

template <Value (*Distribution)(Node&, const TensorType&)>
Value of_shape(Node& node) {
  const Integers sizes = required(node.attribute<Integers>("shape"), "shape");
  return Distribution(node, {float_dtype(node, DType::F32), {sizes.begin(), sizes.end()}});
}

template <Value (*Distribution)(Node&, const TensorType&)>
Value like_input(Node& node) {
  const Value x = node.input(0);
  return Distribution(node, {float_dtype(node, x.dtype()), x.shape()});
}

Value bernoulli(Node& node) {
  const Value p = node.input(0);
  const Value outcome = draw(node, p.shape()) < p.cast(DType::F64);
  return outcome.cast(dtype_attribute(node, "dtype", p.dtype()));
}

/// A sample's class is the number of running totals that lie below a random part of the whole.
Value multinomial(Node& node) {
  const Value logits = with_rank(node.input(0), 2, "the input").cast(DType::F64);
  const int64_t samples = node.integer("sample_size", 1);
  if (samples < 0) fail("sample_size is {}", samples);
  node.builder().check(ge(logits.dim(1), 1), "there are no classes");
  const Value totals = (logits - max_over(logits, {1})).apply(ops::Exp{}).apply(ops::Scan{1});
  const Value parts = draw(node, {logits.dim(0), samples}) * totals.slice(1, logits.dim(1) - 1, 1);
  const Value below = totals.unsqueeze(1) < parts.unsqueeze(2);
  return sum_over(below.cast(dtype_attribute(node, "dtype", DType::I32)), {2}).take(2, 0);
}

Values dropout(Node& node) {
  const Value x = node.input(0);
  const std::optional<int64_t> seed = node.attribute<int64_t>("seed");
  const Value half = node.constant(Tensor::scalar(0.5));
  const Value ratio = node.scalar("ratio", 1, half).value_or(half).cast(DType::F64);
  const std::optional<Value> training = node.optional_input(2);
  if (!training || node.builder().contents(training->var()) == Shape{0}) {
    if (!node.has_output(1)) return {x};
    const Value kept = node.opset() < 10 ? x.scalar(1) : node.constant(Tensor::scalar(true));
    return {x, kept.expand(x.shape())};
  }
  const Value dropped = where(training->reshape({}), ratio, ratio.scalar(0));
  const Value kept = dropped < draw(node, x.shape(), seed);
  const Value wide = x.widened();
  const Value scaled = wide * (dropped.scalar(1) / (1 - dropped)).cast(wide.dtype());
  return {where(kept, scaled.cast(x.dtype()), x.scalar(0)), kept};
}

constexpr std::string_view own_numbers =
    "The same seed gives different numbers than in other engines.";

const Converter random_table[] = {
    {"Bernoulli", 15, bernoulli, own_numbers},
    {"Dropout", 7, dropout, own_numbers},
    {"Multinomial", 7, multinomial, own_numbers},
    {"RandomNormal", 1, of_shape<normal>, own_numbers},
    {"RandomNormalLike", 1, like_input<normal>, own_numbers},
    {"RandomUniform", 1, of_shape<uniform>, own_numbers},
    {"RandomUniformLike", 1, like_input<uniform>, own_numbers},
};

}  // namespace

std::span<const Converter> random_converters() { return random_table; }

}  // namespace supple::onnx
