// Attention, and the other layers that carry a decoder's state.

#include "frontends/onnx/converters.h"
#include "frontends/onnx/converters/formulas/formulas.h"
#include "frontends/onnx/converters/formulas/heads.h"
#include "ir/ops.h"

namespace supple::onnx {
namespace {

using namespace formulas;

/// An input of Attention as (batch, heads, time, width).
Value by_head(Node& node, size_t position, const std::string& count_name) {
  const Value x = node.input(position);
  if (x.rank() == 3) return split_heads(x, head_count(node, count_name));
  with_rank(x, 4, "an input without packed heads");
  if (const auto heads = node.attribute<int64_t>(count_name)) {
    node.builder().check(eq(x.dim(1), *heads), count_name + " is {}, but there are {} heads",
                         {*heads, x.dim(1)});
  }
  return x;
}

Masking masking_of(Node& node, const Value& queries, const Dim& keys, const Dim& past) {
  const auto reach = [&](const std::string& name) {
    const int64_t size = node.integer(name, -1);
    if (size < -1) fail("{} is {}", name, size);
    return size == -1 ? std::nullopt : std::optional(size);
  };
  Masking masking{.lengths = node.optional_input(6),
                  .past = past,
                  .left_reach = reach("left_window_size"),
                  .right_reach = reach("right_window_size")};
  if (node.flag("is_causal")) masking.right_reach = 0;
  if (masking.lengths) {
    if (node.optional_input(4)) fail("it has both past_key and nonpad_kv_seqlen");
    masking.lengths->expect_shape("nonpad_kv_seqlen", {queries.dim(0)});
  }
  if (const auto mask = node.optional_input(3)) {
    if (mask->rank() == 0) fail("attn_mask has no axes");
    node.builder().check(le(mask->dim(-1), keys), "attn_mask covers {} keys, but there are {}",
                         {mask->dim(-1), keys});
    masking.mask = stretched(*mask, with_axis(queries.shape(), 3, mask->dim(-1)), "attn_mask");
  }
  return masking;
}

/// A weight of 0 does not hide a NaN or an infinity, so unused slots must be zeros themselves.
Value without_unused_slots(const Value& values, const Value& lengths) {
  return tabulated({values, lengths}, values.shape(),
                   [&](Definition&, const Operands& in, const Index& at) {
                     return where(call(Fn::Less, {index_value(at[2]), in[1]({at[0]})}), in[0](at),
                                  literal(values.dtype(), 0));
                   });
}

Values attention(Node& node) {
  const DType dtype = node.input(0).dtype();
  const Value queries = by_head(node, 0, "q_num_heads").widened();
  Value keys = by_head(node, 1, "kv_num_heads");
  Value values = by_head(node, 2, "kv_num_heads");
  keys.expect_shape("K", {queries.dim(0), keys.dim(1), keys.dim(2), queries.dim(3)});
  values.expect_shape("V", {keys.dim(0), keys.dim(1), keys.dim(2), values.dim(3)});
  Dim past = 0;
  if (node.optional_input(4) || node.optional_input(5)) {
    past = with_rank(node.input(4), 4, "past_key").dim(2);
    node.input(5).expect_shape("past_value", {values.dim(0), values.dim(1), past, values.dim(3)});
    keys = frontends::concat({node.input(4), keys}, 2);
    values = frontends::concat({node.input(5), values}, 2);
  }
  const Masking masking = masking_of(node, queries, keys.dim(2), past);
  // No slot past the longest sequence is read, unless the scores are an output.
  const bool trims = masking.lengths && !node.has_output(3);
  const Dim slots = trims ? min(upper_bound_of(*masking.lengths), keys.dim(2)) : keys.dim(2);
  const Value used_keys = keys.slice(2, 0, slots).cast(queries.dtype());
  Value used_values = values.slice(2, 0, slots).cast(queries.dtype());
  if (masking.lengths && (!trims || queries.dim(0) != 1)) {
    used_values = without_unused_slots(used_values, *masking.lengths);
  }

  const std::optional<double> scale = node.attribute<double>("scale");
  const Value scores = attention_scores(dtype, scale == 0 ? queries * 0 : queries,
                                        repeat_heads(used_keys, queries.dim(1)), scale.value_or(0));
  const Value capped = soft_capped(scores, node.real("softcap", 0));
  const Value biased = masking.applied_to(capped);
  const Value weights = attention_weights(
      biased, std::max(biased.dtype(), dtype_attribute(node, "softmax_precision", dtype)));

  const Value y = matmul_in(dtype, weights, repeat_heads(used_values, queries.dim(1))).cast(dtype);
  const Values forms{scores, capped, biased, weights};
  const int64_t shown = node.integer("qk_matmul_output_mode", 0);
  if (shown < 0 || shown >= std::ssize(forms)) fail("qk_matmul_output_mode is {}", shown);
  return {node.input(0).rank() == 3 ? merge_heads(y) : y, keys, values, forms[shown].cast(dtype)};
}

Value rotary_embedding(Node& node) {
  const Value input = node.input(0);
  node.ignore("num_heads");  // unless the heads are packed
  const Value x = (input.rank() == 3 ? split_heads(input, head_count(node, "num_heads"))
                                     : with_rank(input, 4, "X"))
                      .widened();
  const int64_t part = node.integer("rotary_embedding_dim", 0);
  const Dim rotated = part == 0 ? x.dim(3) : part;
  node.builder().check(ge(rotated, 0) && le(rotated, x.dim(3)) && eq(rotated % 2, 0),
                       "can't rotate {} of a head's {} elements in pairs", {rotated, x.dim(3)});
  const Dim half = rotated / 2;
  const auto angles = [&](size_t position, const std::string& name) {
    Value table = node.input(position).widened();
    if (const auto ids = node.optional_input(3)) table = table.apply(ops::Gather{0}, *ids);
    node.builder().check(eq(table.dim(-1), half), name + " has {} values for {} pairs",
                         {table.dim(-1), half});
    return stretched(table, {x.dim(0), x.dim(2), half}, name);
  };
  const Value y =
      Rotation(angles(1, "cos_cache"), angles(2, "sin_cache"), node.flag("interleaved")).of(x);
  return (input.rank() == 3 ? merge_heads(y).reshape(input.shape()) : y).cast(input.dtype());
}

/// What a linear attention's state takes in at each step, each as (batch, heads, time, width).
struct StateUpdates {
  Value keys;
  Value values;
  std::optional<Value> decay;
  std::optional<Value> rate;

  /// The state is (batch, heads, key width, value width).
  Value step(Value state, const Dim& time) const {
    const Value key = keys.take(2, time).unsqueeze(3);
    Value value = values.take(2, time).unsqueeze(2);
    if (decay) state = state * decay->take(2, time).unsqueeze(3).apply(ops::Exp{});
    if (rate) value = rate->take(2, time).unsqueeze(3) * (value - sum_over(state * key, {2}));
    return state + key * value;
  }
};

StateUpdates state_updates(Node& node, const Value& queries, int64_t heads) {
  const auto wide = [&](size_t position) { return node.input(position).cast(queries.dtype()); };
  const Value keys = repeat_heads(split_heads(wide(1), head_count(node, "kv_num_heads")), heads);
  const Shape shape{queries.dim(0), heads, queries.dim(2), queries.dim(3)};
  keys.expect_shape("by head, the key", shape);
  StateUpdates updates{keys, split_heads(wide(2), heads)};
  updates.values.expect_shape("by head, the value",
                              {shape[0], heads, shape[2], updates.values.dim(3)});
  const std::string rule = node.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  if (rule.starts_with("gated")) {
    updates.decay = stretched(split_heads(wide(4), heads), shape, "by head, decay");
  }
  if (rule.ends_with("delta")) {
    updates.rate = split_heads(stretched(wide(5), {shape[0], shape[2], heads}, "beta"), heads);
  }
  return updates;
}

/// The last state, and then along a first axis what each step's queries read, and perhaps its
/// state.
Values run_steps(const StateUpdates& updates, const Value& queries, const Value& first,
                 bool keep_states) {
  if (queries.dim(2) == 0) {
    // A step can't be typed, since there is none to take from the inputs.
    const Value zero = first.scalar(0);
    return {first, zero.expand({0, queries.dim(0), queries.dim(1), first.dim(3)}),
            zero.expand(joined({Shape{0}, first.shape()}))};
  }
  BlockBuilder& builder = first.builder();
  const auto step = [&](const Dim& time, const Vars& carried) {
    const Value state = updates.step({builder, carried[0]}, time);
    const Value read =
        matmul(queries.take(2, time).unsqueeze(2), repeat_heads(state, queries.dim(1)));
    Vars next{state.var(), read.take(2, 0).var()};
    if (keep_states) next.push_back(state.var());
    return next;
  };
  Values results;
  for (const Var& result : builder.loop(queries.dim(2), {first.var()}, step)) {
    results.emplace_back(builder, result);
  }
  return results;
}

Values linear_attention(Node& node) {
  node.ignore("chunk_size");
  const DType dtype = node.input(0).dtype();
  Value queries = split_heads(node.input(0).widened(), head_count(node, "q_num_heads"));
  int64_t heads = node.integer("v_num_heads", 0);
  if (heads > 0) queries = repeat_heads(queries, heads);
  if (heads == 0) heads = head_count(node, "kv_num_heads");
  const StateUpdates updates = state_updates(node, queries, heads);

  const Shape shape{queries.dim(0), heads, queries.dim(3), updates.values.dim(3)};
  const std::optional<Value> past = node.optional_input(3);
  if (past) past->expect_shape("past_state", shape);
  const Value first = past ? past->cast(queries.dtype()) : queries.scalar(0).expand(shape);
  const DType state_dtype = past ? past->dtype() : dtype;
  const double scale = node.real("scale", 0);
  const Value factor =
      scale != 0 ? queries.scalar(scale) : inverse_root(queries.scalar(queries.dim(3)), 0);

  const Values run = run_steps(updates, queries * factor, first, node.has_output(2));
  Values outputs{merge_heads(run[1].transpose({1, 2, 0, 3})).cast(dtype), run[0].cast(state_dtype)};
  if (node.has_output(2)) outputs.push_back(run[2].transpose({1, 0, 2, 3, 4}).cast(state_dtype));
  return outputs;
}

Values causal_conv(Node& node) {
  const Value x = with_rank(node.input(0), 3, "the input");
  const Value weights = with_rank(node.input(1), 3, "the weight");
  weights.expect_shape("the weight", {x.dim(1), 1, weights.dim(2)});
  const int64_t dilation = node.integer("dilation", 1);
  if (dilation < 1) fail("dilation is {}", dilation);
  node.builder().check(ge(weights.dim(2), 1), "the kernel is empty");
  const Shape kept{x.dim(0), x.dim(1), (weights.dim(2) - 1) * dilation};
  const std::optional<Value> past = node.optional_input(3);
  if (past) past->expect_shape("past_state", kept);
  const Value samples = frontends::concat({past ? *past : x.scalar(0).expand(kept), x}, 2);

  Value y =
      tabulated({samples.widened(), weights.widened()}, x.shape(),
                [&](Definition& d, const Operands& in, const Index& at) {
                  return d.sum({in[1].dim(2)}, [&](const Index& k) {
                    return in[0]({at[0], at[1], at[2] + k[0] * dilation}) * in[1]({at[1], 0, k[0]});
                  });
                });
  if (const auto bias = node.optional_input(2)) y = y + bias->widened().per_channel_of(y);
  if (node.choice("activation", {"none", "silu", "swish"}) != "none")
    y = y * y.apply(ops::Sigmoid{});
  return {y.cast(x.dtype()), samples.slice(2, x.dim(2), kept[2])};
}

const Converter attention_table[] = {
    {"Attention", 23, attention,
     "The maximum of `nonpad_kv_seqlen` is read as a size, so the host may have to wait for a "
     "GPU."},
    {"CausalConvWithState", 27, causal_conv},
    {"LinearAttention", 27, linear_attention},
    {"RotaryEmbedding", 23, rotary_embedding},
};

}  // namespace

std::span<const Converter> attention_converters() { return attention_table; }

}  // namespace supple::onnx
