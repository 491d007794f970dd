// The quantized operators that ONNX Runtime's quantizer and optimizer write. Most dequantize their
// inputs, run a float operator with their own attributes, and quantize its result:
//
//   QLinearAdd(a, sa, za, b, sb, zb, s, z)  =  quantize(Add((a - za) * sa, (b - zb) * sb), s, z)

#include <algorithm>

#include "frontends/onnx/converters.h"
#include "frontends/onnx/converters/formulas/codes.h"
#include "frontends/onnx/converters/formulas/formulas.h"

namespace supple::onnx {
namespace {

using namespace formulas;

/// Where a quantized tensor is among a node's inputs.
struct QuantizedInput {
  size_t codes;
  size_t scale = codes + 1;
  size_t zero_point = codes + 2;
};

/// A scale or zero point for a whole tensor.
Value single_parameter(Node& node, size_t position) {
  const Value parameter = node.input(position);
  return with_context(fmt::format("input {}", position), [&] { return parameter.reshape({}); });
}

Value zero_point_or_zero(Node& node, size_t position, const Value& codes) {
  if (!node.optional_input(position)) return codes.scalar(0);
  const Value zero_point = single_parameter(node, position);
  if (zero_point.dtype() != codes.dtype()) {
    fail("input {} is a zero point of {} for codes of {}", position, zero_point.dtype(),
         codes.dtype());
  }
  return zero_point;
}

Value real_input(Node& node, const QuantizedInput& at) {
  const Value codes = node.input(at.codes);
  return dequantized(codes, single_parameter(node, at.scale),
                     zero_point_or_zero(node, at.zero_point, codes), 0);
}

/// The result's zero point follows its scale, and its type is that of `like`.
Value quantized_result(Node& node, const Value& y, size_t scale, const Value& like) {
  return to_codes(y / single_parameter(node, scale).widened(),
                  zero_point_or_zero(node, scale + 1, like));
}

/// The inputs are `operands` triples of codes, scale and zero point, and then the result's two.
std::function<Values(Node&)> on_reals(const char* op, size_t operands) {
  return [=](Node& node) -> Values {
    OptionalValues reals;
    for (size_t i = 0; i < operands; ++i) reals.emplace_back(real_input(node, {3 * i}));
    return {quantized_result(node, node.convert_as(op, 13, reals)[0], 3 * operands, node.input(0))};
  };
}

/// Applies a function of (batch, channels, ...) to an image that may have its channels last.
Value with_channels_first(const Value& image, bool channels_last,
                          const std::function<Value(const Value&)>& function) {
  if (image.rank() < 3) fail("{} has no spatial axes", image.type());
  if (!channels_last) return function(image);
  Integers there = axes_between(0, image.rank());
  Integers back = there;
  std::rotate(there.begin() + 1, there.end() - 1, there.end());
  std::rotate(back.begin() + 1, back.begin() + 2, back.end());
  return function(image.transpose(there)).transpose(back);
}

std::function<Values(Node&)> pooling_reals(const char* op) {
  return [=](Node& node) -> Values {
    const Value y =
        with_channels_first(real_input(node, {0}), node.flag("channels_last"),
                            [&](const Value& x) { return node.convert_as(op, 13, {x})[0]; });
    return {quantized_result(node, y, 3, node.input(0))};
  };
}

Value qlinear_concat(Node& node) {
  OptionalValues parts{real_input(node, {2})};
  for (size_t i = 5; i < node.input_count(); i += 3) parts.emplace_back(real_input(node, {i}));
  return quantized_result(node, node.convert_as("Concat", 13, parts)[0], 0, node.input(2));
}

Value qlinear_where(Node& node) {
  const Value y = where(node.input(0), real_input(node, {1}), real_input(node, {4}));
  return quantized_result(node, y, 7, node.input(1));
}

Value qlinear_softmax(Node& node) {
  const int64_t opset = required(node.attribute<int64_t>("opset"), "opset");
  // Without an axis it takes the last, even for the opsets at which Softmax took axis 1.
  const Value y = node.convert_as("Softmax", node.attribute<int64_t>("axis") ? opset : 13,
                                  {real_input(node, {0})})[0];
  return quantized_result(node, y, 3, node.input(0));
}

Value qlinear_conv(Node& node) {
  return with_channels_first(node.input(0), node.flag("channels_last"), [&](const Value& x) {
    OptionalValues inputs{x};
    while (inputs.size() < 9) inputs.push_back(node.optional_input(inputs.size()));
    return node.convert_as("QLinearConv", 10, inputs)[0];
  });
}

Value nhwc_max_pool(Node& node) {
  return with_channels_first(
      node.input(0), true, [&](const Value& x) { return node.convert_as("MaxPool", 12, {x})[0]; });
}

/// C is added to the integer sums, so alpha scales it too.
Value qlinear_gemm(Node& node) {
  const auto factor = [&](size_t position, const std::string& name) {
    const Value codes = with_rank(node.input(position), 2, name);
    return node.flag("trans" + name) ? codes.transpose({1, 0}) : codes;
  };
  const Value a = factor(0, "A");
  const Value b = factor(3, "B");
  Value sums = node.convert_as("MatMulInteger", 10,
                               {a, b, zero_point_or_zero(node, 2, a), node.optional_input(5)})[0];
  if (const auto c = node.optional_input(6)) sums = sums + stretched(*c, sums.shape(), "C");
  const Value scale = single_parameter(node, 1).widened() * node.real("alpha", 1) *
                      spread(node.input(4).widened(), sums, 1);
  const Value steps = sums.cast(scale.dtype());
  if (!node.optional_input(7)) return steps * scale;
  return to_codes(steps * (scale / single_parameter(node, 7).widened()), single_parameter(node, 8));
}

Values qlinear_attention(Node& node) {
  const Value weights = dequantized(node.input(1), node.input(4), node.optional_input(7), 1);
  const Value bias = node.input(2);
  const Value x = real_input(node, {.codes = 0, .scale = 3, .zero_point = 6});
  Values results =
      node.convert_as("com.microsoft.Attention", 1,
                      {x, weights, bias, node.optional_input(5), node.optional_input(8)});
  for (Value& result : results) result = result.cast(bias.dtype());
  return results;
}

/// The inputs are those of EmbedLayerNormalization, then the scales of its three embeddings, gamma
/// and beta, and then their zero points.
Values qlinear_embed_layer_norm(Node& node) {
  const std::optional<Value> segments = node.optional_input(1);
  const auto weights = [&](size_t at) { return real_input(node, {at, at + 6, at + 11}); };
  return node.convert_as("com.microsoft.EmbedLayerNormalization", 1,
                         {node.input(0), segments, weights(2), weights(3),
                          segments ? std::optional(weights(4)) : std::nullopt, weights(5),
                          weights(6), node.optional_input(7)});
}

constexpr auto window_must_fit = "The window must fit in the padded input.";

const Converter qlinear_table[] = {
    {"com.microsoft.NhwcMaxPool", 1, nhwc_max_pool, window_must_fit},
    {"com.microsoft.QAttention", 1, qlinear_attention, "Those of com.microsoft.Attention."},
    {"com.microsoft.QEmbedLayerNormalization", 1, qlinear_embed_layer_norm},
    {"com.microsoft.QGemm", 1, qlinear_gemm},
    {"com.microsoft.QLinearAdd", 1, on_reals("Add", 2)},
    {"com.microsoft.QLinearAveragePool", 1, pooling_reals("AveragePool"),
     "The window must fit in the padded input. As in AveragePool, `count_include_pad` does not "
     "count the overhang of `ceil_mode`, though ONNX Runtime does."},
    {"com.microsoft.QLinearConcat", 1, qlinear_concat},
    {"com.microsoft.QLinearConv", 1, qlinear_conv, window_must_fit},
    {"com.microsoft.QLinearGlobalAveragePool", 1, pooling_reals("GlobalAveragePool")},
    {"com.microsoft.QLinearLeakyRelu", 1, on_reals("LeakyRelu", 1)},
    {"com.microsoft.QLinearMul", 1, on_reals("Mul", 2)},
    {"com.microsoft.QLinearSigmoid", 1, on_reals("Sigmoid", 1)},
    {"com.microsoft.QLinearSoftmax", 1, qlinear_softmax,
     "It divides by `y_scale`. ONNX Runtime multiplies by `floor(1 / y_scale)`, so codes may "
     "differ."},
    {"com.microsoft.QLinearWhere", 1, qlinear_where},
};

}  // namespace

std::span<const Converter> qlinear_converters() { return qlinear_table; }

}  // namespace supple::onnx
