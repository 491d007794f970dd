// ONNX Runtime's RMS normalizations, which it calls simplified layer normalizations.

#include "frontends/onnx/converters.h"
#include "frontends/onnx/converters/formulas/formulas.h"
#include "frontends/onnx/converters/formulas/norms.h"

namespace supple::onnx {
namespace {

using namespace formulas;

Values simplified_layer_norm(Node& node) {
  const Values results = rms_norm(node);
  return {results[0], results[1].cast(dtype_attribute(node, "stash_type", DType::F32))};
}

Values skip_simplified_layer_norm(Node& node) {
  const Value x = node.input(0);
  const Value skip = stretched(node.input(1).widened(), x.shape(), "skip");
  const Value sum = plus_optional_row(node, 3, x.widened() + skip);
  const Value inverse = inverse_rms(sum, {x.checked_axis(-1)}, node.real("epsilon", 1e-12F));
  const Value y = sum * inverse * row_vector(node, 2, sum);
  const Value mean = inverse.scalar(0).expand(inverse.shape());
  return {y.cast(x.dtype()), mean.cast(DType::F32), inverse.cast(DType::F32), sum.cast(x.dtype())};
}

const Converter simplified_norm_table[] = {
    {"SimplifiedLayerNormalization", 1, simplified_layer_norm},
    {"com.microsoft.SkipSimplifiedLayerNormalization", 1, skip_simplified_layer_norm},
};

}  // namespace

std::span<const Converter> simplified_norm_converters() { return simplified_norm_table; }

}  // namespace supple::onnx
