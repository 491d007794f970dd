#pragma once

#include "ir/op.h"

/// Operators that move elements without changing them. A negative axis counts from the end.
namespace supple::ops {

struct Reshape {
  static constexpr auto name = "reshape";
  /// One size may be -1, for whatever is left.
  Shape shape;

  Attributes attributes() { return {{"shape", &shape}}; }
  Operand define(Definition& d, const Operand& x) const;
};

struct Transpose {
  static constexpr auto name = "transpose";
  /// The argument's axis that each of the result's is.
  std::vector<int64_t> order;

  Attributes attributes() { return {{"order", &order}}; }
  Operand define(Definition& d, const Operand& x) const;
};

/// Broadcasts the argument and `shape` against each other.
struct Expand {
  static constexpr auto name = "expand";
  Shape shape;

  Attributes attributes() { return {{"shape", &shape}}; }
  Operand define(Definition& d, const Operand& x) const;
};

/// `count` positions along an axis: `start`, `start + step` and so on. All must exist.
struct Slice {
  static constexpr auto name = "slice";
  int64_t axis = 0;
  Dim start;
  Dim count;
  int64_t step = 1;

  Attributes attributes() {
    return {{"axis", &axis}, {"start", &start}, {"count", &count}, {"step", &step}};
  }
  Operand define(Definition& d, const Operand& x) const;
};

/// One position along an axis, which the result lacks. `index` counts from the front.
struct Take {
  static constexpr auto name = "take";
  int64_t axis = 0;
  Dim index;

  Attributes attributes() { return {{"axis", &axis}, {"index", &index}}; }
  Operand define(Definition& d, const Operand& x) const;
};

/// (data, indices): the axes of `indices` replace `axis`. A negative index counts from the end.
struct Gather {
  static constexpr auto name = "gather";
  int64_t axis = 0;

  Attributes attributes() { return {{"axis", &axis}}; }
  Operand define(Definition& d, const Operand& data, const Operand& indices) const;
};

struct Concat {
  static constexpr auto name = "concat";
  int64_t axis = 0;

  Attributes attributes() { return {{"axis", &axis}}; }
  Operand define(Definition& d, const std::vector<Operand>& parts) const;
};

/// (x, scalar fill value). A negative amount cuts elements off.
struct Pad {
  static constexpr auto name = "pad";
  Shape before;
  Shape after;

  Attributes attributes() { return {{"before", &before}, {"after", &after}}; }
  Operand define(Definition& d, const Operand& x, const Operand& fill) const;
};

/// The i64 vector 0, 1, ..., `count - 1`.
struct Iota {
  static constexpr auto name = "iota";
  Dim count;

  Attributes attributes() { return {{"count", &count}}; }
  Operand define(Definition& d) const;
};

}  // namespace supple::ops
