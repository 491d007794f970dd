#pragma once

#include <optional>

#include "frontends/value.h"

/// What attention is composed of, for tensors of (batch, heads, time, width).
namespace supple::frontends {

/// (batch, time, heads * width) as (batch, heads, time, width), and back.
Value split_heads(const Value& x, int64_t heads);
Value merge_heads(const Value& x);
/// The product of two widened values. It counts as one of `dtype`, the operator's own type, so that
/// a GPU may round the factors of a 16-bit one for its tensor cores.
Value matmul_in(DType dtype, const Value& a, const Value& b);
/// The products of each query with each key, times `scale`. A scale of 0 means `1 / sqrt(width)`.
Value attention_scores(DType dtype, const Value& queries, const Value& keys, double scale);

/// Repeats each position of axis 1 in place, until there are `heads`. A GEMM reads through this,
/// so the repeats take no memory.
Value repeat_heads(const Value& x, const Dim& heads);

/// What decides which keys a query sees.
struct Masking {
  /// It is (batch, heads, queries, first keys). The keys past its end are hidden.
  std::optional<Value> mask = {};
  /// How many slots of the cache each sequence uses. Its queries are at the last of those.
  std::optional<Value> lengths = {};
  /// Without lengths, the position of the first query.
  Dim past = 0;
  /// How far before and after its own position a query sees.
  std::optional<int64_t> left_reach = {};
  std::optional<int64_t> right_reach = {};

  /// The scores with the mask added, and minus infinity for hidden keys whatever those hold. It is
  /// one tabulation, so that no part of it becomes a tensor of (queries, keys).
  Value applied_to(const Value& scores) const;
};

/// A softmax over the keys, computed in `precision`. A query that sees no key gets zeros. `sinks`
/// has one more score for each head, which takes its share of the weight but belongs to no key.
Value attention_weights(const Value& scores, DType precision,
                        const std::optional<Value>& sinks = {});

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

}  // namespace supple::frontends
