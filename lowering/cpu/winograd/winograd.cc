// Computes a convolution with a small window from fewer products, a tile of results at a time.
//
//   y = relu(conv(x, w))   =>   spoilt = tiles whose inputs differ too much in size
//                               v = transform(x)
//                               m = products(v, transform(w))
//                               y = relu(spoilt ? conv(x, w) : transform_back(m))
//
// The transforms mix all the inputs of a tile, so each result gets the rounding error of the
// largest, and any NaN or infinity. A tile is therefore summed directly, with the original weights,
// unless all its inputs are finite and near the scale of each of its windows.
//
// It applies to f32 convolutions with constant weights, 3 or 5 taps and no stride, where plan.cc's
// cost model says that it pays. It costs the transformed weights, up to four times the original.

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <map>
#include <unordered_map>

#include "ir/interpreter.h"
#include "ir/rewriter.h"
#include "lowering/cpu/winograd/minimal_filter.h"
#include "lowering/cpu/winograd/plan.h"
#include "lowering/passes.h"
#include "transforms/analysis/access.h"
#include "transforms/analysis/contractions.h"
#include "transforms/analysis/rare_forms.h"
#include "transforms/dataflow.h"

namespace supple {
namespace {

using winograd::Convolution;
using winograd::Slide;

/// How many times the scale of a window the largest input of its tile may be. A window's scale is
/// the mean, over its positions, of the largest magnitude among the channels, each times its
/// influence.
constexpr double most_contrast = 16;
/// Up to these, no transform or sum overflows.
constexpr double largest_input = 0x1p64;
constexpr double largest_weight = 0x1p24;
constexpr float least_influence = 0x1p-40F;

/// The one of `choices` at `index`.
Expr choose(const Dim& index, const Exprs& choices) {
  Expr chosen = choices.back();
  for (int64_t i = std::ssize(choices) - 2; i >= 0; --i)
    chosen = guard(eq(index, i), choices[i], chosen);
  return chosen;
}

/// A patch of values with one axis for each slide, which gets transformed along each in turn.
class Patch {
 public:
  using Position = std::vector<int64_t>;

  Patch(const std::vector<MinimalFilter>& filters,
        const std::function<Expr(const Position&)>& element) {
    for (const MinimalFilter& filter : filters) sizes_.push_back(filter.size());
    for (const Position& at : positions_in(sizes_)) values_[at] = element(at);
  }

  void transform(size_t axis, const std::function<Exprs(const Exprs&)>& along) {
    std::map<Position, Expr> next;
    Position others = sizes_;
    const int64_t length = std::exchange(others[axis], 1);
    for (Position at : positions_in(others)) {
      Exprs line;
      for (at[axis] = 0; at[axis] < length; ++at[axis]) line.push_back(values_.at(at));
      line = along(line);
      sizes_[axis] = std::ssize(line);
      for (at[axis] = 0; at[axis] < line.size(); ++at[axis]) next[at] = line[at[axis]];
    }
    values_ = std::move(next);
  }

  Expr at(const Index& index, Position known = {}) const {
    if (known.size() == index.size()) return values_.at(known);
    const size_t axis = known.size();
    Exprs choices;
    for (known.push_back(0); known.back() < sizes_[axis]; ++known.back())
      choices.push_back(at(index, known));
    return choose(index[axis], choices);
  }

 private:
  Position sizes_;
  std::map<Position, Expr> values_;
};

/// Transforms the leading axes, which are the taps, and rounds only once.
Tensor transform_weights(const Tensor& weights, const std::vector<MinimalFilter>& filters) {
  std::vector<int64_t> shape = weights.shape();
  std::vector<std::vector<double>> matrix{{1}};
  for (size_t axis = 0; axis < filters.size(); ++axis) {
    std::vector<std::vector<double>> larger;
    for (const std::vector<double>& row : matrix) {
      for (int64_t factor = 0; factor < filters[axis].size(); ++factor) {
        std::vector<double>& wider = larger.emplace_back();
        for (const double scale : row) {
          for (int64_t tap = 0; tap < filters[axis].taps(); ++tap)
            wider.push_back(scale * filters[axis].weight(factor, tap));
        }
      }
    }
    matrix = std::move(larger);
    shape[axis] = filters[axis].size();
  }
  Tensor result = Tensor::uninitialized(DType::F32, shape);
  const int64_t count = result.size() / std::ssize(matrix);
  const auto* taps = reinterpret_cast<const float*>(weights.data());
  auto* next = reinterpret_cast<float*>(result.data());
  for (const std::vector<double>& row : matrix) {
    for (int64_t i = 0; i < count; ++i) {
      double sum = 0;
      for (size_t tap = 0; tap < row.size(); ++tap) sum += row[tap] * taps[tap * count + i];
      *next++ = static_cast<float>(sum);
    }
  }
  return result;
}

/// How much each input channel counts: the most that any column weighs it, relative to that
/// column's largest weight. A channel in large units, with weights to match, then hides nothing in
/// the others.
Tensor find_influences(const Tensor& weights, size_t slides) {
  const int64_t columns = weights.shape().back();
  const std::span<const float> values = weights.values<float>();
  std::vector<float> largest(columns, FLT_MIN);
  for (size_t i = 0; i < values.size(); ++i)
    largest[i % columns] = std::max(largest[i % columns], std::abs(values[i]));
  Tensor influences = Tensor::uninitialized(
      DType::F32, {weights.shape().begin() + slides, weights.shape().end() - 1});
  const std::span<float> most = influences.values<float>();
  std::ranges::fill(most, least_influence);
  for (size_t row = 0; row < values.size() / columns; ++row) {
    float& influence = most[row % most.size()];
    for (int64_t i = 0; i < columns; ++i)
      influence = std::max(influence, std::abs(values[row * columns + i]) / largest[i]);
  }
  return influences;
}

/// What the tiles need of a tensor of weights.
struct Prepared {
  Tensor transformed;
  Tensor influences;
};

/// Emits the stages. The transformed inputs and the products have the axes (factors..., tiles...,
/// depth or column).
class Transformer {
 public:
  Transformer(const ops::Compute& compute, const Convolution& convolution,
              std::vector<MinimalFilter> filters)
      : compute_(compute),
        convolution_(convolution),
        c_(convolution.contraction),
        filters_(std::move(filters)) {
    for (const MinimalFilter& filter : filters_) tiles_.emplace_back(filter.size());
    for (const int64_t axis : c_.row_axes)
      tiles_.push_back(ceil_div(compute.shape[axis], step(axis)));
  }

  /// Gathers the weights as (taps..., depth..., column).
  ops::Compute gather_weights() const {
    const Expr& sum = c_.sums[0];
    Shape shape;
    Substitution at;
    auto add_axis = [&](const Dim& index, const Dim& extent) {
      at[index.name()] = axis_symbol(std::ssize(shape));
      shape.push_back(extent);
    };
    for (const Slide& slide : convolution_.slides) add_axis(sum.bound()[slide.tap], slide.taps);
    for (size_t i = 0; i < convolution_.depth.size(); ++i)
      add_axis(convolution_.depth[i], convolution_.depth_extents[i]);
    add_axis(axis_symbol(c_.column_axis), compute_.shape[c_.column_axis]);
    return {shape, {substitute(load(DType::F32, 0, c_.columns[0].index()), at)}};
  }

  Vars emit(BlockBuilder& b, Vars args, const Prepared& weights) const {
    // First, since that leaves the input in the cache for its transform.
    const Var spoilt = find_spoilt_tiles(b, find_peaks(b, args, weights.influences));
    const Var inputs =
        emit_compute(b, joined(tiles_, convolution_.depth_extents), {transformed_input()}, args)[0];
    args.push_back(emit_compute(b, joined(tiles_, {compute_.shape[c_.column_axis]}), {product()},
                                {inputs, b.constant(weights.transformed)})[0]);
    const Expr sum = transformed_product(std::ssize(args) - 1);
    const Exprs by_tiles = replace(
        compute_.values, [&](const Expr& node) { return node == c_.sums[0] ? sum : Expr(); });
    args.push_back(spoilt);
    const RareForm form{load(DType::Bool, std::ssize(args) - 1, own_tile()), by_tiles,
                        compute_.values};
    return emit_compute(b, compute_.shape, form.values(), args);
  }

 private:
  static Shape joined(Shape front, const Shape& back) {
    front.insert(front.end(), back.begin(), back.end());
    return front;
  }

  const MinimalFilter* filter_along(int64_t axis) const {
    const auto slide = std::ranges::find(convolution_.slides, axis, &Slide::axis);
    return slide == convolution_.slides.end() ? nullptr
                                              : &filters_[slide - convolution_.slides.begin()];
  }
  int64_t step(int64_t axis) const {
    return filter_along(axis) ? filter_along(axis)->outputs() : 1;
  }
  int64_t taps(int64_t axis) const { return filter_along(axis) ? filter_along(axis)->taps() : 1; }

  /// The tile that holds a result.
  Index own_tile() const {
    Index tile;
    for (const int64_t axis : c_.row_axes) tile.push_back(axis_symbol(axis) / step(axis));
    return tile;
  }

  /// The largest weighted magnitude over the depth, at each position of the padded input.
  Var find_peaks(BlockBuilder& b, Vars args, const Tensor& influences) const {
    args.push_back(b.constant(influences));
    const Expr influence = load(DType::F32, std::ssize(args) - 1, convolution_.depth);
    Shape shape;
    Substitution at;
    for (const int64_t axis : c_.row_axes) {
      at[axis_symbol(axis).name()] = axis_symbol(std::ssize(shape));
      shape.push_back(compute_.shape[axis] + taps(axis) - 1);
    }
    for (const Slide& slide : convolution_.slides) at[c_.sums[0].bound()[slide.tap].name()] = 0;
    const Expr zero = literal(DType::F32, 0);
    const Expr input = substitute(c_.rows, at);
    const bool pads_whole_depth = input.kind() == Expr::Kind::Guard &&
                                  std::ranges::none_of(convolution_.depth, [&](const Dim& k) {
                                    return input.condition().uses(k.name());
                                  });
    const Expr peak =
        reduce(simple_reducer(Fn::Max, DType::F32), convolution_.depth, convolution_.depth_extents,
               {call(Fn::Abs, {pads_whole_depth ? load_in(input) : input}) * influence});
    return emit_compute(b, shape, {pads_whole_depth ? guard(input.condition(), peak, zero) : peak},
                        args)[0];
  }

  Var find_spoilt_tiles(BlockBuilder& b, const Var& peaks) const {
    Shape results;
    Shape window;
    Shape inputs;
    for (const int64_t axis : c_.row_axes) {
      results.emplace_back(step(axis));
      window.emplace_back(taps(axis));
      inputs.emplace_back(step(axis) + taps(axis) - 1);
    }
    // The position of one of the tile's `count` results or inputs. Those that overhang stand for
    // the last.
    const auto position = [&](const Index& offset, const Shape& count) {
      Index at;
      for (size_t i = 0; i < offset.size(); ++i) {
        const Dim last = compute_.shape[c_.row_axes[i]] - 1 + count[i] - results[i];
        at.push_back(min(axis_symbol(i) * results[i] + offset[i], last));
      }
      return at;
    };
    Definition d({}, Analyzer());
    const Expr largest = d.reduce(Fn::Max, inputs, [&](const Index& input) {
      return load(DType::F32, 0, position(input, inputs));
    });
    const Expr least_total = d.reduce(Fn::Min, results, [&](const Index& result) {
      return d.sum(window, [&](const Index& tap) {
        Index at = position(result, results);
        for (size_t i = 0; i < at.size(); ++i) at[i] = at[i] + tap[i];
        return load(DType::F32, 0, at);
      });
    });
    const auto window_size = static_cast<double>(element_count(window).constant().value());
    const Expr limit =
        call(Fn::Min, {least_total * literal(DType::F32, most_contrast / window_size),
                       literal(DType::F32, largest_input)});
    // A NaN fails the comparison.
    const Expr is_spoilt = call(Fn::Not, {call(Fn::LessEqual, {largest, limit})});
    return emit_compute(b, {tiles_.begin() + std::ssize(filters_), tiles_.end()}, {is_spoilt},
                        {peaks})[0];
  }

  Expr transformed_input() const {
    Substitution first;
    auto next_axis = std::ssize(filters_);
    for (const int64_t axis : c_.row_axes)
      first[axis_symbol(axis).name()] = axis_symbol(next_axis++) * step(axis);
    for (const Dim& index : convolution_.depth) first[index.name()] = axis_symbol(next_axis++);

    Patch patch(filters_, [&](const Patch::Position& offset) {
      Substitution at = first;
      Cond is_needed;  // the last tile may overhang
      for (size_t i = 0; i < offset.size(); ++i) {
        const auto [axis, tap, length] = convolution_.slides[i];
        Dim& position = at[axis_symbol(axis).name()];
        position = position + offset[i];
        at[c_.sums[0].bound()[tap].name()] = 0;
        if (offset[i] >= length)
          is_needed = is_needed && lt(position, compute_.shape[axis] + length - 1);
      }
      const Cond inside = c_.rows.kind() == Expr::Kind::Guard ? c_.rows.condition() : Cond();
      return guard(is_needed && inside.substitute(at), substitute(load_in(c_.rows), at),
                   literal(DType::F32, 0));
    });
    for (size_t i = 0; i < filters_.size(); ++i) {
      patch.transform(i, [&](const Exprs& line) { return filters_[i].transform_inputs(line); });
    }
    return patch.at(axis_symbols(filters_.size()));
  }

  Expr product() const {
    const Index& depth = convolution_.depth;
    const Expr input = load(DType::F32, 0, joined(axis_symbols(tiles_.size()), depth));
    const Expr weight = load(
        DType::F32, 1,
        joined(joined(axis_symbols(filters_.size()), depth), {axis_symbol(std::ssize(tiles_))}));
    return reduce(simple_reducer(Fn::Add, DType::F32), depth, convolution_.depth_extents,
                  {input * weight});
  }

  Expr transformed_product(int64_t source) const {
    const Index tile = joined(own_tile(), {axis_symbol(c_.column_axis)});
    Patch patch(filters_, [&](const Patch::Position& factor) {
      return load(DType::F32, source, joined({factor.begin(), factor.end()}, tile));
    });
    Index within_tile;
    for (size_t i = 0; i < filters_.size(); ++i) {
      patch.transform(i, [&](const Exprs& line) { return filters_[i].transform_products(line); });
      within_tile.push_back(axis_symbol(convolution_.slides[i].axis) % filters_[i].outputs());
    }
    return patch.at(within_tile);
  }

  const ops::Compute& compute_;
  const Convolution& convolution_;
  const Contraction& c_;
  std::vector<MinimalFilter> filters_;
  Shape tiles_;
};

/// Why a convolution that matches keeps its direct form. It is empty if it does not.
std::string_view why_direct(const Convolution& convolution, const Tensor& weights,
                            const winograd::Plan& plan) {
  const auto planned = plan.find(weights.data());
  if (planned == plan.end())
    return "the transforms would cost more than they save, at its channel counts and hinted sizes";
  if (!has_tiles(convolution, planned->second.size))
    return "it shares its weights with a convolution whose window is smaller";
  const bool is_bounded = std::ranges::all_of(
      weights.values<float>(), [](float w) { return std::abs(w) <= largest_weight; });
  return is_bounded ? "" : "a weight is NaN, or so large that a transform could overflow";
}

void explain_direct_forms(const Block& body, const winograd::Plan& plan, const Remarks& remarks) {
  const Dataflow flow(body);
  for_each_binding(body, [&](const Binding& binding) {
    const auto* compute = binding.op.as<ops::Compute>();
    if (compute == nullptr) return;
    const Sources sources = sources_of(flow, binding.args);
    std::string_view reason;
    if (const auto convolution = winograd::match_convolution(*compute, sources)) {
      const Var& weights = binding.args[convolution->contraction.columns[0].source()];
      reason = why_direct(*convolution, *flow.constant(weights), plan);
    } else {
      reason = winograd::why_no_match(*compute, sources);
    }
    if (!reason.empty()) remarks.declined(binding, reason);
  });
}

class Winograd {
 public:
  explicit Winograd(winograd::Plan plan) : plan_(std::move(plan)) {}

  Replacement operator()(BlockBuilder& b, const ops::Compute& compute, const Vars& args) {
    const auto convolution = winograd::match_convolution(compute, sources_of(b, args));
    if (!convolution) return unchanged;
    const Tensor source =
        b.constant_value(args[convolution->contraction.columns[0].source()]).value();
    if (!why_direct(*convolution, source, plan_).empty()) return unchanged;
    const winograd::Choice choice = plan_.at(source.data());

    std::vector<MinimalFilter> filters;
    for (const Slide& slide : convolution->slides)
      filters.emplace_back(choice.size + 1 - slide.taps, slide.taps);
    const Transformer tiled(compute, *convolution, filters);
    return b.if_else(
        suits_direct_form(*convolution, compute.shape, choice),
        [&] { return b.emit_all(compute, args); },
        [&] { return tiled.emit(b, args, prepared(source, tiled.gather_weights(), filters)); });
  }

 private:
  struct Known {
    Tensor source;
    Prepared result;
  };

  Prepared prepared(const Tensor& source, const Op& gather,
                    const std::vector<MinimalFilter>& filters) {
    std::optional<Known>& known = known_[{source.data(), filters.size()}][gather];
    if (!known || !known->source.identical(source)) {
      const Tensor gathered = evaluate(gather, {source})[0];
      known = {source,
               {transform_weights(gathered, filters), find_influences(gathered, filters.size())}};
    }
    return known->result;
  }

  winograd::Plan plan_;
  /// By the weights' address and the number of slides, and by how the weights are gathered.
  std::map<std::pair<const std::byte*, size_t>, std::unordered_map<Op, std::optional<Known>>>
      known_;
};

}  // namespace

Function use_winograd(const Function& function, const SizeHints& hints, const Remarks& remarks) {
  winograd::Plan plan = winograd::make_plan(*function.body, hints);
  if (remarks.wanted())
    explain_direct_forms(*function.body, plan, remarks.with_outcome("stays a direct convolution"));
  if (plan.empty()) return function;
  Winograd rewriter(std::move(plan));
  return rewrite<ops::Compute>(function, std::ref(rewriter));
}

}  // namespace supple
