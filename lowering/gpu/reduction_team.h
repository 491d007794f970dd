#pragma once

#include <map>
#include <unordered_map>

#include "lowering/gpu/walk.h"

namespace supple::gpu {

/// How the threads of a block form teams. Each team reduces one row.
struct Teams {
  enum class Kind : uint8_t {
    InWarp,       ///< neighbouring threads, a power of two of them up to a warp
    WholeBlock,   ///< one team
    Interleaved,  ///< neighbouring threads have neighbouring rows
  };
  Kind kind;
  /// How many teams a block has, and how many threads a team.
  Dim count;
  Dim size;
};

/// The first component of a reduction, which stands for them all.
Expr first_component(const Expr& reduction);

/// One block's part in a launch that works on rows: the first `depth` axes of a nest. Each row may
/// be shared by several `pieces`, which are teams in different blocks.
class TeamBlock {
 public:
  TeamBlock(LoopBuilder& b, const Nest& nest, size_t depth, Teams teams, Dim pieces,
            const Dim& block);

  /// Gives each thread the value of `reduction` for its row, by evaluating `equivalent`.
  void reduce(const Expr& reduction, const Expr& equivalent);
  /// Reduces this piece of each row, and stores the components to the buffers from `first` on.
  void store_partial(const Expr& reduction, int64_t first, const Dim& offset);
  /// Stores the nest's values for this piece of each row.
  void store_results();

  /// What `offset` may use, besides the row's axes.
  static Dim piece_symbol() { return symbol("_piece"); }

 private:
  using Buffers = std::vector<int64_t>;

  void threads(const LoopBuilder::LoopBody& body);
  Dim team_of(const Dim& thread) const;
  Dim member_of(const Dim& thread) const;
  void with_row(const Dim& thread, const Cond& also,
                const std::function<void(const Substitution&)>& body);
  Walk walk_of(Index axes, Shape extents, int64_t width) const;
  void share_items(const Dim& thread, const Dim& items, bool in_pieces,
                   const LoopBuilder::LoopBody& body);
  Exprs with_known(const Exprs& values, const Dim& thread) const;

  Buffers reduce_row(const Expr& reduction, bool in_pieces);
  Exprs reduce_alone(const Expr& reduction, const Dim& thread, bool in_pieces);
  void merge_in_warps(const Expr& reduction, const Buffers& totals);
  void merge_in_block(const Expr& reduction, const Buffers& totals);

  Buffers registers_for(const Expr& reduction);
  Exprs read(const Buffers& buffers, const Dim& offset);
  void write(const Buffers& buffers, const Dim& offset, const Exprs& values);

  LoopBuilder& b_;
  const Nest& nest_;
  Index row_axes_;
  Shape row_extents_;
  Teams teams_;
  Dim pieces_;
  Dim piece_;
  Dim first_row_;
  /// The registers that hold each reduction that is done, by its first component.
  std::unordered_map<Expr, Buffers> known_;
  /// Shared memory by component and type, which one reduction after another uses.
  std::map<std::pair<size_t, DType>, int64_t> exchange_;
};

}  // namespace supple::gpu
