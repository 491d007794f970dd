#include "frontends/onnx/converters.h"

namespace supple::onnx {

const Converter* find_converter(std::string_view name, int64_t opset) {
  const Converter* newest = nullptr;
  for (const auto part : {indexing_converters(), layer_converters(), pointwise_converters(),
                          recurrent_converters(), reduction_converters(), shape_converters()}) {
    for (const Converter& row : part) {
      if (row.name != name || row.first_opset > opset) continue;
      if (newest == nullptr || row.first_opset > newest->first_opset) newest = &row;
    }
  }
  return newest;
}

}  // namespace supple::onnx
