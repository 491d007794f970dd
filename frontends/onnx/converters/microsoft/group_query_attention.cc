// GroupQueryAttention: one step of a decoder's attention, with its rotary embedding and KV cache.
//
//   q, k, v = the step's new tokens by head, with q and k normalized and rotated
//   present = past with k and v appended to each sequence     // kv_cache.h
//   y       = softmax(q * present_key + bias, over the keys in sight) * present_value
//
// The only copy of the cache is that from past to present, which a state spares. Attention reads
// the present in place.

#include <limits>

#include "frontends/onnx/converters.h"
#include "frontends/onnx/converters/formulas/formulas.h"
#include "frontends/onnx/converters/formulas/heads.h"
#include "frontends/onnx/converters/formulas/norms.h"
#include "frontends/onnx/converters/microsoft/kv_cache.h"
#include "ir/ops.h"

namespace supple::onnx {
namespace {

using namespace formulas;

/// The step's new tokens, each as (batch, heads, time, width).
struct StepHeads {
  Value queries;
  Value keys;
  Value values;
};

StepHeads step_heads(Node& node) {
  const int64_t heads = head_count(node, "num_heads");
  const int64_t kv_heads = head_count(node, "kv_num_heads");
  if (heads % kv_heads != 0) fail("{} heads can't share {} heads evenly", heads, kv_heads);
  const Value query = node.input(0).widened();
  if (!node.optional_input(1) && !node.optional_input(2)) {
    const Value all = split_heads(query, heads + 2 * kv_heads);
    return {all.slice(1, 0, heads), all.slice(1, heads, kv_heads),
            all.slice(1, heads + kv_heads, kv_heads)};
  }
  const Value queries = split_heads(query, heads);
  const Value key = with_rank(node.input(1), 3, "the key").widened();
  const Value value = node.input(2).widened();
  // A layer that shares another's cache adds no keys of its own.
  node.builder().check(eq(key.dim(1), query.dim(1)) || eq(key.dim(1), 0),
                       "there are {} new keys for {} queries", {key.dim(1), query.dim(1)});
  key.expect_shape("the key", {query.dim(0), key.dim(1), queries.dim(3) * kv_heads});
  value.expect_shape("the value", key.shape());
  return {queries, split_heads(key, kv_heads), split_heads(value, kv_heads)};
}

/// Reads total_sequence_length, seqlens_k and query_seqlens.
DecoderStep decoder_step(Node& node, const StepHeads& heads) {
  const Dim batch = heads.queries.dim(0);
  const Dim queries = heads.queries.dim(2);
  const Dim keys = heads.keys.dim(2);
  const Dim total =
      with_context("total_sequence_length", [&] { return only_integer(node.input(6)); });
  node.builder().check(ge(total, 0), "total_sequence_length is {}", {total});
  const Value last = with_context("seqlens_k", [&] { return node.input(5).reshape({batch}); });
  const Value lengths = last.cast(DType::I64) + 1;
  check_between(lengths, 1, lengths.scalar(total),
                "seqlens_k must be at least 0, and less than the total_sequence_length of {}",
                {total});

  // A sequence that is shorter than the step is a prompt with padding on its right.
  const auto before = [&](const Dim& count) {
    return (lengths - lengths.scalar(count)).apply(ops::Maximum{}, lengths.scalar(0));
  };
  const std::optional<Value> given = node.optional_input(16);
  if (!given) {
    const Value earlier = before(keys);
    return {total, lengths, before(queries), earlier, lengths.scalar(keys).expand({batch})};
  }
  given->expect_shape("query_seqlens", {batch});
  node.builder().check(eq(keys, queries), "query_seqlens needs a new key for each query");
  const Value counts = given->cast(DType::I64);
  check_between(counts, 0, lengths - before(queries),
                "query_seqlens must be at least 0, and at most {} and seqlens_k + 1", {queries});
  const Value earlier = lengths - counts;
  return {total, lengths, earlier, earlier, counts};
}

/// The position of each query in its sequence, as (batch, time).
Value query_positions(const DecoderStep& step, const Dim& queries) {
  return step.first_query.unsqueeze(1) + frontends::arange(step.lengths.builder(), queries);
}

/// The positions that select the angles, as (batch, time).
Value rotary_positions(Node& node, const DecoderStep& step, const Dim& queries) {
  const bool has_counts = node.optional_input(16).has_value();
  const std::optional<Value> ids = node.optional_input(9);
  if (!ids) {
    const Value positions = query_positions(step, queries);
    // With query_seqlens, the padding may lie past the last angle.
    return has_counts ? positions.apply(ops::Minimum{}, step.lengths.unsqueeze(1) - 1) : positions;
  }
  ids->expect_shape("position_ids", {step.lengths.dim(0), queries});
  if (has_counts) return *ids;
  // A first prompt counts on from the very first id.
  return tabulated(
      {ids->cast(DType::I64)}, ids->shape(), [&](Definition&, const Operands& in, const Index& at) {
        return guard(eq(step.total, queries), in[0]({0, 0}) + index_value(at[1]), in[0](at));
      });
}

/// Normalizes and rotates the queries and keys, as far as the node asks for that.
StepHeads prepared(Node& node, const DecoderStep& step, StepHeads heads) {
  const double epsilon = node.real("qk_norm_epsilon", 1e-6F);
  const double query_epsilon = node.real("q_norm_epsilon", epsilon);
  const double key_epsilon = node.real("k_norm_epsilon", epsilon);
  if (node.optional_input(14) || node.optional_input(15)) {
    const auto normalized = [&](const Value& x, size_t weight, double own_epsilon) {
      return x * inverse_rms(x, {3}, own_epsilon) * row_vector(node, weight, x);
    };
    heads.queries = normalized(heads.queries, 14, query_epsilon);
    heads.keys = normalized(heads.keys, 15, key_epsilon);
  }

  const bool interleaved = node.flag("rotary_interleaved");
  if (!node.flag("do_rotary")) {
    for (const size_t unused : {7, 8, 9}) node.optional_input(unused);
    return heads;
  }
  const Value cos = with_rank(node.input(7), 2, "cos_cache");
  const Value sin = node.input(8);
  sin.expect_shape("sin_cache", cos.shape());
  const Value positions = rotary_positions(node, step, heads.queries.dim(2));
  const DType dtype = heads.queries.dtype();
  const Rotation rotation(rows_at(cos, positions).cast(dtype), rows_at(sin, positions).cast(dtype),
                          interleaved);
  return {rotation.of(heads.queries), rotation.of(heads.keys), heads.values};
}

/// The padding of a prompt enters the cache, and gets a weight of 0, which would not cancel a NaN
/// or an infinity.
Value with_finite_padding(const Value& values, const DecoderStep& step) {
  return tabulated(
      {values, (step.lengths - step.earlier).cast(DType::I32)}, values.shape(),
      [&](Definition&, const Operands& in, const Index& at) {
        const Expr value = in[0](at);
        const Expr is_real = call(Fn::Less, {cast(DType::I32, index_value(at[2])), in[1]({at[0]})});
        const Expr is_finite = call(Fn::Less, {call(Fn::Abs, {value}), highest(value.dtype())});
        return where(call(Fn::Or, {is_real, is_finite}), value, literal(value.dtype(), 0));
      });
}

/// The attributes and inputs that make weights of scores.
struct Weighting {
  double scale;
  double cap;
  bool causal;
  /// How many keys a query sees at most, its own included.
  std::optional<int64_t> window;
  std::optional<Value> bias;
  std::optional<Value> sinks;
};

Weighting weighting_of(Node& node, const DecoderStep& step, const Value& queries) {
  Weighting weighting{node.real("scale", 0), node.real("softcap", 0), node.flag("causal", true)};
  if (const int64_t window = node.integer("local_window_size", -1); window != -1) {
    if (window < 0 || window > INT32_MAX) fail("local_window_size is {}", window);
    if (!weighting.causal) fail("local_window_size needs causal attention");
    weighting.window = window;
  }
  if (const auto bias = node.optional_input(10)) {
    const Dim columns = with_rank(*bias, 4, "attention_bias").dim(3);
    node.builder().check(ge(columns, step.total), "attention_bias covers {} keys, but there are {}",
                         {columns, step.total});
    weighting.bias = stretched(bias->cast(queries.dtype()), with_axis(queries.shape(), 3, columns),
                               "attention_bias");
  }
  // Not a flag, since files have -1 for "no".
  if (node.integer("smooth_softmax", 0) == 1)
    weighting.sinks = queries.scalar(0).expand({queries.dim(1)});
  if (const auto sinks = node.optional_input(11)) {
    sinks->expect_shape("head_sink", {queries.dim(1)});
    weighting.sinks = sinks;
  }
  return weighting;
}

/// Attention of a step's queries on the slots of one cache.
class CacheAttention {
 public:
  CacheAttention(const Weighting& weighting, const DecoderStep& step, const Value& queries,
                 const KvCache& cache)
      : weighting_(weighting), step_(step), queries_(queries), cache_(cache) {}

  /// `hidden` stands for each key that its query does not see.
  Value scores(double hidden) const {
    const Value products = attention_scores(cache_.keys.dtype(), queries_,
                                            by_query_head(cache_.keys), weighting_.scale);
    return within_sight(biased(soft_capped(products, weighting_.cap)), hidden);
  }

  Value weights() const {
    return attention_weights(scores(-std::numeric_limits<double>::infinity()), queries_.dtype(),
                             weighting_.sinks);
  }

  Value result() const {
    return merge_heads(matmul_in(cache_.values.dtype(), weights(), by_query_head(cache_.values)));
  }

 private:
  Value by_query_head(const Value& slots) const {
    const Value used = slots.slice(2, 0, min(step_.total, slots.dim(2)));
    return repeat_heads(used.widened(), queries_.dim(1));
  }

  Value biased(const Value& scores) const {
    if (!weighting_.bias) return scores;
    const Value& bias = *weighting_.bias;
    if (!cache_.evicted) return scores + bias.slice(3, 0, scores.dim(3));
    // Its columns stand for positions, not for slots.
    return tabulated({scores, bias, *cache_.evicted}, scores.shape(),
                     [&](Definition& d, const Operands& in, const Index& at) {
                       return d.lookup(in[2]({at[0]}), bias.dim(3), [&](const Dim& evicted) {
                         const Dim position = evicted + at[3];
                         return guard(lt(position, bias.dim(3)), in[1](with_axis(at, 3, position)),
                                      literal(scores.dtype(), 0));
                       }) + in[0](at);
                     });
  }

  Value within_sight(const Value& scores, double hidden) const {
    const Dim queries = scores.dim(2);
    const Value lengths = step_.lengths.unsqueeze(1);
    Value ends = weighting_.causal
                     ? (query_positions(step_, queries) + 1).apply(ops::Minimum{}, lengths)
                     : lengths.expand({scores.dim(0), queries});
    if (cache_.evicted) ends = ends - cache_.evicted->unsqueeze(1);
    // Lengths are 32-bit numbers, which compare in vectors as wide as those of the scores.
    return tabulated({scores, ends.cast(DType::I32)}, scores.shape(),
                     [&](Definition&, const Operands& in, const Index& at) {
                       const Expr slot = cast(DType::I32, index_value(at[3]));
                       const Expr end = in[1]({at[0], at[2]});
                       Expr seen = call(Fn::Less, {slot, end});
                       if (weighting_.window) {
                         const Expr start = end - integer_literal(DType::I32, *weighting_.window);
                         seen = call(Fn::And, {seen, call(Fn::LessEqual, {start, slot})});
                       }
                       return where(seen, in[0](at), literal(scores.dtype(), hidden));
                     });
  }

  const Weighting& weighting_;
  const DecoderStep& step_;
  const Value& queries_;
  const KvCache& cache_;
};

/// A node without a past starts from an empty cache.
KvCache past_of(Node& node, const KvCache& fresh) {
  if (!node.optional_input(3) && !node.optional_input(4))
    return {fresh.keys.slice(2, 0, 0), fresh.values.slice(2, 0, 0)};
  const Value keys = with_rank(node.input(3), 4, "past_key");
  keys.expect_shape("past_key", with_axis(fresh.keys.shape(), 2, keys.dim(2)));
  node.input(4).expect_shape("past_value", keys.shape());
  for (const Value& past : {keys, node.input(4)}) {
    if (past.dtype() != fresh.keys.dtype())
      fail("the past is {}, but the query holds {}", past.type(), fresh.keys.dtype());
  }
  return {keys, node.input(4)};
}

Values group_query_attention(Node& node) {
  for (const char* name : {"k_quant_type", "v_quant_type"}) node.choice(name, {"NONE"});
  if (node.integer("kv_cache_bit_width", 0) != 0) fail("kv_cache_bit_width is not supported");
  const DType dtype = node.input(0).dtype();
  const StepHeads given = step_heads(node);
  const DecoderStep step = decoder_step(node, given);
  const StepHeads heads = prepared(node, step, given);
  const Weighting weighting = weighting_of(node, step, heads.queries);
  const KvCache fresh{heads.keys.rounded(dtype),
                      with_finite_padding(heads.values.rounded(dtype), step).rounded(dtype)};
  const KvCache past = past_of(node, fresh);
  const auto attention_on = [&](const KvCache& cache) {
    return CacheAttention(weighting, step, heads.queries, cache);
  };
  const int64_t shown = node.integer("qk_output", 0);
  if (shown < 0 || shown > 2) fail("qk_output is {}", shown);

  if (!node.flag("sliding_window_cache")) {
    const KvCache present = appended(past, fresh, step);
    const CacheAttention attention = attention_on(present);
    Values outputs{attention.result().cast(dtype), present.keys, present.values};
    if (shown != 0)
      outputs.push_back((shown == 1 ? attention.scores(0) : attention.weights()).cast(dtype));
    return outputs;
  }

  if (weighting.window.value_or(0) < 1) fail("sliding_window_cache needs a local_window_size");
  if (shown != 0) fail("qk_output is not supported with sliding_window_cache");
  const SlidingWindow window(past, fresh, step, *weighting.window);
  const KvCache present = window.present();
  // The present holds the last query's window, but may have evicted keys that earlier queries see.
  const Vars y = node.builder().if_else(
      le(heads.queries.dim(2), 1), [&] { return Vars{attention_on(present).result().var()}; },
      [&] { return Vars{attention_on(window.before_eviction()).result().var()}; });
  return {Value(node.builder(), y[0]).cast(dtype), present.keys, present.values};
}

const Converter group_query_attention_table[] = {
    {"com.microsoft.GroupQueryAttention", 1, group_query_attention,
     "No quantized KV cache. `seqlens_k` is checked on the host, which may have to wait for a "
     "GPU."},
};

}  // namespace

std::span<const Converter> group_query_attention_converters() {
  return group_query_attention_table;
}

}  // namespace supple::onnx
