#pragma once

#include <functional>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include "frontends/onnx/node.h"

namespace supple::onnx {

/// Of every normalization that ONNX defines.
inline constexpr float default_epsilon = 1e-5F;

/// A row of the operator table. It holds from `first_opset` until the next row of that name.
/// An operator of the com.microsoft domain is named "com.microsoft.X", and starts at opset 1.
struct Converter {
  std::string_view name;
  int64_t first_opset;
  /// Gives the node's leading outputs. A model that uses a later one is refused.
  std::variant<Value (*)(Node&), Values (*)(Node&), std::function<Values(Node&)>> convert;
  /// What of the operator's specification is refused, in a sentence.
  std::string_view limits = {};

  Values operator()(Node& node) const;
};

/// The parts of the table, each in the source of its name.
std::span<const Converter> attention_converters();
std::span<const Converter> block_quantized_converters();
std::span<const Converter> control_converters();
std::span<const Converter> data_shape_converters();
std::span<const Converter> fused_product_converters();
std::span<const Converter> gather_converters();
std::span<const Converter> group_query_attention_converters();
std::span<const Converter> image_converters();
std::span<const Converter> indexing_converters();
std::span<const Converter> layer_converters();
std::span<const Converter> legacy_converters();
std::span<const Converter> linear_algebra_converters();
std::span<const Converter> loss_converters();
std::span<const Converter> microsoft_converters();
std::span<const Converter> multi_head_attention_converters();
std::span<const Converter> normalization_converters();
std::span<const Converter> pointwise_converters();
std::span<const Converter> qlinear_converters();
std::span<const Converter> quantization_converters();
std::span<const Converter> random_converters();
std::span<const Converter> recurrent_converters();
std::span<const Converter> reduction_converters();
std::span<const Converter> rotary_embedding_converters();
std::span<const Converter> scaled_product_converters();
std::span<const Converter> sequence_converters();
std::span<const Converter> shape_converters();
std::span<const Converter> signal_converters();
std::span<const Converter> simplified_norm_converters();

/// Every row of every part, and then those that were registered.
std::vector<Converter> all_converters();
/// Null if there is none.
const Converter* find_builtin_converter(std::string_view name, int64_t opset);
/// The same, but a registered row goes before a built-in one.
const Converter* find_converter(std::string_view name, int64_t opset);

}  // namespace supple::onnx
