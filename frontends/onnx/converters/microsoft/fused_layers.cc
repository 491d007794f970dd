// The com.microsoft operators that ONNX Runtime's optimizer leaves in BERT and its relatives.

#include "frontends/onnx/converters.h"
#include "frontends/onnx/converters/formulas/formulas.h"
#include "frontends/onnx/converters/formulas/norms.h"
#include "frontends/onnx/converters/microsoft/masks.h"
#include "ir/ops.h"

namespace supple::onnx {
namespace {

using namespace formulas;

template <Value (*Activation)(const Value&)>
Value biased(Node& node) {
  const Value x = node.input(0);
  return Activation(plus_optional_row(node, 1, x.widened())).cast(x.dtype());
}

Value quick_gelu(Node& node) {
  const Value x = node.input(0).widened();
  return (x * (x * node.real("alpha", 1.702F)).apply(ops::Sigmoid{})).cast(node.input(0).dtype());
}

struct Normalized {
  Value value;
  Value mean;
  Value inverse_deviation;
};

/// Gamma is the input at that position, and beta the next.
Normalized normalize_rows(Node& node, const Value& x, size_t gamma) {
  const Moments moments = moments_over(x, {x.checked_axis(-1)});
  const Value inverse = inverse_root(moments.variance, node.real("epsilon", 1e-12F));
  const Value scaled = moments.centred * inverse * row_vector(node, gamma, x);
  return {plus_optional_row(node, gamma + 1, scaled), moments.mean, inverse};
}

Values skip_layer_norm(Node& node) {
  const Value x = node.input(0);
  const Value skip = stretched(node.input(1).widened(), x.shape(), "skip");
  const Value sum = plus_optional_row(node, 4, x.widened() + skip);
  const Normalized y = normalize_rows(node, sum, 2);
  return {y.value.cast(x.dtype()), y.mean.cast(DType::F32), y.inverse_deviation.cast(DType::F32),
          sum.cast(x.dtype())};
}

Values embed_layer_norm(Node& node) {
  node.ignore("mask_index_type");
  const Value ids = with_rank(node.input(0), 2, "input_ids");
  const DType dtype = node.input(2).dtype();
  const auto embed = [&](size_t table, const Value& rows, const std::string& name) {
    return with_rank(node.input(table), 2, "an embedding")
        .apply(ops::Gather{0}, stretched(rows, ids.shape(), name))
        .widened();
  };
  const Value positions =
      node.optional_input(8).value_or(frontends::arange(node.builder(), ids.dim(1)));
  Value sum = embed(2, ids, "input_ids") + embed(3, positions, "position_ids");
  if (const auto segments = node.optional_input(1)) sum = sum + embed(4, *segments, "segment_ids");

  Value lengths = ids.scalar(0).expand({ids.dim(0)});
  if (const auto mask = node.optional_input(7)) {
    mask->expect_shape("mask", ids.shape());
    lengths = sum_over((*mask == mask->scalar(1)).cast(DType::I32), {1}).take(1, 0);
  }
  return {normalize_rows(node, sum, 5).value.cast(dtype), lengths, sum.cast(dtype)};
}

/// The queries, keys and values, each as (batch, heads, time, width).
Values project_heads(Node& node) {
  const Value weights = with_rank(node.input(1), 2, "weights").widened();
  const Value x = with_rank(node.input(0), 3, "the input").widened();
  const Value all = plus_optional_row(node, 2, matmul(x, weights));
  Shape widths(3, all.dim(2) / 3);
  if (const auto given = node.attribute<Integers>("qkv_hidden_sizes")) {
    if (given->size() != 3) fail("qkv_hidden_sizes has {} values, not 3", given->size());
    widths.assign(given->begin(), given->end());
  }
  node.builder().check(eq(widths[0] + widths[1] + widths[2], all.dim(2)),
                       "the weights' {} columns don't part into {}, {} and {}",
                       {all.dim(2), widths[0], widths[1], widths[2]});
  const int64_t heads = required(node.attribute<int64_t>("num_heads"), "num_heads");
  Values parts;
  Dim start = 0;
  for (const Dim& width : widths) {
    parts.push_back(split_heads(all.slice(2, start, width), heads));
    start = start + width;
  }
  return parts;
}

Values fused_attention(Node& node) {
  for (const char* name : {"do_rotary", "past_present_share_buffer"}) {
    if (node.flag(name)) fail("{} is not supported", name);
  }
  const DType dtype = node.input(0).dtype();
  const Values parts = project_heads(node);
  const Value& queries = parts[0];
  Value keys = parts[1];
  Value values = parts[2];
  Value present = frontends::concat({keys.unsqueeze(0), values.unsqueeze(0)}, 0).cast(dtype);
  if (const auto past = node.optional_input(4)) {
    past->expect_shape("past", {2, keys.dim(0), keys.dim(1), past->dim(-2), keys.dim(3)});
    // Stacked first, so that a state can grow in place.
    present = frontends::concat({*past, present}, 3);
    keys = present.take(0, 0).widened();
    values = present.take(0, 1).widened();
  }

  const Value scores =
      masked_scores(node, attention_scores(dtype, queries, keys, node.real("scale", 0)),
                    node.optional_input(3), node.optional_input(5));
  Values outputs{merge_heads(matmul_in(dtype, scores.apply(ops::Softmax{3}), values)).cast(dtype)};
  if (node.has_output(1)) outputs.push_back(present);
  return outputs;
}

const Converter table[] = {
    {"com.microsoft.Attention", 1, fused_attention,
     "No do_rotary, past_present_share_buffer, mask of rank 4, or mask_index of 3 * batch + 2 "
     "values."},
    {"com.microsoft.BiasGelu", 1, biased<frontends::gelu>},
    {"com.microsoft.EmbedLayerNormalization", 1, embed_layer_norm},
    {"com.microsoft.FastGelu", 1, biased<frontends::gelu_tanh>},
    {"com.microsoft.Gelu", 1, biased<frontends::gelu>},
    {"com.microsoft.QuickGelu", 1, quick_gelu},
    {"com.microsoft.SkipLayerNormalization", 1, skip_layer_norm},
};

}  // namespace

std::span<const Converter> microsoft_converters() { return table; }

}  // namespace supple::onnx
