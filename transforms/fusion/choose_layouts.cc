// Reorders the axes of each compute, so that vectors run along the best one.
//
//   c = conv(x, w)   // NCHW        c' = conv(x, w)              // NHWC
//   y = relu(c)                =>   y' = relu(c')                // NHWC
//                                   y = transpose(y')            // NCHW
//
// A contraction puts N innermost, which gives a convolution channels last. Any other compute
// inherits the layout of its largest reordered input, also through a gather. Each is followed by
// the transpose that undoes this, and fusion folds that into its consumers. It applies to computes
// with one result. A transpose is only paid for where the model's layout is needed, as at an
// output.

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "ir/ops/core.h"
#include "ir/ops/library.h"
#include "ir/rewriter.h"
#include "transforms/analysis/access.h"
#include "transforms/analysis/contractions.h"
#include "transforms/passes.h"

namespace supple {
namespace {

/// A tensor's axes, from the outermost in memory to the innermost.
using AxisOrder = std::vector<int64_t>;

AxisOrder sorted_by(const std::vector<int64_t>& keys) {
  AxisOrder order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int64_t axis) { return keys[axis]; });
  return order;
}

/// A product wants an axis innermost along which only its columns vary.
std::optional<AxisOrder> order_for_product(const ops::Compute& compute, const Sources& sources) {
  auto product = match_product(compute.values[0], sources);
  // In a loop's trial body, sizes may be 1 that the values still name.
  const auto innermost = innermost_axis(compute.shape);
  if (!product || !innermost) return std::nullopt;
  enum : uint8_t { Row, Batch, Column };
  std::vector<int64_t> roles;
  for (const Dim& axis : axis_symbols(compute.shape.size())) {
    roles.push_back(!product->columns.uses(axis) ? Row : product->rows.uses(axis) ? Batch : Column);
  }
  if (std::ranges::count(roles, Column) == 0) return std::nullopt;
  if (roles[*innermost] == Column) std::ranges::fill(roles, Row);
  return sorted_by(roles);
}

/// Whether `index` is looked up in data that changes along `axis`.
bool follows_through_data(const Dim& index, const Dim& axis, const Exprs& lookups) {
  return std::ranges::any_of(lookups, [&](const Expr& lookup) {
    return index.uses(lookup.bound()[0].name()) && lookup.operands()[0].uses(axis);
  });
}

/// The order in which `read` walks through a source that lies in `source_order`.
AxisOrder order_of_reading(const Expr& read, const AxisOrder& source_order,
                           const ops::Compute& compute) {
  const Exprs lookups = nodes_of_kind(compute.values, Expr::Kind::Lookup);
  std::vector<int64_t> places;
  for (const Dim& axis : axis_symbols(compute.shape.size())) {
    std::optional<int64_t> place;
    // An axis that interleaves channels, as in upsampling, belongs with the positions.
    for (size_t i = 0; i < source_order.size() && !place; ++i) {
      if (read.index()[source_order[i]].uses(axis.name())) place = i;
    }
    for (size_t i = 0; i < source_order.size() && !place; ++i) {
      if (follows_through_data(read.index()[source_order[i]], axis, lookups)) place = i;
    }
    places.push_back(place.value_or(places.empty() ? -1 : places.back()));
  }
  return sorted_by(places);
}

bool moves_elements(AxisOrder order, const Shape& shape) {
  std::erase_if(order, [&](int64_t axis) { return shape[axis] == 1; });
  return !std::ranges::is_sorted(order);
}

class LayoutChooser {
 public:
  LayoutChooser(const SizeHints& hints, const Remarks& remarks)
      : hints_(hints), remarks_(remarks.with_outcome("keeps the model's layout")) {}

  Replacement operator()(Rewriter& rewriter, const Call& call) {
    const auto* given = call.op.as<ops::Compute>();
    if (given == nullptr || given->values.size() != 1) return unchanged;
    const ops::Compute& compute = *given;
    const Vars& args = call.args;
    BlockBuilder& b = rewriter.builder();
    for (const Var& arg : args) {
      // A library chose that order, so what follows should keep it.
      if (b.producer<ops::CallLibrary>(arg) == nullptr) continue;
      orders_[arg] = sorted_by(std::vector<int64_t>(arg.tensor().rank()));
    }
    const Sources sources = sources_of(b, args);
    auto order = order_for_product(compute, sources);
    if (!order) order = inherited_order(compute, args, sources);
    if (!order && remarks_.wanted()) explain(call, compute);
    if (!order || !moves_elements(*order, compute.shape)) return unchanged;

    Shape stored_shape;
    Index logical_index(order->size());
    Index stored_index;
    for (const int64_t axis : *order) {
      logical_index[axis] = axis_symbol(stored_shape.size());
      stored_shape.push_back(compute.shape[axis]);
      stored_index.push_back(axis_symbol(axis));
    }
    const Vars stored =
        emit_compute(b, stored_shape, substitute(compute.values, at_index(logical_index)), args);
    Vars logical =
        emit_compute(b, compute.shape, {load(compute.values[0].dtype(), 0, stored_index)}, stored);
    orders_[logical[0]] = *order;
    return logical;
  }

 private:
  /// Only a GEMM or a convolution whose N is not yet innermost has anything to gain.
  void explain(const Call& call, const ops::Compute& compute) const {
    const std::optional<Gemm> gemm = find_gemm(compute.shape, compute.values);
    if (!gemm || gemm->has_n_innermost) return;
    remarks_.declined(call,
                      has_micro_kernels(gemm->dtype)
                          ? "it is not a plain sum of products of two tensors"
                          : "only convolutions and GEMMs in f32, f64 or i32 get channels last");
  }

  /// Follows the largest of the reordered arguments.
  std::optional<AxisOrder> inherited_order(const ops::Compute& compute, const Vars& args,
                                           const Sources& sources) const {
    std::optional<AxisOrder> order;
    double largest = 0;
    for (const Expr& read : nodes_of_kind(compute.values, Expr::Kind::Load)) {
      auto found = orders_.find(args[read.source()]);
      const double size = hints_.nominal(sources[read.source()].type.shape);
      if (found == orders_.end() || size <= largest) continue;
      largest = size;
      order = order_of_reading(read, found->second, compute);
    }
    return order;
  }

  const SizeHints& hints_;
  Remarks remarks_;
  std::unordered_map<Var, AxisOrder> orders_;
};

}  // namespace

Function choose_layouts(const Function& function, const SizeHints& hints, const Remarks& remarks) {
  LayoutChooser chooser(hints, remarks);
  return rewrite(function, std::ref(chooser));
}

}  // namespace supple
