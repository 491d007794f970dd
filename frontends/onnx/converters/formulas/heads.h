#pragma once

#include <optional>
#include <string>

#include "frontends/onnx/node.h"

/// What the attention operators do with tensors of (batch, heads, time, width).
namespace supple::onnx::formulas {

/// The attribute of that name, which must be there and be positive.
int64_t head_count(Node& node, const std::string& name);
/// Repeats each position of axis 1 in place, until there are `heads`. A GEMM reads through this,
/// so the repeats take no memory.
Value repeat_heads(const Value& x, const Dim& heads);

/// `cap * tanh(scores / cap)`, or the scores themselves unless `cap` is positive.
Value soft_capped(const Value& scores, double cap);
/// A softmax over the keys, computed in `precision`. A query that sees no key gets zeros. `sinks`
/// has one more score for each head, which takes its share of the weight but belongs to no key.
Value attention_weights(const Value& scores, DType precision,
                        const std::optional<Value>& sinks = {});

/// The rows of a table of (positions, width) at `positions`, which may not be negative.
Value rows_at(const Value& table, const Value& positions);

/// A rotary position embedding. It turns pairs of a head's leading elements, and keeps the rest.
class Rotation {
 public:
  /// `cos` and `sin` are (batch, time, pairs). Element `i` is paired with its neighbour if
  /// `interleaved`, and else with element `i + pairs`.
  Rotation(const Value& cos, const Value& sin, bool interleaved);

  /// `x` may end earlier in time than the angles do.
  Value of(const Value& x) const;

 private:
  Cond is_first_of_pair(const Dim& element) const;
  Value by_element(const Value& by_pair, bool negate_first) const;

  bool interleaved_;
  Dim pairs_;
  /// The factors of each element and of its partner, as (batch, time, 2 * pairs). A kernel reads
  /// these with plain vector loads, and all layers of a model share them.
  Value own_factors_;
  Value partner_factors_;
};

}  // namespace supple::onnx::formulas
