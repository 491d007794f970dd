// Matches the convolutions that Winograd's algorithm applies to, and picks by a cost model the size
// of transform for each tensor of weights, and the sizes at which a call takes the direct form
// instead.
//
// It matches Concat, the one operator of a model that is known by name after expansion, since
// split-concatenations emits it. A part that is written in place can't go behind a branch.

#include "lowering/cpu/winograd/plan.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <unordered_set>

#include "ir/ops/indexing.h"
#include "ir/rewriter.h"
#include "lowering/cpu/winograd/minimal_filter.h"
#include "transforms/analysis/contractions.h"
#include "transforms/dataflow.h"

namespace supple::winograd {
namespace {

// CostBySize are in the time of one multiply-add, as part of a large product.

/// For each element that a transform writes or reads.
constexpr double transform_cost = 14;
/// For each weight that comes from memory. Prefetching hides most of it behind the arithmetic.
constexpr double streaming_cost = 11;
constexpr double unhidden_share = 0.3;
/// The estimate is rough, and the direct form is more exact.
constexpr double least_gain = 1.2;
/// Fewer transformed weights than this arrive too soon to repay the code of a direct form for few
/// rows, and are few enough to store for large sizes alone.
constexpr double many_weights = 1 << 19;
/// Along an axis this long, a larger one would favour the same transforms.
constexpr double large_extent = 64;

/// What to assume of the sizes that vary: what the hints say, or as much as the ranges allow.
enum class Sizes : uint8_t { Hinted, Large };

/// Whether each window ends at its own position. Such a model is often run on a growing prefix, and
/// in a tile, later positions would change how earlier results are rounded.
bool is_causal(const Expr& rows, const Dim& at, const Dim& tap, int64_t taps) {
  return std::ranges::count(load_in(rows).index(), at + tap - (taps - 1)) > 0;
}

/// One matrix product for each of `factors`, with a row for each of `tiles`.
struct Products {
  double factors = 1;
  double tiles = 1;
};

/// Of the depth or the columns, whose sizes are fixed.
double count_fixed(const Shape& sizes) {
  return static_cast<double>(element_count(sizes).constant().value());
}

double count_weights(const Convolution& convolution, const Shape& shape, double factors) {
  return factors * count_fixed(convolution.depth_extents) *
         count_fixed(Shape(1, shape[convolution.contraction.column_axis]));
}

double cost_of_products(const Convolution& convolution, const Shape& shape, const Products& p) {
  return count_weights(convolution, shape, p.factors) *
         (std::max(p.tiles, streaming_cost) + unhidden_share * std::min(p.tiles, streaming_cost));
}

double cost_with_transforms(const Convolution& convolution, const Shape& shape, const Products& p) {
  const double channels = count_fixed(convolution.depth_extents) +
                          count_fixed(Shape(1, shape[convolution.contraction.column_axis]));
  return cost_of_products(convolution, shape, p) + transform_cost * p.factors * p.tiles * channels;
}

/// `size` is that of the transforms, or 0 for the direct form.
double estimate_cost(const Convolution& convolution, const Shape& shape, int64_t size, Sizes sizes,
                     const SizeHints& hints) {
  if (size > 0 && !has_tiles(convolution, size)) return HUGE_VAL;
  Products products;
  for (const int64_t axis : convolution.contraction.row_axes) {
    const auto slide = std::ranges::find(convolution.slides, axis, &Slide::axis);
    const bool slides = slide != convolution.slides.end();
    const int64_t outputs = slides && size > 0 ? size + 1 - slide->taps : 1;
    const double extent = sizes == Sizes::Large && !shape[axis].constant()
                              ? std::min(large_extent, hints.largest(shape[axis]))
                              : hints.large(shape[axis]);
    products.tiles *= std::ceil(extent / outputs);
    if (slides) products.factors *= size > 0 ? size : slide->taps;
  }
  if (sizes == Sizes::Large && size > 0 &&
      count_weights(convolution, shape, products.factors) >= many_weights) {
    return HUGE_VAL;
  }
  return (size > 0 ? cost_with_transforms : cost_of_products)(convolution, shape, products);
}

/// For each size of transform, with 0 for the direct form.
using CostBySize = std::map<int64_t, double>;
/// By the address of the weights.
using CostsOfWeights = std::unordered_map<const std::byte*, CostBySize>;

CostsOfWeights costs_in(const Block& block, const Dataflow& flow, Sizes sizes,
                        const SizeHints& hints);

CostsOfWeights costs_of(const Binding& binding, const Dataflow& flow, Sizes sizes,
                        const SizeHints& hints) {
  CostsOfWeights all;
  // Of two branches the lesser use counts, so that a large bucket doesn't swell the weights.
  for (const auto& block : binding.blocks) {
    for (const auto& [weights, costs] : costs_in(*block, flow, sizes, hints)) {
      CostBySize& known = all.try_emplace(weights, costs).first->second;
      if (costs.at(0) < known.at(0)) known = costs;
    }
  }
  const auto* compute = binding.op.as<ops::Compute>();
  if (compute == nullptr) return all;
  const Sources sources = sources_of(flow, binding.args);
  const auto convolution = match_convolution(*compute, sources);
  if (!convolution) return all;
  const Var& weights = binding.args[convolution->contraction.columns[0].source()];
  for (const int64_t size : {int64_t{0}, int64_t{4}, int64_t{MinimalFilter::most_size}}) {
    all[flow.constant(weights)->data()][size] =
        estimate_cost(*convolution, compute->shape, size, sizes, hints) *
        (size > 0 ? least_gain : 1);
  }
  return all;
}

CostsOfWeights costs_in(const Block& block, const Dataflow& flow, Sizes sizes,
                        const SizeHints& hints) {
  CostsOfWeights all;
  for (const Binding& binding : block.bindings) {
    for (const auto& [weights, costs] : costs_of(binding, flow, sizes, hints)) {
      for (const auto& [size, cost] : costs) all[weights][size] += cost;
    }
  }
  return all;
}

/// Those of convolutions that write their part of a concatenation in place, as a branch could not.
std::unordered_set<const std::byte*> find_joined_weights(const Block& body, const Dataflow& flow,
                                                         const SizeHints& hints) {
  std::unordered_set<const std::byte*> joined;
  for_each_binding(body, [&](const Binding& binding) {
    if (!binding.op.is<ops::Concat>()) return;
    for (const Var& part : binding.args) {
      const Binding* maker = flow.producer(part);
      if (maker == nullptr || !maker->op.is<ops::Compute>() || !flow.is_used_once(part)) continue;
      for (const auto& entry : costs_of(*maker, flow, Sizes::Hinted, hints))
        joined.insert(entry.first);
    }
  });
  return joined;
}

/// It is plainly false if the fixed sizes alone give more.
Cond has_few_rows(const Convolution& convolution, const Shape& shape, int64_t most) {
  Dim varying = 1;
  for (const int64_t axis : convolution.contraction.row_axes) {
    if (const auto fixed = shape[axis].constant()) {
      most /= std::max<int64_t>(*fixed, 1);
    } else {
      varying = varying * shape[axis];
    }
  }
  return most == 0 ? Cond(false) : le(varying, most);
}

}  // namespace

std::optional<Convolution> match_convolution(const ops::Compute& compute, const Sources& sources) {
  const auto contraction = match_contraction(compute.shape, compute.values, sources);
  if (!contraction || contraction->sums.size() != 1 || !contraction->batch_axes.empty()) return {};
  const Expr& sum = contraction->sums[0];
  const Expr& columns = contraction->columns[0];
  const Dim column = axis_symbol(contraction->column_axis);
  const auto is_index = [&](const std::string& name) {
    return name == column.name() || std::ranges::count(sum.bound(), symbol(name)) > 0;
  };
  if (sum.dtype() != DType::F32 || !contraction->is_plain() ||
      !sources[columns.source()].constant || !static_shape(sum.extents()) ||
      !compute.shape[contraction->column_axis].constant() ||
      !std::ranges::all_of(columns.symbols(), is_index)) {
    return std::nullopt;
  }
  Convolution found{*contraction};
  for (size_t k = 0; k < sum.bound().size(); ++k) {
    const Dim& tap = sum.bound()[k];
    const int64_t taps = *sum.extents()[k].constant();
    const auto axis = std::ranges::find_if(contraction->row_axes, [&](int64_t each) {
      const Dim at = axis_symbol(each);
      const Expr& rows = contraction->rows;
      const Expr by_sum = substitute(substitute(rows, {{tap.name(), 0}}), {{at.name(), at + tap}});
      return rows.uses(at) && std::ranges::count(found.slides, each, &Slide::axis) == 0 &&
             by_sum == rows && !is_causal(rows, at, tap, taps);
    });
    if ((taps == 3 || taps == 5) && found.slides.size() < 2 &&
        axis != contraction->row_axes.end()) {
      found.slides.push_back({*axis, k, taps});
    } else {
      found.depth.push_back(tap);
      found.depth_extents.push_back(sum.extents()[k]);
    }
  }
  return found.slides.empty() || found.depth.empty() ? std::nullopt : std::optional(found);
}

std::string_view why_no_match(const ops::Compute& compute, const Sources& sources) {
  const auto contraction = match_contraction(compute.shape, compute.values, sources);
  if (!contraction) return {};
  const Expr& sum = contraction->sums[0];
  bool has_window = false;
  bool has_unit_steps = false;
  bool ends_at_result = false;
  for (size_t k = 0; k < sum.bound().size(); ++k) {
    const Dim& tap = sum.bound()[k];
    const int64_t taps = sum.extents()[k].constant().value_or(0);
    if (taps != 3 && taps != 5) continue;
    for (const Dim& index : load_in(contraction->rows).index()) {
      for (const int64_t axis : contraction->row_axes) {
        const Dim at = axis_symbol(axis);
        if (!index.uses(tap.name()) || !index.uses(at.name())) continue;
        has_window = true;
        has_unit_steps =
            has_unit_steps || index.coefficient_of(tap.name()) == index.coefficient_of(at.name());
        ends_at_result = ends_at_result || is_causal(contraction->rows, at, tap, taps);
      }
    }
  }
  if (!has_window) return {};
  if (sum.dtype() != DType::F32) return "it is not in f32";
  if (!sources[contraction->columns[0].source()].constant) return "its weights are not constant";
  if (!contraction->batch_axes.empty()) return "it is a grouped convolution";
  if (!has_unit_steps) return "it has a stride or a dilation";
  if (ends_at_result)
    return "its window looks only backwards, as in a causal model, where later inputs must not "
           "change how earlier results round";
  if (contraction->sums.size() > 1) return "its kernel has several sums";
  return "it has one input channel, or its padding or weights depend on the position";
}

Plan make_plan(const Block& body, const SizeHints& hints) {
  const Dataflow flow(body);
  const auto joined = find_joined_weights(body, flow, hints);
  Plan plan;
  for (const Sizes sizes : {Sizes::Hinted, Sizes::Large}) {
    for (const auto& [weights, costs] : costs_in(body, flow, sizes, hints)) {
      const int64_t size =
          std::ranges::min_element(costs, {}, &CostBySize::value_type::second)->first;
      if (size == 0) continue;
      if (sizes == Sizes::Hinted) {
        plan[weights] = {size, joined.contains(weights) ? Branch::Never : Branch::WithManyWeights};
      } else if (!joined.contains(weights)) {
        plan.try_emplace(weights, Choice{size, Branch::Always});
      }
    }
  }
  return plan;
}

bool has_tiles(const Convolution& convolution, int64_t size) {
  return std::ranges::all_of(convolution.slides,
                             [&](const Slide& slide) { return slide.taps < size; });
}

Cond suits_direct_form(const Convolution& convolution, const Shape& shape, const Choice& choice) {
  double taps = 1;
  double factors = 1;
  double outputs = 1;
  Dim positions = 1;
  Dim tiles = 1;
  for (const Slide& slide : convolution.slides) {
    const int64_t step = choice.size + 1 - slide.taps;
    taps *= slide.taps;
    factors *= choice.size;
    outputs *= step;
    positions = positions * shape[slide.axis];
    tiles = tiles * ceil_div(shape[slide.axis], step);
  }
  if (choice.branch == Branch::Never ||
      (choice.branch == Branch::WithManyWeights &&
       count_weights(convolution, shape, factors) < many_weights)) {
    return Cond(false);
  }
  const auto direct_over_tiled = [&](double rows, double tile_count) {
    return cost_of_products(convolution, shape, {taps, rows}) / least_gain /
           cost_with_transforms(convolution, shape, {factors, tile_count});
  };
  constexpr int64_t many_rows = 4096;
  int64_t most_rows = 0;
  while (most_rows < many_rows &&
         direct_over_tiled(most_rows + 1, std::max((most_rows + 1) / outputs, 1.0)) < 1) {
    ++most_rows;
  }
  constexpr int64_t percent = 100;
  const int64_t position_percent = std::llround(direct_over_tiled(many_rows, many_rows) * percent);
  return has_few_rows(convolution, shape, most_rows) ||
         lt(positions * position_percent, tiles * percent);
}

}  // namespace supple::winograd
