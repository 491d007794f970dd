#pragma once

#include "ir/op.h"

/// Operators that combine the elements along some axes. A negative axis counts from the end.
namespace supple::ops {

struct Reduction {
  std::vector<int64_t> axes;
  /// Whether the reduced axes stay, with size 1.
  bool keep_axes = false;

  Attributes attributes() { return {{"axes", &axes}, {"keep_axes", &keep_axes}}; }
  Operand reduce(Definition& d, const Operand& x, Fn combiner) const;
};

template <Fn Combiner>
struct ReduceBy : Reduction {
  Operand define(Definition& d, const Operand& x) const { return reduce(d, x, Combiner); }
};

// clang-format off
struct ReduceSum : ReduceBy<Fn::Add> { static constexpr auto name = "reduce_sum"; };
struct ReduceProduct : ReduceBy<Fn::Multiply> { static constexpr auto name = "reduce_product"; };
struct ReduceMin : ReduceBy<Fn::Min> { static constexpr auto name = "reduce_min"; };
struct ReduceMax : ReduceBy<Fn::Max> { static constexpr auto name = "reduce_max"; };
// clang-format on

struct ReduceMean : Reduction {
  static constexpr auto name = "reduce_mean";

  Operand define(Definition& d, const Operand& x) const;
};

/// The i64 position of the extreme along an axis, which the result lacks. NaN is the most extreme.
struct ArgExtreme {
  static constexpr auto name = "arg_extreme";
  int64_t axis = 0;
  bool largest = true;
  /// Whether the last of equal elements wins, rather than the first.
  bool last = false;

  Attributes attributes() { return {{"axis", &axis}, {"largest", &largest}, {"last", &last}}; }
  Operand define(Definition& d, const Operand& x) const;
};

struct Softmax {
  static constexpr auto name = "softmax";
  int64_t axis = -1;

  Attributes attributes() { return {{"axis", &axis}}; }
  Operand define(Definition& d, const Operand& x) const;
};

struct LogSoftmax {
  static constexpr auto name = "log_softmax";
  int64_t axis = -1;

  Attributes attributes() { return {{"axis", &axis}}; }
  Operand define(Definition& d, const Operand& x) const;
};

}  // namespace supple::ops
