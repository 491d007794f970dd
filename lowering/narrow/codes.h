#pragma once

#include <optional>

#include "transforms/analysis/access.h"
#include "transforms/analysis/constants.h"

namespace supple {

inline Expr i32(int64_t number) { return integer_literal(DType::I32, number); }
inline Expr i32(const Expr& integer) { return cast(DType::I32, integer); }
inline Expr masked(const Expr& word, uint32_t mask) {
  return call(Fn::And, {word, integer_literal(DType::U32, mask)});
}

/// The i32 sum of the two i16 in a word.
inline Expr add_halves(const Expr& pairs) {
  return call(Fn::DotI16, {pairs, integer_literal(DType::U32, 0x00010001)});
}

/// A value as `(codes - zero) * scale + offset` where `inside` holds, and as 0 elsewhere.
struct Coded {
  /// A load of 8-bit integers or 16-bit floats.
  Expr codes;
  /// Each of these is null if there is none. A zero point is an integer if it is known to be one.
  Expr zero;
  Expr scale;
  Expr offset;
  Cond inside;

  /// `codes - zero`, in that type.
  Expr centred(DType dtype) const;
  /// The whole formula, in that type.
  Expr decoded(DType dtype) const;
};

/// Looks through the computes that made a compute's arguments, for the codes that they decode.
class CodeTracer {
 public:
  /// What the results load from is added to `args`. `facts` hold the ranges of the indices.
  CodeTracer(const BlockBuilder& builder, Vars& args, Analyzer facts)
      : b_(builder), args_(args), facts_(std::move(facts)) {}

  std::optional<Coded> trace(const Expr& value) { return trace(value, 0); }

  /// Whether it is null, or loads only constants.
  bool is_constant(const Expr& value) const;
  /// Bounds for codes or an integer zero point: a constant's own, and else those of the type.
  CodeRange range_of(const Expr& integer) const;

 private:
  std::optional<Coded> trace(const Expr& value, int64_t depth);
  std::optional<Coded> trace_operation(const Expr& value, int64_t depth);
  std::optional<Coded> trace_affine(const Expr& value, int64_t depth);
  /// The element that a load reads, if an elementwise compute makes it. Null otherwise.
  Expr element_of(const Expr& read);
  /// A scale or a zero point, without the broadcasts and casts that stand between.
  Expr parameter(const Expr& value);

  const BlockBuilder& b_;
  Vars& args_;
  Analyzer facts_;
};

}  // namespace supple
