#include "frontends/nn/attention.h"

#include <cmath>

#include "frontends/formulas/attention.h"
#include "frontends/formulas/tabulation.h"
#include "frontends/nn/building.h"

namespace supple::nn {
namespace {

/// Each mask broadcasts to the scores, and as a bool says which keys to keep. With `causal_past`,
/// a query also sees no key after its own, and the first query's comes after that many.
Value attention_under(const Value& query, const Value& key, const Value& value, const Values& masks,
                      const std::optional<Dim>& causal_past, std::optional<double> scale = {}) {
  const DType dtype = query.dtype();
  for (const Value& each : {query, key, value}) {
    if (each.rank() != 4 || !is_float(dtype) || each.dtype() != dtype) {
      fail("attention takes floats of one type as (batch, heads, time, width), not {}, {} and {}",
           query.type(), key.type(), value.type());
    }
  }
  const Dim heads = query.dim(1);
  key.expect_shape("by head, the key", {query.dim(0), key.dim(1), key.dim(2), query.dim(3)});
  value.expect_shape("by head, the value", frontends::with_axis(key.shape(), 3, value.dim(3)));

  Value scores = attention_scores(dtype, scale == 0 ? query.widened() * 0 : query.widened(),
                                  repeat_heads(key.widened(), heads), scale.value_or(0));
  for (const Value& mask : masks) {
    if (is_integer(mask.dtype())) fail("a mask must be bool or float, not {}", mask.type());
    scores = frontends::Masking{stretched(mask, scores.shape(), "the mask")}.applied_to(scores);
  }
  if (causal_past)
    scores = frontends::Masking{.past = *causal_past, .right_reach = 0}.applied_to(scores);
  const Value weights = attention_weights(scores, scores.dtype());
  return matmul_in(dtype, weights, repeat_heads(value.widened(), heads)).cast(dtype);
}

/// A layer's mask says which keys to hide.
Value keeping(const Value& hiding) { return hiding.dtype() == DType::Bool ? !hiding : hiding; }

Value padding_mask(const Value& given, const Value& keys) {
  given.expect_shape("key_padding_mask", {keys.dim(0), keys.dim(2)});
  return keeping(given).reshape({keys.dim(0), 1, 1, keys.dim(2)});
}

Values masks_of(const AttentionMasks& given, const Value& queries, const Value& keys) {
  BlockBuilder& builder = queries.builder();
  const auto placed = [&](const Var& mask) { return frontends::ValueLike(mask).in(builder); };
  Values masks;
  if (given.key_padding_mask) masks.push_back(padding_mask(placed(*given.key_padding_mask), keys));
  if (given.attn_mask) {
    const Value mask = placed(*given.attn_mask);
    const Shape shape = frontends::with_axis(queries.shape(), 3, keys.dim(2));
    const bool is_shared = mask.rank() == 2;
    mask.expect_shape("attn_mask", is_shared ? Shape{shape[2], shape[3]}
                                             : Shape{shape[0] * shape[1], shape[2], shape[3]});
    masks.push_back(keeping(is_shared ? mask : mask.reshape(shape)));
  }
  return masks;
}

int64_t head_width_of(int64_t width, int64_t heads) {
  if (heads < 1 || width < 1 || width % heads != 0)
    fail("a width of {} doesn't divide into {} heads", width, heads);
  return width / heads;
}

}  // namespace

Value scaled_dot_product_attention(const Value& query, const Value& key, const Value& value,
                                   const DotProductOptions& options) {
  Values masks;
  if (options.attn_mask) masks.push_back(*options.attn_mask);
  const Dim past = query.builder().resolve(options.past);
  return attention_under(query, key, value, masks,
                         options.is_causal ? std::optional(past) : std::nullopt, options.scale);
}

MultiheadAttention::MultiheadAttention(int64_t embed_dim, int64_t num_heads,
                                       const MultiheadAttentionOptions& options)
    : width_(head_width_of(embed_dim, num_heads) * num_heads),
      heads_(num_heads),
      batch_first_(options.batch_first),
      out_(embed_dim, embed_dim, {.bias = options.bias}) {
  const auto add_weight = [&](const char* name, int64_t rows, int64_t features) {
    weights_.push_back(add_parameter(name, initial({rows, features}, features)));
  };
  if (options.kdim.value_or(width_) == width_ && options.vdim.value_or(width_) == width_) {
    add_weight("in_proj_weight", 3 * width_, width_);
  } else {
    add_weight("q_proj_weight", width_, width_);
    add_weight("k_proj_weight", width_, options.kdim.value_or(width_));
    add_weight("v_proj_weight", width_, options.vdim.value_or(width_));
  }
  if (options.bias) bias_ = add_parameter("in_proj_bias", filled({3 * width_}, 0));
  add_module("out_proj", out_);
}

Value MultiheadAttention::forward(Value x) const { return forward(x, x, x); }

Value MultiheadAttention::forward(Value query, Value key, Value value) const {
  return (*this)(query, key, value, AttentionMasks());
}

Value MultiheadAttention::project(int64_t which, const Value& x) const {
  if (x.rank() != 3) fail("a sequence must have 3 axes, but is {}", x.type());
  const auto part_of = [&](const Parameter& packed) {
    return packed.in(x.builder()).slice(0, which * width_, width_);
  };
  Value y =
      weights_.size() == 1 ? linear(x, part_of(weights_[0]), {}) : linear(x, weights_[which], {});
  if (bias_) y += part_of(*bias_);
  y = y.reshape({x.dim(0), x.dim(1), heads_, width_ / heads_});
  return batch_first_ ? y.transpose({0, 2, 1, 3}) : y.transpose({1, 2, 0, 3});
}

Value MultiheadAttention::operator()(const Value& query, const Value& key, const Value& value,
                                     const AttentionMasks& masks) const {
  return as_call(query.builder(), [&]() -> Values {
    const Value queries = project(0, query);
    const Value keys = project(1, key);
    const Value values = project(2, value);
    query.builder().check(eq(queries.dim(0), keys.dim(0)),
                          "the query has a batch of {}, but the key of {}",
                          {queries.dim(0), keys.dim(0)});
    Value mixed = attention_under(queries, keys, values, masks_of(masks, queries, keys),
                                  masks.is_causal ? std::optional<Dim>(0) : std::nullopt);
    mixed = batch_first_ ? mixed.transpose({0, 2, 1, 3}) : mixed.transpose({2, 0, 1, 3});
    return {out_(mixed.flatten(2))};
  })[0];
}

Var MultiheadAttention::attend(Tracer& tracer, const Var& query, const Var& key, const Var& value,
                               const AttentionMasks& masks) const {
  return (*this)({tracer, query}, {tracer, key}, {tracer, value}, masks);
}

RotaryEmbedding::RotaryEmbedding(int64_t dim, const RotaryEmbeddingOptions& options)
    : interleaved_(options.interleaved) {
  if (dim < 2 || dim % 2 != 0) fail("RotaryEmbedding: {} elements can't turn in pairs", dim);
  if (!std::isfinite(options.base) || options.base <= 0)
    fail("RotaryEmbedding: the base is {}", options.base);
  frequencies_ = Tensor::uninitialized(DType::F32, {dim / 2});
  for (int64_t pair = 0; pair < dim / 2; ++pair) {
    // Each step rounds to f32, as it did when the models were trained.
    const float exponent = static_cast<float>(2 * pair) / static_cast<float>(dim);
    frequencies_.values<float>()[pair] = 1 / static_cast<float>(std::pow(options.base, exponent));
  }
}

Value RotaryEmbedding::forward(Value x) const {
  return forward(x, frontends::arange(x.builder(), with_rank(x, 4, "the input").dim(2)));
}

Value RotaryEmbedding::forward(Value x, Value positions) const {
  const Value wide = with_rank(x, 4, "the input").widened();
  const Shape shape{x.dim(0), x.dim(2), frequencies_.size()};
  positions.expect_shape("the tensor of positions",
                         positions.rank() == 1 ? Shape{shape[1]} : Shape{shape[0], shape[1]});
  const Value angles = positions.cast(DType::F32).unsqueeze(-1) * frequencies_;
  const auto for_each_row = [&](const Value& factors) {
    return factors.cast(wide.dtype()).expand(shape);
  };
  const Value cosines = for_each_row(cos(angles));
  const frontends::Rotation rotation(cosines, for_each_row(sin(angles)), interleaved_);
  return rotation.of(wide).cast(x.dtype());
}

GroupedQueryAttention::GroupedQueryAttention(int64_t embed_dim, int64_t num_heads,
                                             const GroupedQueryAttentionOptions& options)
    : heads_(positive("num_heads", num_heads)),
      kv_heads_(positive("num_kv_heads", options.num_kv_heads.value_or(num_heads))),
      head_width_(options.head_dim ? positive("head_dim", *options.head_dim)
                                   : head_width_of(embed_dim, num_heads)),
      rotary_(options.rotary),
      query_(positive("embed_dim", embed_dim), heads_ * head_width_, {.bias = options.bias}),
      key_(embed_dim, kv_heads_ * head_width_, {.bias = options.bias}),
      value_(embed_dim, kv_heads_ * head_width_, {.bias = options.bias}),
      out_(heads_ * head_width_, embed_dim, {.bias = options.bias}) {
  if (heads_ % kv_heads_ != 0) fail("{} heads can't share {} heads evenly", heads_, kv_heads_);
  add_module("q_proj", query_);
  add_module("k_proj", key_);
  add_module("v_proj", value_);
  add_module("o_proj", out_);
}

Value GroupedQueryAttention::forward(Value x) const {
  KvCache cache = empty_cache(x.builder(), x.dim(0));
  return (*this)(x, cache);
}

Values GroupedQueryAttention::forward(Values inputs) const {
  if (inputs.size() == 1) return {forward(inputs[0])};
  if (inputs.size() != 3) fail("the layer takes 1 or 3 inputs, not {}", inputs.size());
  KvCache cache{inputs[1], inputs[2]};
  const Value y = (*this)(inputs[0], cache);
  return {y, cache.keys, cache.values};
}

Value GroupedQueryAttention::operator()(const Value& x, KvCache& cache,
                                        const PaddedRows& rows) const {
  return as_call(x.builder(), [&]() -> Values {
    if (x.rank() != 3) fail("the layer takes (batch, time, features), not {}", x.type());
    const Dim past = with_rank(cache.keys, 4, "the cache of keys").dim(2);
    cache.keys.expect_shape("the cache of keys", cache_type(x.dim(0), past).shape);
    cache.values.expect_shape("the cache of values", cache.keys.shape());
    Value queries = split_heads(query_(x), heads_);
    Value keys = split_heads(key_(x), kv_heads_);
    Value values = split_heads(value_(x), kv_heads_);
    if (rotary_) {
      const Value positions =
          rows.positions ? *rows.positions : frontends::arange(x.builder(), past, past + x.dim(1));
      queries = (*rotary_)(queries, positions);
      keys = (*rotary_)(keys, positions);
    }
    if (past != 0) {
      keys = frontends::concat({cache.keys, keys}, 2);
      values = frontends::concat({cache.values, values}, 2);
    }
    Values masks;
    if (rows.key_padding_mask) masks.push_back(padding_mask(*rows.key_padding_mask, keys));
    const Value y = out_(merge_heads(attention_under(queries, keys, values, masks, past)));
    cache = {keys, values};
    return {y};
  })[0];
}

TensorType GroupedQueryAttention::cache_type(const Dim& batch, const Dim& past) const {
  return f32({batch, kv_heads_, past, head_width_});
}

KvCache GroupedQueryAttention::empty_cache(BlockBuilder& builder, const Dim& batch) const {
  const Value nothing = frontends::zeros(builder, cache_type(batch, 0).shape);
  return {nothing, nothing};
}

}  // namespace supple::nn
