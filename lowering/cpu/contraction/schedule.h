#pragma once

#include "lowering/cpu/contraction/marks.h"
#include "lowering/cpu/contraction/panel.h"
#include "lowering/cpu/contraction/splits.h"
#include "lowering/cpu/schedules.h"

namespace supple::cpu {

/// Threads share blocks of rows by one tile's width of columns. A block's sums gather in a small
/// local buffer, tile by tile, and then pass through the epilogue to the outputs. If the epilogue
/// is short, tall tiles apply it to their registers instead.
class ContractionSchedule {
 public:
  ContractionSchedule(const ops::Compute& compute, const Contraction& contraction,
                      const Sources& sources, const Placement& placement, const Target& target,
                      const SizeHints& hints, Choices& choices);

  /// When there is just one row, if that is open and worth code of its own: a product with weights
  /// is then so short that dividing up the rows would take a part of its time.
  Cond has_one_row() const;
  loops::Kernel build_for_one_row();
  loops::Kernel build();

 private:
  using Kind = LoopBuilder::Kind;

  /// Where a micro-kernel gets narrow weights.
  enum class Weights : uint8_t {
    Panel,    ///< it decodes them, if they need it
    Keeping,  ///< it decodes them, and keeps them for the other tiles of its block
    Kept,
  };

  /// Which tile is being computed.
  struct Place {
    Dim sum;
    Dim pass;
    Dim tile;
    Dim row;
    Dim sums_offset;
    Weights weights = Weights::Panel;
    /// Whether it takes the product's exact terms.
    bool is_exact = false;
  };

  /// A row's offset and its guard, in terms of the depth indices.
  struct Row {
    Dim offset;
    Cond valid;
    Substitution at;
    /// The offset where they are all 0.
    Dim start;
  };

  /// Loads a row's element at a position along the last depth index.
  using RowReader = std::function<Expr(const Dim&)>;
  /// Takes a row's number in its block, the row, the position of a mask's first bit, and the mask.
  using MaskVisitor = std::function<void(const Dim&, const Row&, const Dim&, const Expr&)>;

  // Blocks, tiles and the epilogue, in contraction.cc.
  static std::string name(int64_t axis) { return axis_symbol(axis).name(); }
  int64_t sums() const { return std::ssize(c_.sums); }
  int64_t block_elements() const { return tiles_per_block_ * tile_.rows * tile_.columns(); }
  bool has_short_epilogue() const;
  Shape extents_of(const std::vector<int64_t>& axes) const;
  Substitution at_row(const Index& row) const;
  void multiply_block(const EvenSplit& tiles, const Dim& first_tile, const Dim& tile_count,
                      const Dim& rows, const Cond& is_exact);
  void prefetch_epilogue(const Dim& first_row);
  /// Branches to `body` for each height from `least` to `most`.
  void pick_height(const Dim& height, int64_t least, int64_t most,
                   const std::function<void(int64_t)>& body);
  /// The positions of `count` rows in turn. Only the first costs divisions.
  std::vector<Substitution> locate_rows(const Dim& first, int64_t count);
  std::vector<Row> rows_from(const Dim& first, int64_t count);
  /// Since the split is even, all tiles are tall unless there are few rows.
  bool is_tall(int64_t height) const { return height + 1 >= tile_.rows; }
  Cond is_full_panel() const;
  /// The first row's sums lie at `offset` in the local buffer.
  void finish_rows(const Dim& first, const Dim& rows, const Dim& offset);
  /// Applies the epilogue at one column of the panel.
  void finish(const Dim& row, const Dim& column, const std::function<Expr(int64_t)>& read_sum);

  // One tile's sums, in micro_kernel.cc.
  void multiply_tile(const Place& place, int64_t height);
  void multiply_blocks(const Place& place, int64_t height, int64_t accumulators);
  Shape pass_extents() const;
  bool has_short_loop() const;
  /// The depth indices at a position within a pass.
  Substitution depth_at(const Dim& pass, const Index& position) const;
  /// Loops over all of a pass's depth indices but the last.
  void each_run(const std::function<void(const Index&)>& body);
  void each_element(int64_t vectors, const std::function<void(const Dim&)>& body);
  /// An expression of `Panel::read` at one column.
  Expr at_column(const Expr& value, const Dim& column) const;
  /// Evaluates such an expression into registers, and gives the expression that reads those.
  Expr hold_columns(const Expr& value);
  RowReader read_run(const Row& row, const Dim& pass, const Index& run);
  void accumulate(const Place& place, const std::vector<Row>& rows, const Index& run,
                  int64_t accumulators, int64_t splits);
  int64_t count_unrolled_steps(const Place& place, int64_t height, int64_t splits,
                               bool is_unguarded) const;
  void prefetch_columns(const Place& place, const Index& position, int64_t steps, int64_t height);
  void prefetch_stream(const Place& place, const Index& position, int64_t steps);
  void prefetch_next_pass(const Place& place, const Index& position);

  // Terms that the fast instruction may get wrong, in risks.cc.
  /// `part` of a term, for one row at one position within a pass.
  Expr read_term(const Expr& part, const Place& place, const Row& row, const RowReader& reader,
                 const Index& position);
  /// Leaves in `risks_` at how many positions of this pass some row of the tile has a risk.
  void count_risks(const Place& place, int64_t height);
  void test_rows(const Place& place, const std::vector<Row>& rows);
  /// Runs `multiply` and repairs its sums, or takes the exact terms if there are many `risks`.
  void multiply_despite_risks(const Place& place, const Dim& height,
                              const std::function<void()>& multiply);
  void multiply_exactly(const Place& place, const Dim& height);
  void repair_tile(const Place& place, const Dim& height);
  /// Combines the lanes of a vector, which it overwrites.
  Expr combine_lanes(Fn fn, int64_t buffer);
  Cond has_bits(const Expr& word);
  bool tests_risks() const { return c_.product.risk && !marks_; }

  // Rows that have marked their own risks, in marks.cc.
  Expr read_for_row(const Expr& part, const Row& row, const Dim& sum, const Dim& k);
  /// Visits the first of every `stride` rows.
  void each_mask(const Dim& rows, int64_t stride, const MaskVisitor& visit);
  /// Whether the block's rows have so many marks that the exact terms are faster.
  Cond has_many_marks(const Dim& rows);
  void repair_marked(const Dim& rows);

  const ops::Compute& compute_;
  Dim output_offset_;
  const Contraction& c_;
  const Sources& sources_;
  DType dtype_;
  Dim columns_;
  Tile tile_;
  LoopBuilder b_;
  Shape row_extents_;
  Dim row_offset_;
  Cond row_valid_;
  /// Whether the weights are not used as they are loaded.
  bool decodes_;
  /// The load of the rows' marks, if they have any.
  Expr marks_;

  bool columns_outermost_;
  bool prefetches_;
  bool prefetches_results_;
  /// Whether each tile has its own epilogue.
  bool finishes_tiles_ = false;
  int64_t tiles_per_block_;
  /// How much of the first depth axis a block takes at a time, so that those columns stay in cache.
  Dim pass_length_;

  int64_t sums_buffer_ = 0;
  /// One pass of one panel, which the first tile of a block decodes for the others.
  std::optional<int64_t> decoded_;
  /// The variable that counts the risks of the current tile.
  Expr risks_;
  std::optional<Panel> reader_;
  Substitution batch_;
  Dim panel_;
  Dim first_row_;
  Dim prefetch_stride_;
  Cond has_one_tile_;
};

}  // namespace supple::cpu
