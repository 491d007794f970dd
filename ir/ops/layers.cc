#include "ir/ops/layers.h"

#include <algorithm>

namespace supple::ops {
namespace {

Shape joined(Shape front, const Shape& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Shape tail(const Shape& dims, size_t skipped) { return {dims.begin() + skipped, dims.end()}; }

/// The positions of a window over an image.
class Windows {
 public:
  Windows(Definition& d, Operand image, Shape window, Sliding sliding, bool ceil_mode = false)
      : image_(std::move(image)), window_(std::move(window)), sliding_(std::move(sliding)) {
    const size_t rank = window_.size();
    if (rank == 0 || image_.rank() != rank + 2) {
      fail("a window of {} axes needs an image of rank {}, not {}", rank, rank + 2, image_);
    }
    auto complete = [&](auto& list, int64_t usual, const char* what) {
      if (list.empty()) list.assign(rank, usual);
      if (list.size() != rank) fail("{} {} are given for {} axes", list.size(), what, rank);
    };
    complete(sliding_.strides, 1, "strides");
    complete(sliding_.dilations, 1, "dilations");
    complete(sliding_.pad_before, 0, "pads");
    complete(sliding_.pad_after, 0, "pads");
    for (size_t i = 0; i < rank; ++i) shape_.push_back(count_positions(d, i, ceil_mode));
  }

  const Shape& window() const { return window_; }
  /// The spatial sizes of the result.
  const Shape& shape() const { return shape_; }

  /// The element at `tap` of the window at `position`, or `outside` in the padding.
  Expr read(const Dim& batch, const Dim& channel, const Index& position, const Index& tap,
            const Expr& outside) const {
    return read(image_, joined({batch, channel}, position), 0, tap, outside);
  }

  /// How many taps of the window at `position` lie in the image, with or without its padding.
  Expr count_taps(DType dtype, const Index& position, bool with_padding) const {
    Expr count;
    for (size_t i = 0; i < window_.size(); ++i) {
      auto taps_before = [&](const Dim& bound) {
        const Dim taps = ceil_div(bound - start(i, position[i]), sliding_.dilations[i]);
        return min(max(taps, 0), window_[i]);
      };
      const Dim along = taps_before(size(i) + (with_padding ? sliding_.pad_after[i] : 0)) -
                        taps_before(with_padding ? -sliding_.pad_before[i] : 0);
      // A factor for each axis can stand outside the loops of the others.
      count = count ? count * cast(dtype, index_value(along)) : cast(dtype, index_value(along));
    }
    return count;
  }

  /// Combines each window's elements, and gives `finish` of that and its position. A large window
  /// is taken one axis at a time, so that neighbours share their partial results.
  Operand pool(Definition& d, Fn combiner, const Expr& outside,
               const std::function<Expr(const Expr&, const Index&)>& finish) const {
    const bool is_separated = gains_from_separating();
    Operand image = image_;
    for (size_t first = 0, end = 0; end < window_.size(); first = end) {
      end = is_separated ? first + 1 : window_.size();
      Shape shape = image.shape;
      std::copy(&shape_[first], &shape_[end - 1] + 1, &shape[first + 2]);
      image = d.tabulate(shape, [&](const Index& at) {
        const Expr total =
            d.reduce(combiner, {&window_[first], &window_[end - 1] + 1},
                     [&](const Index& tap) { return read(image, at, first, tap, outside); });
        return end == window_.size() ? finish(total, tail(at, 2)) : total;
      });
    }
    return image;
  }

 private:
  /// The window slides only along the spatial axes from `first` on that `tap` has.
  Expr read(const Operand& image, Index index, size_t first, const Index& tap,
            const Expr& outside) const {
    Cond inside;
    for (size_t i = first; i < first + tap.size(); ++i) {
      Dim& at = index[i + 2];
      at = start(i, at) + tap[i - first] * sliding_.dilations[i];
      if (sliding_.pad_before[i] != 0) inside = inside && ge(at, 0);
      if (sliding_.pad_after[i] != 0 || overhangs_) inside = inside && lt(at, size(i));
    }
    return guard(inside, image(index), outside);
  }

  /// Whether that halves the taps per result, which repays the tensors in between.
  bool gains_from_separating() const {
    double together = 1;
    double apart = 0;
    for (size_t i = 0; i < window_.size(); ++i) {
      const auto taps = static_cast<double>(window_[i].constant().value_or(1));
      together *= taps;
      apart = apart * static_cast<double>(sliding_.strides[i]) + taps;
    }
    return together > 2 * apart;
  }

  const Dim& size(size_t axis) const { return image_.shape[axis + 2]; }
  Dim start(size_t axis, const Dim& position) const {
    return position * sliding_.strides[axis] - sliding_.pad_before[axis];
  }

  Dim count_positions(Definition& d, size_t axis, bool ceil_mode) {
    const int64_t stride = sliding_.strides[axis];
    if (stride < 1 || sliding_.dilations[axis] < 1) fail("strides and dilations must be positive");
    d.require(ge(window_[axis], 1), "the window is empty");
    const Dim span = (window_[axis] - 1) * sliding_.dilations[axis] + 1;
    const Dim padded = sliding_.pad_before[axis] + size(axis) + sliding_.pad_after[axis];
    const int64_t overhang = ceil_mode ? stride - 1 : 0;
    overhangs_ = overhangs_ || overhang > 0;
    d.require(
        ge(padded + overhang, span),
        fmt::format("axis {} has size {{}} with its padding, but the window spans {{}}", axis + 2),
        {padded, span});
    const Dim count = (padded + overhang - span) / stride + 1;
    return ceil_mode ? min(count, ceil_div(sliding_.pad_before[axis] + size(axis), stride)) : count;
  }

  Operand image_;
  Shape window_;
  Sliding sliding_;
  Shape shape_;
  bool overhangs_ = false;
};

Windows pooling_windows(Definition& d, const Operand& x, const Pooling& pooling) {
  return {d, x, Shape(pooling.window.begin(), pooling.window.end()), pooling.sliding,
          pooling.ceil_mode};
}

}  // namespace

Operand MatMul::define(Definition& d, const Operand& a, const Operand& b) const {
  if (a.rank() < 2 || b.rank() < 2) fail("it takes matrices, not {} and {}", a, b);
  const Dim depth = d.same_dim(a.dim(-1), b.dim(-2), "inner dimensions");
  const Shape batch =
      d.broadcast({a.shape.begin(), a.shape.end() - 2}, {b.shape.begin(), b.shape.end() - 2});
  return d.tabulate(joined(batch, {a.dim(-2), b.dim(-1)}), [&](const Index& at) {
    const Index outer(at.begin(), at.end() - 2);
    auto read = [&](const Operand& x, const Dim& row, const Dim& column) {
      return x.broadcast_at(joined(outer, {row, column}), joined(batch, {x.dim(-2), x.dim(-1)}));
    };
    return d.sum({depth}, [&](const Index& k) {
      return read(a, at[batch.size()], k[0]) * read(b, k[0], at.back());
    });
  });
}

Attributes Conv::attributes() {
  Attributes all = sliding.attributes();
  all.push_back({"groups", &groups});
  return all;
}

Operand Conv::define(Definition& d, const Operand& x, const Operand& weights) const {
  if (weights.rank() < 3 || weights.rank() != x.rank()) {
    fail("the image is {}, but the weights are {}", x, weights);
  }
  if (groups < 1) fail("there are {} groups", groups);
  const Windows windows(d, x, tail(weights.shape, 2), sliding);
  const Dim& depth = weights.shape[1];
  const Dim& channels = weights.shape[0];
  d.same_dim(x.shape[1], depth * groups, "the input channels of the image and the weights");
  d.require(eq(channels % groups, 0), "{} output channels don't divide into {} groups",
            {channels, groups});
  const Dim per_group = d.facts().simplify(channels / groups);

  auto convolve = [&](const Dim& batch, const Dim& group, const Dim& channel, const Index& at) {
    return d.sum(joined(windows.window(), {depth}), [&](const Index& k) {
      const Index tap(k.begin(), k.end() - 1);
      return windows.read(batch, group * depth + k.back(), at, tap, literal(x.dtype, 0)) *
             weights(joined({channel, k.back()}, tap));
    });
  };
  const Shape shape = joined({x.shape[0], channels}, windows.shape());
  if (groups == 1 || per_group == 1) {
    return d.tabulate(shape, [&](const Index& at) {
      return convolve(at[0], groups == 1 ? 0 : at[1], at[1], tail(at, 2));
    });
  }
  // With an axis for the group, each group is a product of matrices.
  const Operand grouped =
      d.tabulate(joined({x.shape[0], groups, per_group}, windows.shape()), [&](const Index& at) {
        return convolve(at[0], at[1], at[1] * per_group + at[2], tail(at, 3));
      });
  return d.tabulate(shape, [&](const Index& at) {
    return grouped(joined({at[0], at[1] / per_group, at[1] % per_group}, tail(at, 2)));
  });
}

Attributes Pooling::attributes() {
  Attributes all = sliding.attributes();
  all.insert(all.begin(), {"window", &window});
  all.push_back({"ceil_mode", &ceil_mode});
  return all;
}

Operand MaxPool::define(Definition& d, const Operand& x) const {
  return pooling_windows(d, x, pooling)
      .pool(d, Fn::Max, lowest(x.dtype), [](const Expr& most, const Index&) { return most; });
}

Attributes AveragePool::attributes() {
  Attributes all = pooling.attributes();
  all.push_back({"count_padding", &count_padding});
  return all;
}

Operand AveragePool::define(Definition& d, const Operand& x) const {
  const Windows windows = pooling_windows(d, x, pooling);
  return windows.pool(d, Fn::Add, literal(x.dtype, 0), [&](const Expr& total, const Index& at) {
    return total / windows.count_taps(x.dtype, at, count_padding);
  });
}

Operand BatchNorm::define(Definition& d, const Operand& x, const Operand& scale,
                          const Operand& bias, const Operand& mean, const Operand& variance) const {
  for (const Operand* statistic : {&scale, &bias, &mean, &variance}) {
    if (statistic->rank() != 1) fail("{} is not one value per channel", *statistic);
    d.same_dim(x.dim(1), statistic->shape[0], "channel counts");
  }
  const DType wide = is_float(x.dtype) ? x.dtype : DType::F32;
  const Operand factor = d.tabulate({x.dim(1)}, [&](const Index& at) {
    return cast(wide, scale(at)) /
           call(Fn::Sqrt, {cast(wide, variance(at)) + literal(wide, epsilon)});
  });
  return d.tabulate(x.shape, [&](const Index& at) {
    const Index channel{at[1]};
    const Expr centred = cast(wide, x(at)) - cast(wide, mean(channel));
    return cast(x.dtype, centred * factor(channel) + cast(wide, bias(channel)));
  });
}

}  // namespace supple::ops
