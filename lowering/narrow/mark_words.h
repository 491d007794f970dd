#pragma once

#include "ir/block_builder.h"
#include "ir/expr.h"

/// Lets `vpmaddubsw` multiply any unsigned bytes of weights by rows of i16 that are mostly small.
namespace supple {

/// Shorter rows, or fewer columns, don't repay marking the rows.
bool repays_marks(const Dim& depth, const Dim& columns);

class MarkedRows {
 public:
  /// `rows` loads along the whole last axis of its tensor. This emits that tensor's marks and
  /// bytes, and adds them to `args`.
  MarkedRows(BlockBuilder& b, Vars& args, const Expr& rows);

  /// The exact sum of the products with a word of weights. The last index of `rows` now counts
  /// words.
  Expr times(const Expr& weights) const;

 private:
  Expr is_unmarked(const Index& at) const;

  Index at_;
  int64_t pairs_;
  int64_t marks_;
  int64_t bytes_;
};

}  // namespace supple
