// The convolutions and GEMMs into which ONNX Runtime's optimizer fuses their neighbours. Each is
// taken apart again, and left to Supple's own fusion.

#include <algorithm>

#include "frontends/onnx/converters.h"

namespace supple::onnx {
namespace {

Value conv_activation(Node& node, const Value& x) {
  const std::string name = node.choice(
      "activation", {"", "Clip", "HardSigmoid", "LeakyRelu", "Relu", "Sigmoid", "Tanh"});
  const auto params =
      node.attribute<std::vector<double>>("activation_params").value_or(std::vector<double>{});
  const size_t wanted = name == "Clip" || name == "HardSigmoid" ? 2 : name == "LeakyRelu" ? 1 : 0;
  if (params.size() != wanted) {
    fail("activation_params has {} values, but \"{}\" takes {}", params.size(), name, wanted);
  }
  if (name == "Clip") return clamp(x, params[0], params[1]);
  if (name == "HardSigmoid") return frontends::hard_sigmoid(x, params[0], params[1]);
  if (name == "LeakyRelu") return frontends::leaky_relu(x, x.scalar(params[0]));
  return name.empty() ? x : node.convert_as(name, 13, {x})[0];
}

Value conv_with_epilogue(Node& node) {
  const Value x = node.input(0);
  Value y = node.convert_as("Conv", 11, {x, node.input(1), node.optional_input(2)})[0].widened();
  if (const auto residual = node.optional_input(3)) {
    residual->expect_shape("Z", y.shape());
    y = y + residual->widened();
  }
  return conv_activation(node, y).cast(x.dtype());
}

Values gemm_with_epilogue(Node& node) {
  const Value y =
      node.convert_as("Gemm", 13, {node.input(0), node.input(1), node.optional_input(2)})[0];
  const std::string activation =
      node.choice("activation", {"", "Celu", "Elu", "HardSigmoid", "LeakyRelu",
                                 "ParametricSoftplus", "Relu", "ScaledTanh", "Selu", "Sigmoid",
                                 "Softplus", "Softsign", "Tanh", "ThresholdedRelu"});
  if (activation.empty()) return {y};
  return node.convert_as(activation, 13, {y}, "activation_");
}

/// `transBatch` moves the first axis behind the batch axes, and then `trans` swaps the last two.
/// Neither changes a vector.
Value transposed_factor(Node& node, size_t position, const std::string& letter) {
  const Value x = node.input(position);
  const bool moves_first = node.flag("transBatch" + letter);
  const bool swaps_last = node.flag("trans" + letter);
  if (x.rank() < 2 || !(moves_first || swaps_last)) return x;
  Integers order = axes_between(0, x.rank());
  if (moves_first) std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
  if (swaps_last) std::iter_swap(order.end() - 2, order.end() - 1);
  return x.transpose(order);
}

Value transposing_matmul(Node& node) {
  const Value product = matmul(transposed_factor(node, 0, "A"), transposed_factor(node, 1, "B"));
  const double alpha = node.real("alpha", 1);
  if (!is_float(product.dtype())) fail("the factors must be floats, not {}", product.dtype());
  return (product.widened() * alpha).cast(product.dtype());
}

const Converter fused_product_table[] = {
    {"com.microsoft.FusedConv", 1, conv_with_epilogue, "The window must fit in the padded input."},
    {"com.microsoft.FusedGemm", 1, gemm_with_epilogue},
    {"com.microsoft.FusedMatMul", 1, transposing_matmul},
    {"com.microsoft.TransposeMatMul", 1, transposing_matmul},
};

}  // namespace

std::span<const Converter> fused_product_converters() { return fused_product_table; }

}  // namespace supple::onnx
