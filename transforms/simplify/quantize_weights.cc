// Rounds the constant weights of large GEMMs and convolutions to 8 or 4 bits, and their activations
// to 8 bits, so that they can run on integers. It is the only pass that changes results on purpose.
//
//   y = matmul(x, w)    =>    a, s = quantize_rows(x)
//                             v = dequantize(codes, scales, zero_point)    // constants, [N, K]
//                             y = matmul(dequantize(a, s, 0), transpose(v))
//
// With int8, each output channel has a scale, and so has each row of x. With int4, each block of 32
// along K has one, on both sides; it falls back on blocks of 16, and then on int8, which is also
// what convolutions get. Their activations have a scale for each image. No scale spans the batch,
// so a sample's result does not depend on the others.
//
// A table with the same rows as some quantized weights, as with tied embeddings, is read from their
// codes, so that no float copy stays in the executable.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <list>
#include <numeric>

#include "ir/expr_rewrite.h"
#include "ir/ops.h"
#include "ir/ops/library.h"
#include "ir/ops/memory.h"
#include "ir/ops/quantization.h"
#include "ir/ops/staged.h"
#include "ir/rewriter.h"
#include "transforms/dataflow.h"
#include "transforms/passes.h"
#include "transforms/simplify/weight_codes.h"

namespace supple {
namespace {

// Below these, quantizing the activations costs about as much as the integer product saves.
constexpr int64_t least_quantized_weights = 4096;
constexpr int64_t least_quantized_depth = 32;
constexpr int64_t least_quantized_channels = 16;

constexpr int64_t usual_int4_block = 32;
constexpr int64_t small_int4_block = 16;

struct QuantizedWeights {
  WeightRows rows;
  /// How many weights share a scale, with int4. It is 0 for int8.
  int64_t block;
  WeightCodes rounded;

  ops::Dequantize decoder() const { return {.block = std::max<int64_t>(block, 1)}; }
};

Var with_last_axes_swapped(BlockBuilder& b, const Var& matrices) {
  std::vector<int64_t> order(matrices.tensor().rank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order.end()[-1], order.end()[-2]);
  return b.emit(ops::Transpose{order}, matrices);
}

Var int8_zero(BlockBuilder& b) { return b.constant(Tensor::scalar<int8_t>(0)); }

Var quantized_matmul(BlockBuilder& b, const Var& x, const QuantizedWeights& weights) {
  const auto& [codes, scales, zero_point] = weights.rounded;
  std::vector<int64_t> shape = weights.rows.weights.shape();
  if (weights.rows.is_transposed) std::swap(shape.end()[-1], shape.end()[-2]);
  const Var all_codes = b.constant(codes.reshaped(shape));
  shape.back() = scales.shape().back();
  const Var all_scales = b.constant(scales.reshaped(shape));
  const Var rows = b.emit(weights.decoder(), all_codes, all_scales, b.constant(zero_point));
  const Vars quantized = b.emit_all(ops::QuantizeRows{weights.block}, {x});
  const Var left = b.emit(weights.decoder(), quantized[0], quantized[1], int8_zero(b));
  return b.emit(ops::MatMul{}, left, with_last_axes_swapped(b, rows));
}

/// As `quantize_rows` and `dequantize` do to a row. It needs no reshape, so any layout suits it.
Var quantized_images(BlockBuilder& b, const Var& x) {
  std::vector<int64_t> axes(x.tensor().rank() - 1);
  std::iota(axes.begin(), axes.end(), 1);
  // The channels go first, since they are innermost between convolutions.
  const Var pixels = b.emit(ops::ReduceMax{{{{1}, true}}}, b.emit(ops::Abs{}, x));
  // The maximum of an empty image is negative.
  const Var reach = b.emit(ops::Relu{}, b.emit(ops::ReduceMax{{{axes, true}}}, pixels));
  const Var scale = b.emit(ops::Divide{}, reach, b.constant(Tensor::scalar<float>(INT8_MAX)));
  const Var levels = b.emit(ops::Round{}, b.emit(ops::Divide{}, x, scale));
  const Var codes = b.emit(ops::Cast{DType::I8}, levels);
  return b.emit(ops::Dequantize{}, codes, scale, int8_zero(b));
}

Var quantized_conv(BlockBuilder& b, const Call& call, const QuantizedWeights& weights) {
  const auto& [codes, scales, zero_point] = weights.rounded;
  std::vector<int64_t> shape = *static_shape(call.args[1].tensor().shape);
  const Var all_codes = b.constant(codes.reshaped(shape));
  std::fill(shape.begin() + 1, shape.end(), 1);
  const Var all_scales = b.constant(scales.reshaped(shape));
  const Var filters = b.emit(weights.decoder(), all_codes, all_scales, b.constant(zero_point));
  return b.emit(call.op, quantized_images(b, call.args[0]), filters);
}

Var quantized_lookup(BlockBuilder& b, const Call& call, const QuantizedWeights& weights) {
  const auto& [codes, scales, zero_point] = weights.rounded;
  const Var some_codes = b.emit(call.op, b.constant(codes), call.args[1]);
  const Var some_scales = b.emit(call.op, b.constant(scales), call.args[1]);
  const Var rows = b.emit(weights.decoder(), some_codes, some_scales, b.constant(zero_point));
  return b.emit(ops::Cast{call.args[0].tensor().dtype}, rows);
}

class WeightQuantizer {
 public:
  WeightQuantizer(const Block& body, const QuantizeOptions& options, const Remarks& remarks)
      : flow_(body), options_(options), remarks_(remarks.with_outcome("is not quantized")) {
    const Binding* first_product = nullptr;
    for_each_binding(body, [&](const Binding& binding) {
      if (binding.op.is<ops::MatMul>()) {
        consider_matmul(binding);
      } else if (binding.op.is<ops::Conv>()) {
        consider_conv(binding);
      } else if (binding.op.is<ops::CallLibrary>()) {
        remarks_.declined(binding, "it is offloaded to a library");
      } else {
        return;
      }
      if (first_product == nullptr) first_product = &binding;
    });
    if (first_product == nullptr) {
      refuse_lowered_products(body);
    } else if (chosen_.empty()) {
      remarks_.warn(*first_product, "nor is any other node; --explain says why");
    }
    for_each_binding(body, [&](const Binding& binding) { consider_lookup(binding); });
  }

  Replacement operator()(Rewriter& rewriter, const Call& call) const {
    const auto found = chosen_.find(&call.original);
    if (found == chosen_.end()) return unchanged;
    BlockBuilder& b = rewriter.builder();
    const QuantizedWeights& weights = *found->second;
    if (call.op.is<ops::Gather>()) return Vars{quantized_lookup(b, call, weights)};
    if (call.op.is<ops::Conv>()) return Vars{quantized_conv(b, call, weights)};
    if (weights.rows.is_transposed) return Vars{quantized_matmul(b, call.args[0], weights)};
    const Var columns = with_last_axes_swapped(b, call.args[1]);
    return Vars{with_last_axes_swapped(b, quantized_matmul(b, columns, weights))};
  }

 private:
  bool is_dequantized(const Var& value) const {
    const Binding* maker = flow_.producer(value);
    if (maker == nullptr) return false;
    const Op& op = maker->op;
    const bool only_moves = op.is<ops::Transpose>() || op.is<ops::Reshape>() ||
                            op.is<ops::Slice>() || op.is<ops::Take>() || op.is<ops::Cast>();
    return only_moves ? is_dequantized(maker->args[0]) : op.is<ops::Dequantize>();
  }

  /// The argument `which`, if it is a constant of f32.
  std::optional<Tensor> weights_of(const Binding& product, size_t which) const {
    const DType dtype = product.args[which].tensor().dtype;
    const Tensor* weights = flow_.constant(product.args[which]);
    if (!is_float(dtype) || is_dequantized(product.args[0]) || is_dequantized(product.args[1]))
      return remarks_.declined(product, "the model has quantized it already");
    if (weights == nullptr) return remarks_.declined(product, "it has no constant weights");
    if (dtype != DType::F32) return remarks_.declined(product, fmt::format("it is {}", dtype));
    if (weights->size() < least_quantized_weights) {
      return remarks_.declined(
          product, fmt::format("it has fewer than {} weights", least_quantized_weights));
    }
    return *weights;
  }

  void consider_matmul(const Binding& product) {
    const bool are_second = flow_.constant(product.args[1]) != nullptr;
    const std::optional<Tensor> weights = weights_of(product, are_second ? 1 : 0);
    if (!weights) return;
    const WeightRows rows{*weights, are_second};
    int64_t block = 0;
    for (const int64_t size : {small_int4_block, usual_int4_block}) {
      if (options_.format == WeightFormat::Int4 && rows.depth() % size == 0) block = size;
    }
    if (choose(product, rows, weights->shape().end()[are_second ? -1 : -2], block) && block == 0)
      explain_int8(product, fmt::format("K is no multiple of {}", small_int4_block));
  }

  void consider_conv(const Binding& conv) {
    const std::optional<Tensor> weights = weights_of(conv, 1);
    if (!weights) return;
    const int64_t outputs = weights->shape()[0];
    if (weights->shape()[1] < least_quantized_channels) {
      remarks_.declined(conv, fmt::format("each output reads fewer than {} input channels",
                                          least_quantized_channels));
    } else if (options_.pads) {
      remarks_.declined(conv, "with --pad, an image's scale might depend on its padding");
    } else if (choose(conv, {weights->reshaped({outputs, weights->size() / outputs})},
                      outputs / conv.op.as<ops::Conv>()->groups, 0)) {
      explain_int8(conv, "it is a convolution");
    }
  }

  void explain_int8(const Binding& product, const std::string& reason) const {
    if (options_.format == WeightFormat::Int4)
      remarks_.with_outcome("gets int8 in place of int4").declined(product, reason);
  }

  /// `outputs` is how many rows of the weights meet each row of the activations.
  bool choose(const Binding& product, const WeightRows& rows, int64_t outputs, int64_t block) {
    if (rows.depth() < least_quantized_depth || outputs < least_quantized_channels) {
      remarks_.declined(product, fmt::format("K is below {}, or N is below {}",
                                             least_quantized_depth, least_quantized_channels));
      return false;
    }
    auto known = std::ranges::find_if(known_, [&](const QuantizedWeights& each) {
      return each.block == block && each.rows.is_transposed == rows.is_transposed &&
             each.rows.weights.identical(rows.weights);
    });
    if (known == known_.end()) {
      const auto is_finite = [](float weight) { return std::isfinite(weight); };
      if (!std::ranges::all_of(rows.weights.values<float>(), is_finite)) {
        remarks_.declined(product, "a weight is NaN or infinite");
        return false;
      }
      known = known_.insert(
          known_.end(),
          {rows, block, block > 0 ? round_to_int4(rows, block) : round_to_int8(rows)});
    }
    chosen_[&product] = &*known;
    return true;
  }

  void consider_lookup(const Binding& binding) {
    const auto* gather = binding.op.as<ops::Gather>();
    const Tensor* table = gather != nullptr ? flow_.constant(binding.args[0]) : nullptr;
    if (table == nullptr || binding.args[0].tensor().checked_axis(gather->axis) != 0) return;
    const auto [tied, is_new] = tied_.emplace(table, nullptr);
    if (is_new) {
      const auto found = std::ranges::find_if(
          known_, [&](const QuantizedWeights& each) { return has_rows(*table, each.rows); });
      if (found != known_.end()) tied->second = &*found;
    }
    if (tied->second != nullptr) chosen_[&binding] = tied->second;
  }

  /// Text that is past `expand-definitions` would otherwise stay float, and nobody would know.
  void refuse_lowered_products(const Block& body) const {
    const auto is_weights = [&](const Var& value) {
      const Tensor* constant = flow_.constant(value);
      return constant != nullptr && constant->size() >= least_quantized_weights;
    };
    const auto is_reduction = [](const Expr& node) { return node.kind() == Expr::Kind::Reduce; };
    for_each_binding(body, [&](const Binding& binding) {
      const auto* compute = binding.op.as<ops::Compute>();
      const bool may_sum = compute != nullptr
                               ? std::ranges::any_of(post_order(compute->values), is_reduction)
                               : binding.op.is<ops::Staged>() || binding.op.is<ops::CallKernel>();
      if (!may_sum || std::ranges::none_of(binding.args, is_weights)) return;
      fail(
          "the function is lowered too far for quantizing: it has no matmul or conv\n"
          "note: give --quantize to the command that lowers it");
    });
  }

  Dataflow flow_;
  QuantizeOptions options_;
  Remarks remarks_;
  /// Each is rounded once, however many products or variants share it.
  std::list<QuantizedWeights> known_;
  std::unordered_map<const Tensor*, const QuantizedWeights*> tied_;
  std::unordered_map<const Binding*, const QuantizedWeights*> chosen_;
};

}  // namespace

WeightFormat weight_format_named(const std::string& name) {
  if (name != "int8" && name != "int4") fail("can't quantize to \"{}\"; use int8 or int4", name);
  return name == "int8" ? WeightFormat::Int8 : WeightFormat::Int4;
}

Function quantize_weights(const Function& function, const QuantizeOptions& options,
                          const Remarks& remarks) {
  // Merged siblings leave a concat of their weights.
  const Function folded = fold_constants(function);
  const WeightQuantizer quantizer(*folded.body, options, remarks);
  const Function quantized = eliminate_dead_code(rewrite(folded, std::cref(quantizer)));
  return eliminate_common_subexpressions(share_constants(quantized));
}

}  // namespace supple
