// The CPU's schedule for a group of stages, which fuse-stages or fuse-rows has made.
//
//   staged(s = f(x), y = g(s))   =>   parallel band:
//                                       local = f(x) on the box that g reads
//                                       y[band] = g(local)
//
// Each stage gets its usual schedule, run by one thread. A stored stage writes its box of an
// output, where the later ones read it. Any other costs each thread a buffer for its box. With
// windows, a band of attention takes only the keys that some of its queries need.

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "lowering/cpu/schedules.h"
#include "lowering/cpu/stages/boxes.h"
#include "lowering/cpu/stages/key_windows.h"

namespace supple::cpu {
namespace {

using Kind = LoopBuilder::Kind;

/// Threads share the tiles. For each, every stage runs its usual schedule on the box that the later
/// ones need.
class StagedSchedule {
 public:
  StagedSchedule(const ops::Staged& staged, const Sources& sources, const Placement& placement,
                 const Target& target, const SizeHints& hints, Choices& choices)
      : stages_(staged.stages()),
        tile_(staged.tile),
        sources_(sources),
        placement_(placement),
        target_(target),
        hints_(hints),
        b_(sources, placement.whole, stages_.back().values, 1),
        boxes_(stages_.size()),
        buffers_(stages_.size()),
        stored_(staged.stored) {
    b_.mark_names();
    for (const int64_t stage : stored_) {
      buffers_[stage] =
          b_.buffer("out", loops::Buffer::Role::Output, type_of(stage, stages_[stage].shape));
    }
    if (staged.has_windows) key_axes_ = find_key_axes(stages_, source_of(0));
    for (int64_t& size : tile_) {
      if (size > 1) size = choices.pick("band", size, {(size + 1) / 2, size * 2, size * 4});
    }
  }

  loops::Kernel build() {
    const Dim work = estimate_work();
    const Shape& shape = stages_.back().shape;
    Shape tiles;
    std::vector<size_t> order;
    // The tiles of one band follow each other, since they read the same of all else.
    for (const bool is_band : {false, true}) {
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        if (tile_[axis] == 0 || (tile_[axis] > 1) != is_band) continue;
        order.push_back(axis);
        tiles.push_back(ceil_div(shape[axis], tile_[axis]));
      }
    }
    if (tiles.empty()) tiles.emplace_back(1);
    b_.nest(Kind::Parallel, "band", tiles, [&](const Index& at) {
      for (const Dim& size : shape) boxes_.back().push_back(Stretch::all_of(size));
      for (size_t i = 0; i < order.size(); ++i)
        boxes_.back()[order[i]] = share(order[i], at[i], tiles[i]);
      find_boxes();
      if (key_axes_) narrow_to_window();
      for (size_t stage = 0; stage < stages_.size(); ++stage) emit_stage(stage);
    });
    return b_.finish(
        fmt::format("staged{}: {}", key_axes_ ? " in windows" : "", fmt::join(schedules_, ", ")),
        work);
  }

 private:
  Stretch share(size_t axis, const Dim& tile, const Dim& tiles) {
    if (tile_[axis] == 1) return {tile, 1, 1};
    const Dim& extent = stages_.back().shape[axis];
    if (extent % tile_[axis] == 0) return {tile * tile_[axis], tile_[axis], tile_[axis]};
    if (tiles == 1) return Stretch::all_of(extent);
    // Bands of one size leave no thread waiting for another that has only full ones.
    const Dim size = b_.let("size", min(ceil_div(extent, tiles), tile_[axis]));
    const Dim start = b_.let("from", tile * size);
    return {start, b_.let("count", min(extent - start, size)), min(extent, tile_[axis])};
  }

  void find_boxes() {
    std::vector<Reader> readers;
    for (size_t stage = stages_.size() - 1; stage > 0; --stage) {
      readers.push_back({&stages_[stage], boxes_[stage]});
      Box& box = boxes_[stage - 1] =
          box_read(readers, source_of(stage - 1), stages_[stage - 1].shape);
      if (is_stored(stage - 1)) expect_own_share(stage - 1);
      for (size_t axis = 0; axis < box.size(); ++axis) {
        // Under another name, a stretch of the tile itself could not be joined with it.
        if (box[axis] == Stretch::all_of(stages_[stage - 1].shape[axis]) ||
            (axis < tile_.size() && box[axis] == boxes_.back()[axis])) {
          continue;
        }
        box[axis].start = b_.let("from", box[axis].start);
        box[axis].count = b_.let("count", box[axis].count);
      }
    }
  }

  void narrow_to_window() {
    const Dim keys = stages_[0].shape[(*key_axes_)[0]];
    // Packed keys lie in panels, and a window starts with one.
    const int64_t panel = choose_tile(target_, DType::F32, keys).columns();
    const Expr from = call(Fn::Min, {bound_of_tile(Fn::Min, source_of(0) - 2), index_value(keys)});
    const Dim start =
        panel * b_.look_up(b_.lower(from / integer_literal(DType::I64, panel)), keys / panel + 1);
    const Expr to = bound_of_tile(Fn::Max, source_of(0) - 1);
    const Expr length = call(Fn::Max, {to - index_value(start), integer_literal(DType::I64, 0)});
    const Dim count = b_.look_up(b_.lower(length), keys - start + 1);
    for (const size_t stage : {0, 1}) {
      boxes_[stage][(*key_axes_)[stage]] = {start, count, keys};
      Exprs& reader = stages_[stage + 1].values;
      reader = within_keys(reader, source_of(0), *key_axes_, start, count);
    }
  }

  /// The least or the greatest element of a window's bound, over the rows of the tile.
  Expr bound_of_tile(Fn extreme, int64_t source) const {
    Index rows;
    Shape counts;
    Index at;
    for (const Stretch& stretch : boxes_.back()) {
      const bool varies = sources_[source].type.shape[at.size()] != 1;
      at.push_back(varies ? stretch.start : 0);
      if (!varies || stretch.count == 1) continue;
      at.back() = at.back() + rows.emplace_back(bound_symbol(std::ssize(rows)));
      counts.push_back(stretch.count);
    }
    const Expr bound = flatten_loads({load(DType::I64, source, at)}, sources_)[0];
    return reduce(simple_reducer(extreme, DType::I64), rows, counts, {bound});
  }

  /// The tiles must write each element of a stored stage, and no two the same.
  void expect_own_share(size_t stage) const {
    const Shape& shape = stages_[stage].shape;
    for (size_t axis = 0; axis < std::max(shape.size(), tile_.size()); ++axis) {
      const bool is_cut = axis < tile_.size() && tile_[axis] > 0;
      if (is_cut && (axis >= shape.size() || shape[axis] != stages_.back().shape[axis]))
        fail("stored stage {} differs from the last along axis {}, which tiles cut", stage, axis);
      if (axis >= shape.size()) continue;
      const Stretch own = is_cut ? boxes_.back()[axis] : Stretch::all_of(shape[axis]);
      if (boxes_[stage][axis] != own)
        fail("along axis {}, a tile must read just its own part of stored stage {}", axis, stage);
    }
  }

  bool is_stored(size_t stage) const { return std::ranges::count(stored_, stage) > 0; }

  TensorType type_of(size_t stage, const Shape& shape) const {
    return {stages_[stage].values[0].dtype(), shape};
  }

  int64_t source_of(size_t stage) const {
    return std::ssize(sources_) + static_cast<int64_t>(stage);
  }

  void emit_stage(size_t stage) {
    const Box& box = boxes_[stage];
    const Shape counts = counts_of(box);
    Sources sources = sources_;
    std::vector<int64_t> buffers(sources.size());
    std::iota(buffers.begin(), buffers.end(), 0);
    for (size_t i = 0; i < stage; ++i) {
      sources.push_back({type_of(i, is_stored(i) ? stages_[i].shape : counts_of(boxes_[i]))});
      buffers.push_back(buffers_[i]);
    }

    const bool is_last = stage + 1 == stages_.size();
    Placement placement =
        is_last ? placement_ : Placement::all_of(is_stored(stage) ? stages_[stage].shape : counts);
    if (is_last || is_stored(stage)) {
      for (size_t axis = 0; axis < box.size(); ++axis)
        placement.start[axis] = placement.start[axis] + box[axis].start;
    } else {
      buffers_[stage] = b_.buffer("stage", loops::Buffer::Role::Local,
                                  type_of(stage, {element_count(bounds_of(box))}));
    }
    for (size_t i = 0; i < stages_[stage].values.size(); ++i)
      buffers.push_back(is_last ? std::ssize(sources_) + i : buffers_[stage]);
    Choices usual;
    const ops::Compute part{counts, values_in_box(stage)};
    const loops::Kernel kernel = schedule_compute(part, sources, placement, target_, hints_, usual);
    schedules_.push_back(kernel.schedule);
    b_.run_serially(kernel, buffers);
  }

  /// With positions, its own and those in local buffers, counted from the corners of the boxes.
  Exprs values_in_box(size_t stage) const {
    Index at = axis_symbols(boxes_[stage].size());
    for (size_t axis = 0; axis < at.size(); ++axis) at[axis] = at[axis] + boxes_[stage][axis].start;
    const Exprs values =
        transform(substitute(stages_[stage].values, at_index(at)), [&](const Expr& node) {
          if (node.kind() != Expr::Kind::Load || node.source() < sources_.size()) return node;
          const size_t earlier = node.source() - sources_.size();
          if (is_stored(earlier)) return node;
          const Box& box = boxes_[earlier];
          Index index = node.index();
          for (size_t axis = 0; axis < index.size(); ++axis)
            index[axis] = index[axis] - box[axis].start;
          return load(node.dtype(), node.source(), index);
        });
    return simplify(values, within(counts_of(boxes_[stage]), {}));
  }

  Dim estimate_work() const {
    Dim work;
    for (const ops::Compute& stage : stages_) work = work + count_cycles(stage);
    return work;
  }

  std::vector<ops::Compute> stages_;
  std::vector<int64_t> tile_;
  const Sources& sources_;
  const Placement& placement_;
  const Target& target_;
  const SizeHints& hints_;
  LoopBuilder b_;
  std::vector<Box> boxes_;
  /// Where each stage but the last leaves its results.
  std::vector<int64_t> buffers_;
  std::vector<int64_t> stored_;
  std::optional<KeyAxes> key_axes_;
  std::vector<std::string> schedules_;
};

}  // namespace

loops::Kernel schedule_staged(const ops::Staged& staged, const Sources& sources,
                              const Placement& placement, const Target& target,
                              const SizeHints& hints, Choices& choices) {
  return StagedSchedule(staged, sources, placement, target, hints, choices).build();
}

}  // namespace supple::cpu
