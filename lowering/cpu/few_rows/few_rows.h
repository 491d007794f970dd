#pragma once

#include <optional>
#include <vector>

#include "lowering/cpu/schedules.h"

/// Products of a few rows with a long, narrow tensor that is not packed, as when a decoding step
/// attends to its KV cache. They are bound by reading that tensor, the *stream*, so they read it
/// once and in the order of its memory. A position along its long axis is a *key*.
namespace supple::cpu {

inline constexpr int64_t most_few_rows = 4;

struct FewRows {
  enum class Kind : uint8_t {
    Dots,  ///< the keys are the columns, and the sum runs along each, as for attention's scores
    Sums,  ///< the sum runs over the keys, as for its values
  };
  Kind kind;
  Expr sum;
  Expr rows;
  Expr columns;
  Dim key;
  int64_t column_axis;
  /// How many contiguous elements of the stream a key has in each head.
  int64_t width;
  /// An axis along which this many neighbours read the same elements, as grouped heads do.
  std::optional<int64_t> member_axis;
  int64_t members = 1;
  /// The other axes that the stream does not depend on.
  std::vector<int64_t> row_axes;
  /// At which sizes this is faster than packing the stream.
  Cond are_few;

  const Expr& stream() const { return load_in(columns); }
  /// Whether the sum's extent depends on the position in the result.
  bool is_in_chunks() const {
    return std::ranges::any_of(sum.extents()[0].symbols(), is_axis_symbol);
  }
};
std::optional<FewRows> match_few_rows(const ops::Compute& compute, const Sources& sources);

/// The loops that the two kinds share. Threads share the chunks of keys and the axes that lie
/// further apart in the stream. Within a task, each head of a few keys is read in turn.
class FewRowsLoops {
 public:
  /// A task has `task_columns` of the result's columns, or all for 0. A register tile has at most
  /// `tile_members`.
  FewRowsLoops(const ops::Compute& compute, const FewRows& product, const Sources& sources,
               const Placement& placement, int64_t lanes, int64_t task_columns,
               int64_t tile_members);

  LoopBuilder& builder() { return b_; }
  int64_t tile_members() const { return tile_members_; }
  /// A local buffer with a line of `pitch()` sums for each head, row and member of a task.
  int64_t totals() const { return totals_; }
  int64_t pitch() const { return pitch_; }

  /// Stores the results of each task after `body` has left them in `totals`.
  void each_task(const std::function<void(const Dim& first_column, const Dim& columns)>& body);
  void each_head(const std::function<void()>& body);
  /// Within a head. `start` is where the tile's first line of `totals` begins.
  void each_tile(const std::function<void(const Dim& start)>& body);

  /// The sum's extent in this task.
  Dim depth() const;
  /// Within a tile, a factor for one of its members.
  Expr row_element(int64_t member, const Dim& k);
  Expr column_element(const Dim& column, const Dim& k);
  /// Within a head, fetches what later blocks of `keys` keys will read.
  void prefetch(const Dim& first_key, int64_t keys);

  loops::Kernel finish(const char* label, int64_t depth);

 private:
  void classify_axes();
  Dim groups_along(int64_t axis) const;
  Shape head_counts() const;
  Index at_head(const Index& head) const;
  int64_t lines_per_row() const;
  Expr placed(const Expr& value, const Index& at, const Dim& k) const;
  void store_results(const Dim& first_column, const Dim& columns);

  const ops::Compute& compute_;
  const FewRows& product_;
  const Sources& sources_;
  const Placement& placement_;
  int64_t lanes_;
  int64_t task_columns_;
  int64_t tile_members_;
  int64_t pitch_;
  std::vector<int64_t> task_axes_;
  /// Those that a task has whole, and how many heads they make.
  std::vector<int64_t> head_axes_;
  int64_t heads_ = 1;
  std::optional<int64_t> row_axis_;
  int64_t most_rows_ = 1;
  LoopBuilder b_;
  int64_t totals_ = 0;

  // Where the loops are now. Along the members' axis, `at_` is at the first of a group.
  Index at_;
  Dim head_;
  Dim rows_ = 1;
  std::vector<Index> tile_;
};

}  // namespace supple::cpu
