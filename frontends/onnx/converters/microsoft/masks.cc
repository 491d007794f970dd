#include "frontends/onnx/converters/microsoft/masks.h"

#include <limits>

#include "frontends/onnx/converters/formulas/formulas.h"

namespace supple::onnx {
namespace {

using namespace formulas;

/// Which keys mask_index lets each query see. It broadcasts to `scores`.
Value visible_keys(const Value& mask, const Value& scores) {
  const Dim batch = scores.dim(0);
  if (mask.rank() == 2) {
    return stretched(mask > 0, {batch, scores.dim(3)}, "mask_index").unsqueeze(1).unsqueeze(1);
  }
  if (mask.rank() == 3) {
    mask.expect_shape("mask_index", {batch, scores.dim(2), scores.dim(3)});
    return (mask > 0).unsqueeze(1);
  }
  // Each row's end, and then perhaps each row's start.
  const Dim count = with_rank(mask, 1, "a mask_index that is no mask of rank 2 or 3").dim(0);
  mask.builder().check(eq(count, batch) || eq(count, batch * 2),
                       "mask_index has {} values for a batch of {}", {count, batch});
  return tabulated(
      {mask.cast(DType::I64)}, {batch, 1, 1, scores.dim(3)},
      [&](Definition&, const Operands& in, const Index& at) {
        const Expr key = index_value(at[3]);
        const Expr start = guard(eq(count, batch), index_value(0), in[0]({batch + at[0]}));
        return call(Fn::And,
                    {call(Fn::LessEqual, {start, key}), call(Fn::Less, {key, in[0]({at[0]})})});
      });
}

}  // namespace

Value masked_scores(Node& node, Value scores, const std::optional<Value>& mask,
                    const std::optional<Value>& bias) {
  if (bias) scores = scores + stretched(bias->widened(), scores.shape(), "attention_bias");
  const double filter = node.real("mask_filter_value", -10000);
  if (mask) {
    scores = scores + where(visible_keys(*mask, scores), scores.scalar(0), scores.scalar(filter));
  }
  if (!node.flag("unidirectional")) return scores;
  const Value key = frontends::arange(node.builder(), scores.dim(3));
  const Value query = key.slice(0, scores.dim(3) - scores.dim(2), scores.dim(2)).unsqueeze(1);
  return where(query < key, scores.scalar(std::numeric_limits<float>::lowest()), scores);
}

}  // namespace supple::onnx
