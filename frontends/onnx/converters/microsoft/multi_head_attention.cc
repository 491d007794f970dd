// MultiHeadAttention: self- or cross-attention on queries, keys and values that are projected
// already, in any of the layouts that ONNX Runtime's optimizer leaves them in.

#include "frontends/onnx/converters.h"
#include "frontends/onnx/converters/formulas/formulas.h"
#include "frontends/onnx/converters/formulas/heads.h"
#include "frontends/onnx/converters/microsoft/masks.h"
#include "ir/ops.h"

namespace supple::onnx {
namespace {

using namespace formulas;

/// The parts of a tensor of (batch, time, heads, parts, width).
Values unpacked_heads(const Value& packed, int64_t heads, int64_t count, const std::string& what) {
  with_rank(packed, 5, what)
      .expect_shape(what, {packed.dim(0), packed.dim(1), heads, count, packed.dim(4)});
  Values parts;
  for (int64_t i = 0; i < count; ++i) parts.push_back(packed.take(3, i).transpose({0, 2, 1, 3}));
  return parts;
}

/// The queries, keys and values, each as (batch, heads, time, width).
Values given_heads(Node& node) {
  const int64_t heads = head_count(node, "num_heads");
  const Value query = node.input(0).widened();
  if (!node.optional_input(1)) return unpacked_heads(query, heads, 3, "a query without a key");
  const Value queries = split_heads(query, heads);
  const Value key = node.input(1).widened();
  if (!node.optional_input(2)) {
    const Values parts = unpacked_heads(key, heads, 2, "a key without a value");
    return {queries, parts[0], parts[1]};
  }
  const Value value = node.input(2).widened();
  if (key.rank() == 4) return {queries, key, with_rank(value, 4, "the value of a key of rank 4")};
  return {queries, split_heads(key, heads), split_heads(value, heads)};
}

/// Adds each its part of the bias. Keys and values that come by head are from a cache, and have it.
Values with_projection_bias(Node& node, Values parts) {
  const std::optional<Value> bias = node.optional_input(3);
  if (!bias) return parts;
  const Dim heads = parts[0].dim(1);
  bias->expect_shape("bias", {heads * (parts[0].dim(3) + parts[1].dim(3) + parts[2].dim(3))});
  const std::optional<Value> key = node.optional_input(1);
  const size_t unbiased = key && key->rank() == 4 ? 1 : 3;
  Dim start = 0;
  for (Value& part : std::span(parts).first(unbiased)) {
    const Dim width = part.dim(3);
    part = part + bias->widened().slice(0, start, heads * width).reshape({heads, 1, width});
    start = start + heads * width;
  }
  return parts;
}

Values multi_head_attention(Node& node) {
  const DType dtype = node.input(0).dtype();
  const Values given = given_heads(node);
  const Shape shape = with_axis(given[0].shape(), 2, given[1].dim(2));
  given[1].expect_shape("by head, the key", shape);
  given[2].expect_shape("by head, the value", with_axis(shape, 3, given[2].dim(3)));
  const Values parts = with_projection_bias(node, given);
  const Value& queries = parts[0];
  Value keys = parts[1];
  Value values = parts[2];
  if (node.flag("unidirectional")) {
    node.builder().check(eq(queries.dim(2), keys.dim(2)) || eq(queries.dim(2), 1),
                         "unidirectional attention has {} queries, but {} new keys",
                         {queries.dim(2), keys.dim(2)});
  }
  if (node.optional_input(6) || node.optional_input(7)) {
    const Dim past = with_rank(node.input(6), 4, "past_key").dim(2);
    node.input(6).expect_shape("past_key", with_axis(keys.shape(), 2, past));
    node.input(7).expect_shape("past_value", with_axis(values.shape(), 2, past));
    // In the cache's own type, so that a state can grow in place.
    keys = frontends::concat({node.input(6), keys.cast(node.input(6).dtype())}, 2);
    values = frontends::concat({node.input(7), values.cast(node.input(7).dtype())}, 2);
  }

  const Value scores =
      masked_scores(node, attention_scores(dtype, queries, keys.widened(), node.real("scale", 0)),
                    node.optional_input(4), node.optional_input(5));
  const Value y = merge_heads(matmul_in(dtype, scores.apply(ops::Softmax{3}), values.widened()));
  return {y.cast(dtype), keys.cast(dtype), values.cast(dtype), scores.cast(dtype)};
}

const Converter multi_head_attention_table[] = {
    {"com.microsoft.MultiHeadAttention", 1, multi_head_attention,
     "No past_sequence_length, cache_indirection, or key_padding_mask of 3 * batch + 2 values."},
};

}  // namespace

std::span<const Converter> multi_head_attention_converters() { return multi_head_attention_table; }

}  // namespace supple::onnx
