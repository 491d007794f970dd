#pragma once

#include <span>
#include <string_view>
#include <variant>

#include "frontends/onnx/node.h"

namespace supple::onnx {

/// A row of the operator table. It holds from `first_opset` until the next row of that name.
struct Converter {
  std::string_view name;
  int64_t first_opset;
  /// Gives the node's leading outputs. A model that uses a later one is refused.
  std::variant<Value (*)(Node&), Values (*)(Node&)> convert;
};

/// The parts of the table, each in the source of its name.
std::span<const Converter> indexing_converters();
std::span<const Converter> layer_converters();
std::span<const Converter> pointwise_converters();
std::span<const Converter> recurrent_converters();
std::span<const Converter> reduction_converters();
std::span<const Converter> shape_converters();

/// Null if there is none.
const Converter* find_converter(std::string_view name, int64_t opset);

}  // namespace supple::onnx
