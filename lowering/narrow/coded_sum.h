#pragma once

#include "ir/ops/core.h"
#include "lowering/narrow/codes.h"
#include "support/target.h"

namespace supple {

/// A compute that is one sum of products, while narrow-products rewrites it.
struct CodedSum {
  BlockBuilder& builder;
  /// What every expression here loads from.
  Vars& args;
  const CodeTracer& tracer;
  Shape shape;
  DType dtype;
  /// The sum's indices, with their extents. Blocks and words run along the last.
  Index depth;
  Shape depth_extents;

  /// Emits `value` as a tensor over the axes and `more` indices that it uses, and gives its load.
  Expr tabulate(const Expr& value, const Index& more = {}, const Shape& more_extents = {}) const;
  /// Emits a copy of all that `read` loads from, with `change` applied to each element.
  Expr convert(const Expr& read, const std::function<Expr(const Expr&)>& change) const;
  /// Emits the sum, and then its product with `scale`, which may be null.
  Var finish(const Expr& sum, const std::function<Expr(const Expr&)>& correct,
             const Expr& scale) const;

  bool varies_with_depth(const Expr& value) const;
  /// How many neighbours along the last index share each of `parameters`, some of which may be
  /// null. It is 0 if none depends on that index.
  int64_t block_size(const Exprs& parameters) const;
};

/// The index that counts the blocks of a sum.
inline Dim block_symbol() { return symbol("_kblock"); }

/// The sum of `rows * columns`, on their codes and in i32. Null where that would be inexact, or no
/// faster on the target, and then `why_not` has the reason.
Var sum_integers(const CodedSum& sum, Coded rows, Coded columns, const Target& target,
                 std::string_view& why_not);

}  // namespace supple
