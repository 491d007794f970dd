#pragma once

#include "ir/op.h"
#include "support/builtins.h"

/// Primitives whose elements depend on an order, so that they can't be tabulated. Their results'
/// sizes never depend on data: an operator such as NonZero reads a count, and composes the rest.
namespace supple::ops {

/// The running totals along an axis, each including its own element.
struct Scan {
  static constexpr auto name = "scan";
  int64_t axis = 0;
  /// The name of an associative Fn: "add", "multiply", "min" or "max".
  std::string combiner = "add";

  Attributes attributes() { return {{"axis", &axis}, {"combiner", &combiner}}; }
  std::vector<Type> infer(Definition& d) const;
};

/// (base, offsets, updates): a copy of `base`, with each update in turn put at its row-major i64
/// offset. `offsets` and `updates` have one shape. An update at a negative offset is dropped.
struct Scatter {
  static constexpr auto name = "scatter";
  /// The name of the Fn that merges an update with what is there. Without one, it replaces that.
  std::string combiner;

  Attributes attributes() { return {{"combiner", &combiner}}; }
  std::vector<Type> infer(Definition& d) const;
};

/// (x of shape (batches, rows, width)): for each batch, the i64 numbers of the first `count` rows
/// in lexicographic order. Equal rows keep their order, and NaN is the largest value.
struct SortRows {
  static constexpr auto name = "sort_rows";
  Dim count;
  bool descending = false;

  Attributes attributes() { return {{"count", &count}, {"descending", &descending}}; }
  std::vector<Type> infer(Definition& d) const;
};

/// Greedy non-maximum suppression of (f32 boxes (batches, n, 4) by two opposite corners, f32 scores
/// (batches, classes, n), f32 scalar overlap limit, f32 scalar score limit). A box needs a score
/// above its limit, and no overlap above that limit. The results are i64 (batch, class, box) rows,
/// with room for `min(most, n)` per class, and the i64 scalar that tells how many are filled.
struct SuppressBoxes {
  static constexpr auto name = "suppress_boxes";
  Dim most;

  Attributes attributes() { return {{"most", &most}}; }
  std::vector<Type> infer(Definition& d) const;
};

/// f64 numbers, uniform strictly between 0 and 1, and new at each evaluation. With a seed, every VM
/// draws the same ones in turn.
struct DrawUniform {
  static constexpr auto name = "draw_uniform";
  static constexpr Effect effect = Effect::Random;
  Shape shape;
  bool seeded = false;
  int64_t seed = 0;

  Attributes attributes() { return {{"shape", &shape}, {"seeded", &seeded}, {"seed", &seed}}; }
  std::vector<Type> infer(Definition& d) const;
};

/// How host code carries out one of the last three: it takes the arguments, the results, and these.
struct BuiltinCall {
  Builtin builtin;
  Shape integers;
};
inline bool is_builtin(const Op& op) {
  return op.is<SortRows>() || op.is<SuppressBoxes>() || op.is<DrawUniform>();
}
std::optional<BuiltinCall> builtin_call(const Op& op, const std::vector<TensorType>& arguments);

}  // namespace supple::ops
