// The CPU's schedule for windows that slide along memory, as in an image with channels first.
//
//   y[c, i, j] = sum(p, q, padded(x[c, i + p - 1, j + q - 1]) * w[c, p, q])
//     =>   parallel (c, tile of the plane):
//            image = the tile's inputs, with their padding, in rows of one pitch
//            vector n:  sums[n] = sum(p, q, image[n + p * pitch + q] * w[c, p, q])
//            y[c, i, j] = sums[i * pitch + j]
//
// A tile is then one long row, with no test of the padding and no partial vector, however narrow
// the image is. It applies to overlapping windows with a stride of at most 4 along the result's
// last axis: pooling, and convolutions with one output channel in each group. It costs the copy,
// and the sums of the positions between two rows, which are dropped.

#include <algorithm>

#include "lowering/cpu/inside.h"
#include "lowering/cpu/schedules.h"
#include "lowering/kernels/compose.h"

namespace supple::cpu {
namespace {

using Kind = LoopBuilder::Kind;

constexpr int64_t most_plane_stride = 4;
constexpr int64_t most_window_span = 1024;
constexpr int64_t most_unrolled_window = 32;
constexpr int64_t vectors_under_way = 4;
/// Of the inputs of a tile, without its halo. Those and its sums stay in the first-level cache.
constexpr int64_t tile_height = 32;
constexpr int64_t tile_width = 128;

/// Along one axis of the result, the image is read at `stride * position + dilation * tap`.
struct Slide {
  /// A plane of one row has no axis down, and an axis may have no window.
  std::optional<Dim> axis;
  std::optional<Dim> tap;
  Dim extent = 1;
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;

  int64_t span() const { return (taps - 1) * dilation + 1; }
  Dim inputs_for(const Dim& count) const { return (count - 1) * stride + span(); }

  /// What makes the image read its input of that number.
  Substitution at_input(const Dim& input) const {
    if (!axis) return {};
    if (!tap) return {{axis->name(), input}};
    return {{axis->name(), stride == 1 ? input : 0}, {tap->name(), stride == 1 ? 0 : input}};
  }
};

/// Nothing unless `image` depends on the axis and its tap only through the input that they meet.
std::optional<Slide> find_slide(const Expr& image, const Expr& sum, const Shape& shape,
                                int64_t axis) {
  Slide slide{axis_symbol(axis), {}, shape[axis]};
  const Exprs reads = nodes_of_kind({image}, Expr::Kind::Load);
  if (reads.empty()) return std::nullopt;
  const auto index = std::ranges::find_if(
      reads[0].index(), [&](const Dim& each) { return each.uses(slide.axis->name()); });
  if (index == reads[0].index().end()) return std::nullopt;
  const auto slope = [&](const Dim& along) {
    return index->coefficient_of(along.name()).value_or(0).constant().value_or(0);
  };
  for (size_t k = 0; k < sum.bound().size(); ++k) {
    if (!index->uses(sum.bound()[k].name())) continue;
    slide.tap = sum.bound()[k];
    slide.taps = sum.extents()[k].constant().value_or(0);
    slide.dilation = slope(*slide.tap);
    slide.stride = slope(*slide.axis);
  }
  if (!slide.tap) return slide;
  if (std::min({slide.taps, slide.stride, slide.dilation}) < 1 ||
      slide.stride > most_plane_stride || std::max(slide.taps, slide.dilation) > most_window_span ||
      slide.span() > most_window_span) {
    return std::nullopt;
  }
  const Dim input = symbol("_input");
  const Expr again =
      substitute(substitute(image, slide.at_input(input)),
                 {{input.name(), *slide.axis * slide.stride + *slide.tap * slide.dilation}});
  return again == image ? std::optional(slide) : std::nullopt;
}

struct Planes {
  Expr sum;
  /// The part of its terms that slides.
  Expr image;
  Slide down;
  Slide across;
};

std::optional<Planes> match_planes(const ops::Compute& compute, const Sources& sources) {
  const Exprs reductions = nodes_of_kind(compute.values, Expr::Kind::Reduce);
  const auto last = innermost_axis(compute.shape);
  if (reductions.size() != 1 || !last || !reductions[0].simple_combiner() ||
      !nodes_of_kind(compute.values, Expr::Kind::Lookup).empty() ||
      is_conditional(reductions[0], compute.values)) {
    return std::nullopt;
  }
  const Expr& sum = reductions[0];
  const Dim lane = axis_symbol(*last);
  Expr image = sum.values()[0];
  Expr weight = literal(sum.dtype(), 1);
  if (image.is(Fn::Multiply) && image.operands()[0].uses(lane) != image.operands()[1].uses(lane)) {
    const bool is_first = image.operands()[0].uses(lane);
    weight = image.operands()[is_first ? 1 : 0];
    image = Expr(image.operands()[is_first ? 0 : 1]);
  }
  const auto across = find_slide(image, sum, compute.shape, *last);
  if (!across) return std::nullopt;
  for (const Expr& read : nodes_of_kind({image}, Expr::Kind::Load)) {
    if (read.uses(lane) && stride_of(read, lane, sources) != Dim(across->stride))
      return std::nullopt;
  }
  Planes planes{sum, image, {}, *across};
  const auto above = innermost_axis({compute.shape.begin(), compute.shape.begin() + *last});
  if (above && !weight.uses(axis_symbol(*above))) {
    const auto down = find_slide(image, sum, compute.shape, *above);
    if (down && (!down->tap || down->tap != across->tap)) planes.down = *down;
  }
  for (int64_t axis = 0; axis < std::ssize(compute.shape); ++axis) {
    if (compute.shape[axis] != 1 && !image.uses(axis_symbol(axis))) return std::nullopt;
  }
  const bool overlaps = across->taps > across->stride || planes.down.taps > planes.down.stride;
  return overlaps ? std::optional(planes) : std::nullopt;
}

class PlaneSchedule {
 public:
  PlaneSchedule(const ops::Compute& compute, const Planes& planes, const Sources& sources,
                const Placement& placement, int64_t lanes)
      : compute_(compute),
        sum_(planes.sum),
        image_(planes.image),
        down_(planes.down),
        across_(planes.across),
        sources_(sources),
        placement_(placement),
        lanes_(lanes),
        width_(vectors_under_way * lanes),
        height_(down_.axis ? tile_height / down_.stride : 1),
        length_((down_.axis ? 1 : tile_height / 2) * tile_width),
        b_(sources, placement.whole, compute.values, lanes) {
    for (size_t k = 0; k < sum_.bound().size(); ++k) {
      if (sum_.bound()[k] == down_.tap || sum_.bound()[k] == across_.tap) continue;
      layer_indices_.push_back(sum_.bound()[k]);
      layers_.push_back(sum_.extents()[k]);
    }
    const int64_t most_pitch = length_ + (across_.span() - 1) / across_.stride;
    const int64_t most_rows = height_ + (down_.span() - 1) / down_.stride;
    // The last vectors of the sums, and of the copy, reach past the rows.
    phase_size_ = (most_rows * most_pitch + width_) * across_.stride + across_.span() + lanes_;
    inputs_ = b_.local("image", image_.dtype(), down_.stride * phase_size_);
    sums_ = b_.local("sums", sum_.dtype(), height_ * most_pitch + width_);
  }

  loops::Kernel build() {
    const Index axes = axis_symbols(compute_.shape.size());
    Shape tasks = compute_.shape;
    for (size_t axis = 0; axis < axes.size(); ++axis) {
      if (axes[axis] == down_.axis) tasks[axis] = ceil_div(tasks[axis], height_);
      if (axes[axis] == across_.axis) tasks[axis] = ceil_div(tasks[axis], length_);
    }
    b_.nest(Kind::Parallel, "task", tasks, [&](const Index& task) {
      plane_ = at_index(task);
      top_ = down_.axis ? plane_.extract(down_.axis->name()).mapped() * height_ : 0;
      left_ = plane_.extract(across_.axis->name()).mapped() * length_;
      rows_ = b_.let("rows", min(down_.extent - top_, height_));
      columns_ = b_.let("columns", min(across_.extent - left_, length_));
      pitch_ = columns_ + (across_.span() - 1) / across_.stride;
      if (!layers_.empty()) each_sum([&](const Dim& n) { b_.store(sums_, n, identity()); });
      b_.nest(Kind::Serial, "k", layers_, [&](const Index& layer) {
        for (size_t i = 0; i < layer.size(); ++i) plane_[layer_indices_[i].name()] = layer[i];
        copy_inputs();
        each_sum([&](const Dim& n) { add_window(n); });
      });
      store_results();
    });
    return b_.finish("planes", count_cycles(compute_));
  }

 private:
  Expr identity() { return b_.lower(placed(sum_.identities()[0], {})); }

  Expr placed(const Expr& value, Substitution at) const {
    at.insert(plane_.begin(), plane_.end());
    return flatten_loads({substitute(value, at)}, sources_)[0];
  }

  /// Input rows that are a stride apart follow each other, so that the next result's row is always
  /// one pitch further on.
  Dim start_of_row(const Dim& row) const {
    return row % down_.stride * phase_size_ + row / down_.stride * pitch_ * across_.stride;
  }

  void copy_inputs() {
    const Dim count = across_.inputs_for(columns_);
    b_.loop(Kind::Serial, "r", down_.inputs_for(rows_), [&](const Dim& row) {
      const Dim column = symbol("_input");
      Substitution at = across_.at_input(left_ * across_.stride + column);
      at.merge(down_.at_input(top_ * down_.stride + row));
      const Expr input = placed(image_, at);
      const Dim start = b_.let("start", start_of_row(row));
      const auto copy = [&](const Expr& value, const Dim& begin, const Dim& end) {
        b_.vector_loop(end - begin, lanes_, [&](const Dim& i) {
          b_.store(inputs_, start + begin + i,
                   b_.lower(substitute(value, {{column.name(), begin + i}})));
        });
      };
      const bool is_padded =
          input.kind() == Expr::Kind::Guard && input.operands()[1].kind() == Expr::Kind::Literal;
      const auto inside = is_padded ? find_inside(input.condition(), column, count) : std::nullopt;
      if (!inside) return copy(input, 0, count);
      const Dim begin = b_.let("begin", inside->begin);
      const Dim end = b_.let("end", inside->end);
      // Masked stores are slow, so whole vectors of padding reach into what is written next.
      const auto pad = [&](const Dim& first, const Dim& last) {
        copy(input.operands()[1], first, first + ceil_div(last - first, lanes_) * lanes_);
      };
      pad(0, begin);
      b_.branch(holds_between(input.condition(), column, begin, end), [&] {
        const Dim whole = begin + (end - begin) / lanes_ * lanes_;
        copy(input.operands()[0], begin, whole);
        copy(guard(lt(column, end), input.operands()[0], input.operands()[1]), whole,
             whole + lanes_);
      });
      pad(end, count);
    });
  }

  void each_sum(const std::function<void(const Dim&)>& body) {
    b_.loop(Kind::Serial, "v", ceil_div((rows_ - 1) * pitch_ + columns_, width_),
            [&](const Dim& v) {
              b_.vector_loop(width_, width_, [&](const Dim& lane) { body(v * width_ + lane); });
            });
  }

  void add_window(const Dim& n) {
    const Expr total = b_.declare(layers_.empty() ? identity() : b_.read(sums_, n));
    const auto kind_for = [](int64_t taps) {
      return taps <= most_unrolled_window ? Kind::Unrolled : Kind::Serial;
    };
    b_.loop(kind_for(down_.taps * across_.taps), "k", down_.taps, [&](const Dim& p) {
      b_.loop(kind_for(across_.taps), "k", across_.taps, [&](const Dim& q) {
        Substitution at;
        if (down_.tap) at[down_.tap->name()] = p;
        if (across_.tap) at[across_.tap->name()] = q;
        const Expr input = b_.declare(b_.read(
            inputs_, start_of_row(p * down_.dilation) + n * across_.stride + q * across_.dilation));
        Expr term = input;
        if (sum_.values()[0] != image_) {
          const Exprs& factors = sum_.values()[0].operands();
          term = input * b_.lower(placed(factors[factors[0] == image_ ? 1 : 0], at));
        }
        b_.assign(total, call(*sum_.simple_combiner(), {total, term}));
      });
    });
    b_.store(sums_, n, total);
  }

  void store_results() {
    b_.vector_loop(columns_, lanes_, [&](const Dim& column) {
      b_.loop(Kind::Serial, "r", rows_, [&](const Dim& row) {
        Substitution at = plane_;
        at[across_.axis->name()] = left_ + column;
        if (down_.axis) at[down_.axis->name()] = top_ + row;
        const Exprs values = replace(compute_.values, [&](const Expr& node) {
          if (node == sum_) return b_.read(sums_, row * pitch_ + column);
          return node.kind() == Expr::Kind::Load ? flatten_loads({node}, sources_)[0] : Expr();
        });
        b_.store_outputs(placement_.offset().substitute(at), substitute(values, at));
      });
    });
  }

  const ops::Compute& compute_;
  Expr sum_;
  Expr image_;
  Slide down_;
  Slide across_;
  const Sources& sources_;
  const Placement& placement_;
  int64_t lanes_;
  int64_t width_;
  /// The most rows and columns of results that a tile has.
  int64_t height_;
  int64_t length_;
  LoopBuilder b_;
  /// The sum's other indices, such as the input channel. Each has an image of its own.
  Index layer_indices_;
  Shape layers_;
  int64_t phase_size_;
  int64_t inputs_;
  int64_t sums_;

  /// The current task: its indices but for the two that slide, and its tile.
  Substitution plane_;
  Dim top_;
  Dim left_;
  Dim rows_;
  Dim columns_;
  Dim pitch_;
};

}  // namespace

std::optional<loops::Kernel> schedule_planes(const ops::Compute& compute, const Sources& sources,
                                             const Placement& placement, const Target& target) {
  const int64_t lanes = count_lanes(compute.values, target);
  const auto planes = lanes > 1 ? match_planes(compute, sources) : std::nullopt;
  if (!planes) return std::nullopt;
  // With a few results in each plane, the copy and the idle lanes would be most of the work.
  const Dim results = (planes->down.tap ? planes->down.extent : 1) * planes->across.extent;
  const LastAxis last = planes->across.taps > lanes / 2 ? LastAxis::Short : LastAxis::Any;
  return either(lt(results, lanes), schedule_loop_nest(compute, sources, placement, target, last),
                PlaneSchedule(compute, *planes, sources, placement, lanes).build());
}

}  // namespace supple::cpu
