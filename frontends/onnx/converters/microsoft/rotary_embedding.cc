// ONNX Runtime's rotary position embedding, which came before that of ONNX.

#include "frontends/onnx/converters.h"
#include "frontends/onnx/converters/formulas/formulas.h"
#include "frontends/onnx/converters/formulas/heads.h"

namespace supple::onnx {
namespace {

using namespace formulas;

/// The position of each token, as (batch, time). A single number is that of the first token.
Value token_positions(const Value& ids, const Dim& batch, const Dim& time) {
  if (ids.rank() == 2) {
    ids.expect_shape("position_ids", {batch, time});
    return ids;
  }
  if (ids.rank() != 0) ids.expect_shape("position_ids", {1});
  const Value first = ids.reshape({}).cast(DType::I64);
  return (first + frontends::arange(ids.builder(), time)).expand({batch, time});
}

/// The input as (batch, heads, time, width). Without num_heads, a head is as wide as its rotation.
Value heads_to_rotate(Node& node, const Dim& rotated) {
  const Value x = node.input(0);
  const int64_t heads = node.integer("num_heads", 0);
  if (x.rank() != 3) return with_rank(x, 4, "an input without packed heads");
  if (heads != 0) return split_heads(x, heads);
  if (node.integer("rotary_embedding_dim", 0) != 0) fail("rotary_embedding_dim needs num_heads");
  node.builder().check(ge(rotated, 1), "cos_cache has no columns");
  node.builder().check(eq(x.dim(2) % rotated, 0), "a width of {} doesn't divide into heads of {}",
                       {x.dim(2), rotated});
  return x.reshape({x.dim(0), x.dim(1), x.dim(2) / rotated, rotated}).transpose({0, 2, 1, 3});
}

Value microsoft_rotary_embedding(Node& node) {
  if (node.flag("is_packed_batching")) fail("is_packed_batching is not supported");
  if (node.real("scale", 1) != 1) fail("a scale other than 1 is not supported");
  const Value input = node.input(0);
  const Value cos = with_rank(node.input(2), 2, "cos_cache");
  const Value sin = node.input(3);
  sin.expect_shape("sin_cache", cos.shape());
  const Value x = heads_to_rotate(node, cos.dim(1) * 2).widened();
  const int64_t part = node.integer("rotary_embedding_dim", 0);
  const Dim rotated = part == 0 ? x.dim(3) : part;
  node.builder().check(eq(cos.dim(1) * 2, rotated), "cos_cache has {} pairs for {} elements",
                       {cos.dim(1), rotated});

  const Value positions = token_positions(node.input(1), x.dim(0), x.dim(2));
  const Rotation rotation(rows_at(cos, positions).cast(x.dtype()),
                          rows_at(sin, positions).cast(x.dtype()), node.flag("interleaved"));
  const Value y = rotation.of(x);
  return (input.rank() == 3 ? merge_heads(y).reshape(input.shape()) : y).cast(input.dtype());
}

const Converter rotary_embedding_table[] = {
    {"com.microsoft.RotaryEmbedding", 1, microsoft_rotary_embedding,
     "No is_packed_batching, scale other than 1, or caches with more columns than there are "
     "pairs."},
};

}  // namespace

std::span<const Converter> rotary_embedding_converters() { return rotary_embedding_table; }

}  // namespace supple::onnx
