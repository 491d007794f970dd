#pragma once

#include <array>
#include <vector>

#include "lowering/kernels/loop_builder.h"
#include "transforms/analysis/access.h"
#include "transforms/analysis/contractions.h"

namespace supple::gpu {

/// How many elements one thread can load or store at once.
inline int64_t lanes_of(DType dtype) { return 16 / size_of(dtype); }

/// `Across` is from row to row, or from column to column.
enum class Along : uint8_t { Across, Depth };

/// Neighbouring elements that a thread loads at once.
struct Run {
  Along along;
  int64_t length;

  int64_t extent(Along direction) const { return direction == along ? length : 1; }
};

/// One row, column or depth of an operand, where a run may start.
struct Line {
  Substitution at;
  Cond exists;
  /// How many lines there are from this one on, if a run may be cut short.
  std::optional<Dim> left;
};
using Lines = std::vector<Line>;

/// Some elements of an operand in one thread's registers, with each run in one piece.
struct Patch {
  int64_t buffer;
  Run run;
  int64_t breadth;
  int64_t depth;

  Dim position(const Dim& across, const Dim& deep) const {
    return run.along == Along::Depth ? across * depth + deep : deep * breadth + across;
  }
};

/// The rows or the columns of a contraction as a matrix, which is read where it lies, and is zero
/// beyond its edges.
class Operand {
 public:
  static Operand rows_of(const Contraction& contraction, const Shape& shape,
                         const Sources& sources);
  /// Its lines across must be told which sum they are for, as the value of `sum_symbol()`.
  static Operand columns_of(const Contraction& contraction, const Shape& shape,
                            const Sources& sources);
  static Dim sum_symbol() { return symbol("_sum"); }

  /// The longest run in that direction.
  Run run(Along along) const;
  /// The way in which neighbouring threads should take neighbouring runs.
  Run best_run() const;

  Line line(LoopBuilder& b, Along along, const Dim& position) const;
  /// Loads the run at each crossing of two lines.
  Patch read(LoopBuilder& b, const Run& run, const Lines& across, const Lines& deep) const;

 private:
  struct Axes {
    Index indices;
    Shape extents;
  };

  Operand(const Expr& load, Dim offset, Cond valid, Axes across, const Expr& sum);
  const Axes& axes(Along along) const { return axes_[static_cast<size_t>(along)]; }
  void merge_even_axes(Axes& axes);
  double stride(Along along) const;

  int64_t source_;
  DType dtype_;
  Dim offset_;
  Cond valid_;
  std::array<Axes, 2> axes_;
};

}  // namespace supple::gpu
