#pragma once

#include "lowering/kernels/loop_builder.h"

namespace supple::cpu {

/// `total` things in `parts` runs, whose lengths differ by at most one.
struct EvenSplit {
  Dim parts;
  Dim length;
  Dim longer;

  EvenSplit(LoopBuilder& b, const Dim& total, int64_t most)
      : parts(b.let("parts", ceil_div(total, most))),
        length(b.let("length", total / parts)),
        longer(b.let("longer", total % parts)) {}

  Dim start(const Dim& part) const { return part * length + min(part, longer); }
  Dim size(const Dim& part) const { return length + select(lt(part, longer), 1, 0); }
};

/// The same, in runs of one length but for the last. That is nearly as even, and a split of an
/// EvenSplit in this way can still be proved to have no overlap.
struct StrideSplit {
  Dim total;
  Dim parts;
  Dim length;

  StrideSplit(LoopBuilder& b, const Dim& total, int64_t most)
      : total(total),
        parts(b.let("parts", ceil_div(total, most))),
        length(b.let("length", ceil_div(total, parts))) {}

  Dim start(const Dim& part) const { return part * length; }
  Dim size(const Dim& part) const { return min(length, total - start(part)); }
};

}  // namespace supple::cpu
