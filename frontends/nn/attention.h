#pragma once

#include <optional>
#include <vector>

#include "frontends/nn/basic.h"

namespace supple::nn {

struct DotProductOptions {
  /// It broadcasts to (batch, heads, queries, keys). A float mask is added to the scores. In a bool
  /// mask true *keeps* a key, as in PyTorch's function and unlike in its layers.
  std::optional<Value> attn_mask = {};
  /// Hides from query i the keys after `past + i`.
  bool is_causal = false;
  /// By default `1 / sqrt(width)`.
  std::optional<double> scale = {};
  /// How many of the keys come from a cache.
  Dim past = 0;
};

/// `softmax(query * key^T * scale + mask) * value`, for tensors of (batch, heads, time, width). The
/// key and the value may have fewer heads, each of which then serves a group of the query's. A
/// query that sees no key gives zeros.
Value scaled_dot_product_attention(const Value& query, const Value& key, const Value& value,
                                   const DotProductOptions& options = {});

struct MultiheadAttentionOptions {
  bool bias = true;
  bool batch_first = false;
  /// The features of the keys and of the values, where those differ from the queries'.
  std::optional<int64_t> kdim = {};
  std::optional<int64_t> vdim = {};
};

/// In a bool mask, true hides a key. A float mask is added to the scores.
struct AttentionMasks {
  std::optional<Var> key_padding_mask = {};  ///< (batch, keys)
  std::optional<Var> attn_mask = {};         ///< (queries, keys) or (batch * heads, queries, keys)
  /// Hides from query i the keys after i.
  bool is_causal = false;
};

/// For sequences of (time, batch, features), or with `batch_first` (batch, time, features). It
/// gives the attention's output alone, as with PyTorch's `need_weights=False`.
class MultiheadAttention : public Module {
 public:
  MultiheadAttention(int64_t embed_dim, int64_t num_heads,
                     const MultiheadAttentionOptions& options = {});
  using Module::forward;
  using Module::operator();
  /// A sequence that attends to itself.
  Value forward(Value x) const override;
  Value forward(Value query, Value key, Value value) const override;
  Value operator()(const Value& query, const Value& key, const Value& value,
                   const AttentionMasks& masks) const;
  Var attend(Tracer& tracer, const Var& query, const Var& key, const Var& value,
             const AttentionMasks& masks = {}) const;

 private:
  /// The query, the key or the value, as (batch, heads, time, width).
  Value project(int64_t which, const Value& x) const;

  int64_t width_;
  int64_t heads_;
  bool batch_first_;
  /// "in_proj_weight", or with `kdim` or `vdim` one for each of the three.
  std::vector<Parameter> weights_;
  std::optional<Parameter> bias_;
  Linear out_;
};

struct RotaryEmbeddingOptions {
  /// Pair i turns by `position * base^(-2i / dim)`. Hugging Face calls this `rope_theta`.
  double base = 10000;
  /// Whether neighbours form the pairs, as in GPT-J. Otherwise the two halves do, as in Llama.
  bool interleaved = false;
};

/// A rotary position embedding, for tensors of (batch, heads, time, width). It turns the first
/// `dim` elements of each head in pairs, and keeps the rest.
class RotaryEmbedding : public Module {
 public:
  explicit RotaryEmbedding(int64_t dim, const RotaryEmbeddingOptions& options = {});
  using Module::forward;
  /// At the positions 0, 1 and so on.
  Value forward(Value x) const override;
  /// `positions` is (time) or (batch, time).
  Value forward(Value x, Value positions) const override;

 private:
  Tensor frequencies_;
  bool interleaved_;
};

/// The keys and the values of the tokens so far, each as (batch, kv_heads, time, head_dim).
struct KvCache {
  Value keys;
  Value values;
};

struct GroupedQueryAttentionOptions {
  /// By default as many as the query has.
  std::optional<int64_t> num_kv_heads = {};
  /// By default `embed_dim / num_heads`.
  std::optional<int64_t> head_dim = {};
  bool bias = false;
  /// Applies to the queries and the keys.
  std::optional<RotaryEmbedding> rotary = {};
};

/// For a batch whose rows are padded.
struct PaddedRows {
  /// (batch, past + time). As a bool, true hides a key. As a float, it is added to the scores.
  std::optional<Value> key_padding_mask = {};
  /// (time) or (batch, time), for the rotary embedding. By default they count on from the cache.
  std::optional<Value> positions = {};
};

/// The causal self-attention of a decoder such as Llama, for (batch, time, embed_dim). Its layers
/// have Hugging Face's names: "q_proj", "k_proj", "v_proj" and "o_proj".
class GroupedQueryAttention : public Module {
 public:
  GroupedQueryAttention(int64_t embed_dim, int64_t num_heads,
                        const GroupedQueryAttentionOptions& options = {});
  using Module::forward;
  using Module::operator();
  Value forward(Value x) const override;
  /// Also takes x with the past keys and values, and then gives the output with the present ones.
  Values forward(Values inputs) const override;
  /// Attends to the cache and to `x`, whose keys and values it appends to the cache.
  Value operator()(const Value& x, KvCache& cache, const PaddedRows& rows = {}) const;

  /// The type of the keys and of the values in a cache.
  TensorType cache_type(const Dim& batch, const Dim& past) const;
  KvCache empty_cache(BlockBuilder& builder, const Dim& batch) const;

 private:
  int64_t heads_;
  int64_t kv_heads_;
  int64_t head_width_;
  std::optional<RotaryEmbedding> rotary_;
  Linear query_;
  Linear key_;
  Linear value_;
  Linear out_;
};

}  // namespace supple::nn
