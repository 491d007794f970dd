#include "frontends/onnx/converters.h"

namespace supple::onnx {

std::vector<Converter> all_converters() {
  std::vector<Converter> rows;
  for (const auto part :
       {attention_converters(), control_converters(), data_shape_converters(), gather_converters(),
        image_converters(), indexing_converters(), layer_converters(), linear_algebra_converters(),
        loss_converters(), microsoft_converters(), normalization_converters(),
        pointwise_converters(), quantization_converters(), random_converters(),
        recurrent_converters(), reduction_converters(), sequence_converters(), shape_converters(),
        signal_converters()}) {
    rows.insert(rows.end(), part.begin(), part.end());
  }
  return rows;
}

const Converter* find_converter(std::string_view name, int64_t opset) {
  static const std::vector<Converter> rows = all_converters();
  const Converter* newest = nullptr;
  for (const Converter& row : rows) {
    if (row.name != name || row.first_opset > opset) continue;
    if (newest == nullptr || row.first_opset > newest->first_opset) newest = &row;
  }
  return newest;
}

}  // namespace supple::onnx
