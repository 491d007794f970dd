// Decides whether one producer may be inlined into one consumer. It may if that repeats no real
// work, keeps a contraction tiled and loads vectorized, and leaves the kernel of a bounded size.

#include "transforms/fusion/fusion_rules.h"

#include <algorithm>
#include <array>
#include "ir/expr_rewrite.h"
#include "transforms/analysis/contractions.h"

namespace supple {
namespace {

/// Bounds compile time and the depth of expressions.
constexpr size_t most_nodes_per_kernel = 400;
/// A row kernel such as layer norm passes over its row this often.
constexpr double most_cheap_repeats = 3;
/// A reduction of fewer terms is over before a second thread would be of use.
constexpr double least_shared_terms = 1 << 15;
constexpr double least_vector_of_columns = 8;

bool has_reduction(const Exprs& values) {
  return !nodes_of_kind(values, Expr::Kind::Reduce).empty();
}

int64_t count_axes_used(const Expr& value) {
  return std::ranges::count_if(value.symbols(), is_axis_symbol);
}

/// One addition or the like on one large tensor: no dearer to repeat than to store and reload.
bool is_cheap(const Tabulation& producer, const Sources& sources, const SizeHints& hints) {
  const Expr& value = producer.values[0];
  if (!value.is(Fn::Add) && !value.is(Fn::Subtract) && !value.is(Fn::Multiply)) return false;
  const Exprs reads = nodes_of_kind({value}, Expr::Kind::Load);
  return std::ranges::count_if(reads, [&](const Expr& read) {
           return hints.nominal(sources[read.source()].type.shape) >= hints.nominal(producer.shape);
         }) <= 1;
}

bool repeats_work(const Tabulation& producer, int64_t source, const Tabulation& consumer,
                  const Sources& sources, const SizeHints& hints) {
  const double size = hints.nominal(producer.shape);
  double evaluations = 0;
  for (const auto& [node, loops] : enclosing_loops(consumer.shape, consumer.values)) {
    if (node.kind() != Expr::Kind::Load || node.source() != source) continue;
    if (hints.nominal(loops) > size) return true;
    evaluations += hints.nominal(loops);
  }
  return evaluations > size * (is_cheap(producer, sources, hints) ? most_cheap_repeats : 1);
}

/// How many loads can't be vectors, or even strided, along the loops that matter most.
int64_t count_irregular_loads(const Tabulation& kernel, const Sources& sources) {
  Index inner;
  if (auto axis = innermost_axis(kernel.shape)) inner.push_back(axis_symbol(*axis));
  for (const Expr& sum : nodes_of_kind(kernel.values, Expr::Kind::Reduce)) {
    inner.insert(inner.end(), sum.bound().begin(), sum.bound().end());
  }
  return std::ranges::count_if(
      nodes_of_kind(kernel.values, Expr::Kind::Load), [&](const Expr& read) {
        return std::ranges::any_of(inner,
                                   [&](const Dim& i) { return !stride_of(read, i, sources); });
      });
}

/// Whether the consumer would have a reduction run in another order than was chosen for it. A
/// transposition of its result gathers each element once, where the reduction would at every term.
bool reorders_reduction(const Tabulation& producer, const Tabulation& consumer,
                        const Sources& sources, const SizeHints& hints) {
  const auto axis = innermost_axis(consumer.shape);
  const Exprs reads = nodes_of_kind(consumer.values, Expr::Kind::Load);
  // A consumer that reads only a small part saves more than the order costs.
  constexpr double least_share = 0.25;
  return axis && reads.size() == 1 && !has_reduction(consumer.values) &&
         has_reduction(producer.values) &&
         stride_of(reads[0], axis_symbol(*axis), sources).value_or(1) != 1 &&
         stride_of(reads[0], axis_symbol(*axis), sources) != Dim(0) &&
         hints.nominal(consumer.shape) >= least_share * hints.nominal(producer.shape) &&
         !match_contraction(producer.shape, producer.values, sources);
}

/// Whether a large reduction that threads could share would become part of a single one.
bool serializes_reduction(const Tabulation& producer, const Tabulation& consumer,
                          const SizeHints& hints) {
  const auto is_single = [](const Expr& sum) { return count_axes_used(sum) == 0; };
  if (element_count(consumer.shape).constant().value_or(INT64_MAX) > 2 ||
      std::ranges::all_of(nodes_of_kind(producer.values, Expr::Kind::Reduce), is_single)) {
    return false;
  }
  return std::ranges::any_of(
      nodes_of_kind(producer.values, Expr::Kind::Reduce), [&](const Expr& sum) {
        return hints.large(producer.shape) * hints.large(sum.extents()) >= least_shared_terms;
      });
}

/// A reduction under a guard can't move out of the loops that it doesn't depend on.
bool is_read_conditionally(int64_t source, const Exprs& values) {
  return std::ranges::any_of(post_order(values), [&](const Expr& node) {
    if (node.kind() != Expr::Kind::Guard && node.kind() != Expr::Kind::Lookup) return false;
    return std::ranges::count(nodes_of_kind({node}, Expr::Kind::Load), source, &Expr::source) > 0;
  });
}

/// Over all its batches.
double count_columns(const Contraction& product, const Tabulation& kernel, const SizeHints& hints) {
  double count = hints.nominal(kernel.shape[product.column_axis]);
  for (const int64_t axis : product.batch_axes) count *= hints.nominal(kernel.shape[axis]);
  return count;
}

/// Such a product reads each of its columns' elements once, so a copy of them can't pay.
bool has_one_row(const Tabulation& kernel, const Sources& sources) {
  const auto contraction = match_contraction(kernel.shape, kernel.values, sources);
  return contraction && contraction->row_axes.empty() &&
         !sources[contraction->columns[0].source()].constant;
}

}  // namespace

bool is_formula_of_positions(const Expr& value, const Sources& sources) {
  constexpr size_t most_nodes = 24;
  constexpr std::array cheap{Fn::Cast,     Fn::Not,   Fn::Add,   Fn::Subtract,
                             Fn::Multiply, Fn::Equal, Fn::Less,  Fn::LessEqual,
                             Fn::And,      Fn::Or,    Fn::Select};
  const Exprs nodes = post_order({value});
  return nodes.size() <= most_nodes && std::ranges::all_of(nodes, [&](const Expr& node) {
           if (node.kind() == Expr::Kind::Load) {
             // A short range of positions has been folded into a constant.
             return sources[node.source()].constant && is_integer(node.dtype()) &&
                    count_axes_used(node) <= 1;
           }
           if (node.kind() == Expr::Kind::Apply) return std::ranges::count(cheap, node.fn()) > 0;
           return node.kind() == Expr::Kind::Literal || node.kind() == Expr::Kind::IndexValue;
         });
}

bool is_free(const Expr& value, const Sources& sources) {
  if (count_axes_used(value) > 1 && is_formula_of_positions(value, sources)) return true;
  return value.kind() == Expr::Kind::Load || value.kind() == Expr::Kind::Literal ||
         value.kind() == Expr::Kind::IndexValue ||
         (value.is(Fn::Cast) && value.operands()[0].kind() == Expr::Kind::IndexValue);
}

bool is_small_and_pointwise(const Exprs& values) {
  return !has_reduction(values) && post_order(values).size() <= most_nodes_per_kernel;
}

std::variant<Exprs, std::string_view> inline_producer(const Tabulation& producer, int64_t source,
                                                      const Tabulation& consumer,
                                                      const Sources& sources,
                                                      const SizeHints& hints) {
  using Reason = std::string_view;
  const Expr& value = producer.values[0];
  if (!is_free(value, sources) && repeats_work(producer, source, consumer, sources, hints))
    return Reason("the consumer would compute each element several times");
  if (has_reduction({value}) && is_read_conditionally(source, consumer.values))
    return Reason("it is a reduction, and the consumer pads, concatenates or gathers it");
  if (serializes_reduction(producer, consumer, hints))
    return Reason("the consumer is tiny, so one thread would do the whole reduction");
  if (reorders_reduction(producer, consumer, sources, hints))
    return Reason("the consumer is a transpose, which would make the reduction's loads strided");

  const Exprs inlined = replace(consumer.values, [&](const Expr& node) {
    const bool reads_producer = node.kind() == Expr::Kind::Load && node.source() == source;
    return reads_producer ? substitute(value, at_index(node.index())) : Expr();
  });
  if (post_order(inlined).size() > most_nodes_per_kernel)
    return Reason("the fused kernel would be too large");
  const Tabulation fused{consumer.shape, simplify(inlined, within(consumer.shape, {}))};

  // An irregular load is bearable where it was one already and runs no more often than before.
  const int64_t irregular = count_irregular_loads(fused, sources);
  if (irregular > 0) {
    const bool reduces = has_reduction(consumer.values);
    if (irregular > count_irregular_loads(consumer, sources) +
                        (reduces ? 0 : count_irregular_loads(producer, sources))) {
      return Reason("the fused kernel's loads could not be vectorized");
    }
  }
  if (value.kind() == Expr::Kind::Load && has_one_row(consumer, sources)) return fused.values;
  const auto product = match_contraction(producer.shape, producer.values, sources);
  if (!product && !match_contraction(consumer.shape, consumer.values, sources)) return fused.values;
  const auto joined = match_contraction(fused.shape, fused.values, sources);
  if (!joined) return Reason("the GEMM or convolution could no longer be tiled");
  if (!product) return fused.values;
  // Both happen where the consumer interleaves the columns with the rows, as upsampling does.
  if (count_columns(*joined, fused, hints) > count_columns(*product, producer, hints))
    return Reason("the rows of the GEMM or convolution would no longer share their columns");
  if (hints.nominal(fused.shape[joined->column_axis]) <
      std::min(hints.nominal(producer.shape[product->column_axis]), least_vector_of_columns)) {
    return Reason("the GEMM or convolution would have too few columns to fill a vector");
  }
  return fused.values;
}

}  // namespace supple
