// Finds the range of keys that a mask leaves to each query, so that attention can skip the rest.
//
//   s[i, k] = dot(q[i], key[k]) + mask[i, k]      best[i] = max over k of mask[i, k] - reach
//   p = softmax(s)                          =>    k is needed unless mask[i, k] + reach is so far
//   y[i] = sum over k of p[i, k] * v[k]           below best[i] that its exponential is 0
//
// The ranges are found at run time, so the mask may be causal, a window, padding, or any tensor. A
// query for which all keys are masked needs them all.

#include "lowering/cpu/stages/key_windows.h"

#include <algorithm>
#include <unordered_map>

#include "lowering/cpu/schedules.h"
#include "transforms/padding/value_ranges.h"

namespace supple::cpu {
namespace {

/// The exponential of anything lower is 0 in f32.
constexpr double vanishing_score = -105;

/// Both forms of a GEMM have the same terms, and read them from other places.
Exprs usual_form(const ops::Compute& product) {
  const std::optional<Forms> forms = split_forms(product);
  return forms ? forms->if_false.values : product.values;
}

Exprs loads_of(const Exprs& values, int64_t source) {
  Exprs loads = nodes_of_kind(values, Expr::Kind::Load);
  std::erase_if(loads, [&](const Expr& read) { return read.source() != source; });
  return loads;
}

std::optional<size_t> axis_read_at(const Exprs& values, int64_t source, const Dim& index) {
  for (const Expr& read : loads_of(values, source)) {
    const auto found = std::ranges::find(read.index(), index);
    if (found != read.index().end()) return found - read.index().begin();
  }
  return std::nullopt;
}

bool is_over_keys(const Expr& node, int64_t first_stage, const KeyAxes& axes) {
  if (node.kind() != Expr::Kind::Reduce || node.bound().size() != 1) return false;
  return axis_read_at(node.operands(), first_stage, node.bound()[0]) == axes[0] ||
         axis_read_at(node.operands(), first_stage + 1, node.bound()[0]) == axes[1];
}

/// Whether `value` only rises, or only falls, with `input`.
bool is_monotonic(const Expr& value, const Expr& input) {
  std::unordered_map<Expr, bool> depends;
  return std::ranges::all_of(post_order({value}), [&](const Expr& node) {
    const Exprs& operands = node.operands();
    const int64_t count =
        std::ranges::count_if(operands, [&](const Expr& e) { return depends[e]; });
    depends[node] = node == input || count > 0;
    if (count == 0 || node.kind() == Expr::Kind::Guard) return true;
    if (node.kind() != Expr::Kind::Apply || !is_float(node.dtype())) return false;
    switch (node.fn()) {
      case Fn::Select: return true;
      case Fn::Divide: return !depends[operands[1]];
      case Fn::Cast:
      case Fn::Negate:
      case Fn::Tanh:
      case Fn::Add:
      case Fn::Subtract:
      case Fn::Multiply:
      case Fn::Min:
      case Fn::Max: return count == 1;
      default: return false;
    }
  });
}

/// A softmax stage, with the reduction that finds each row's largest score.
struct RowSoftmax {
  Expr largest;

  Expr score_at(const Dim& key) const {
    return substitute(largest.values()[0], {{largest.bound()[0].name(), key}});
  }

  /// A model may guard against a row that is all masked, which keeps all its keys here.
  bool is_largest(const Expr& node) const {
    return node == largest ||
           (node.is(Fn::Select) && node.operands()[2] == largest &&
            node.operands()[0] == call(Fn::Equal, {largest, lowest(largest.dtype())}));
  }

  /// Whether `value` is 0 wherever the score at `key` is far below the largest.
  bool vanishes(const Expr& value, const Dim& key) const {
    const Expr score = score_at(key);
    return is_zero_given(value, [&](const Expr& node) -> std::optional<KnownValue> {
      if (!node.is(Fn::Subtract) || node.operands()[0] != score || !is_largest(node.operands()[1]))
        return std::nullopt;
      return KnownValue{-HUGE_VAL, vanishing_score};
    });
  }

  static bool is_zero_given(const Expr& value,
                            const std::function<std::optional<KnownValue>(const Expr&)>& given) {
    std::unordered_map<Expr, KnownValue> known;
    for (const Expr& node : post_order({value})) {
      std::vector<KnownValue> operands;
      for (const Expr& operand : node.operands()) operands.push_back(known[operand]);
      KnownValue& result = known[node] = KnownValue::any(node.dtype());
      if (node.kind() == Expr::Kind::Apply) result = apply_to_known(node, operands, {});
      if (node.kind() == Expr::Kind::Literal) result = KnownValue::of_literal(node);
      result = given(node).value_or(result);
    }
    return known[value].is(0);
  }
};

/// The softmax of the middle stage, if keys with vanishing scores add nothing to any sum.
std::optional<RowSoftmax> find_softmax(const std::vector<ops::Compute>& stages, int64_t first_stage,
                                       const KeyAxes& axes) {
  Exprs sums = post_order(stages[1].values);
  std::erase_if(sums, [&](const Expr& node) { return !is_over_keys(node, first_stage, axes); });
  if (sums.empty() || sums[0].simple_combiner() != Fn::Max || sums[0].dtype() != DType::F32)
    return std::nullopt;
  const RowSoftmax softmax{sums[0]};
  sums.erase(sums.begin());
  const auto gets_nothing = [&](const Expr& sum) {
    return sum.simple_combiner() == Fn::Add && softmax.vanishes(sum.values()[0], sum.bound()[0]);
  };
  const Expr product = nodes_of_kind(usual_form(stages[2]), Expr::Kind::Reduce)[0];
  const auto zero_weight = [&](const Expr& node) {
    const bool is_weight = node.kind() == Expr::Kind::Load && node.source() == first_stage + 1;
    return is_weight ? std::optional(KnownValue{0, 0}) : std::nullopt;
  };
  const bool holds = !softmax.largest.uses(axis_symbol(axes[1])) &&
                     std::ranges::all_of(sums, gets_nothing) &&
                     softmax.vanishes(stages[1].values[0], axis_symbol(axes[1])) &&
                     product.simple_combiner() == Fn::Add &&
                     RowSoftmax::is_zero_given(product.values()[0], zero_weight);
  return holds ? std::optional(softmax) : std::nullopt;
}

/// `value`, with `dot` in place of each sum, and with its own names for what it binds.
Expr with_dot_as(const Expr& value, const Expr& dot, int64_t& names) {
  const Exprs replaced = replace(
      {value}, [&](const Expr& node) { return node.kind() == Expr::Kind::Reduce ? dot : Expr(); });
  return rename_bound(replaced, [&] { return symbol(fmt::format("_w{}", names++)); })[0];
}

}  // namespace

std::optional<KeyAxes> find_key_axes(const std::vector<ops::Compute>& stages, int64_t first_stage) {
  if (stages.size() != 3) return std::nullopt;
  const Exprs products = nodes_of_kind(usual_form(stages[2]), Expr::Kind::Reduce);
  if (products.size() != 1 || products[0].bound().size() != 1) return std::nullopt;
  const auto second = axis_read_at(products, first_stage + 1, products[0].bound()[0]);
  const auto first =
      second ? axis_read_at(stages[1].values, first_stage, axis_symbol(*second)) : second;
  if (!first) return std::nullopt;
  const KeyAxes axes{*first, *second};
  const Dim& keys = products[0].extents()[0];
  if (stages[0].shape[axes[0]] != keys || stages[1].shape[axes[1]] != keys) return std::nullopt;

  // With a name for the keys' indices, no other may be left in the loads along their axis.
  const Dim start = symbol("_start");
  Substitution own{{axis_symbol(axes[1]).name(), start + axis_symbol(axes[1])}};
  for (const int64_t reader : {1, 2}) {
    const Exprs values =
        substitute(within_keys(stages[reader].values, first_stage, axes, start, keys),
                   reader == 1 ? own : Substitution());
    for (const int64_t stage : {0, 1}) {
      for (const Expr& read : loads_of(values, first_stage + stage)) {
        if (stage + 1 != reader || !(read.index()[axes[stage]] - start).is_symbol())
          return std::nullopt;
      }
    }
  }
  return axes;
}

Exprs within_keys(const Exprs& values, int64_t first_stage, const KeyAxes& axes, const Dim& start,
                  const Dim& count) {
  return transform(values, [&](const Expr& node) {
    if (!is_over_keys(node, first_stage, axes)) return node;
    Expr::Node narrowed = node.node();
    narrowed.dims = {count};
    narrowed.operands =
        substitute(node.operands(), {{node.bound()[0].name(), node.bound()[0] + start}});
    return Expr(std::move(narrowed));
  });
}

Expr dot_product_of(const ops::Compute& scores) {
  const Exprs sums = nodes_of_kind(usual_form(scores), Expr::Kind::Reduce);
  return sums.size() == 1 && sums[0].dtype() == DType::F32 ? sums[0] : Expr();
}

std::optional<ops::Compute> find_key_windows(const std::vector<ops::Compute>& stages,
                                             int64_t first_stage, double reach) {
  const std::optional<KeyAxes> axes = find_key_axes(stages, first_stage);
  if (!axes || !dot_product_of(stages[0])) return std::nullopt;
  const std::optional<RowSoftmax> softmax = find_softmax(stages, first_stage, *axes);
  const Exprs weights = loads_of(usual_form(stages[2]), first_stage + 1);
  if (!softmax || weights.size() != 1) return std::nullopt;

  // The score of one key, in terms of the last stage's axes and of the dot product.
  const Dim key = symbol("_key");
  const Expr dot = variable(DType::F32, "dot");
  Index row = weights[0].index();
  row[(*axes)[1]] = key;
  int64_t names = 0;
  const Expr own = substitute(softmax->score_at(axis_symbol((*axes)[1])), at_index(row));
  const Exprs reads = loads_of({own}, first_stage);
  if (reads.size() != 1 || !nodes_of_kind({own}, Expr::Kind::Reduce).empty()) return std::nullopt;
  const Expr score = replace(
      with_dot_as(own, dot, names), reads[0],
      substitute(with_dot_as(usual_form(stages[0])[0], dot, names), at_index(reads[0].index())));
  if (!score.uses(key) || !loads_of({score}, first_stage).empty() || !is_monotonic(score, dot))
    return std::nullopt;

  const Dim& keys = stages[1].shape[(*axes)[1]];
  const auto over_keys = [&](Fn fn, const Expr& identity, const Expr& term) {
    const Dim index = symbol(fmt::format("_w{}", names++));
    return reduce({{identity}, simple_reducer(fn, term.dtype()).combiners}, {index}, {keys},
                  {substitute(term, {{key.name(), index}})});
  };
  const Exprs ends{replace(score, dot, literal(DType::F32, -reach)),
                   replace(score, dot, literal(DType::F32, reach))};
  const Expr best = over_keys(Fn::Max, lowest(DType::F32), call(Fn::Min, ends));
  const Expr is_hidden =
      call(Fn::Less, {call(Fn::Max, ends), best + literal(DType::F32, vanishing_score)});
  const Expr none = integer_literal(DType::I64, 0);
  const Expr all = index_value(keys);
  ops::Compute windows{
      stages[2].shape,
      {over_keys(Fn::Min, highest(DType::I64), where(is_hidden, all, index_value(key))),
       over_keys(Fn::Max, none, where(is_hidden, none, index_value(key + 1)))}};
  for (size_t axis = 0; axis < windows.shape.size(); ++axis) {
    if (!score.uses(axis_symbol(axis))) windows.shape[axis] = 1;
  }
  return windows;
}

}  // namespace supple::cpu
