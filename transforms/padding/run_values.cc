// Evaluates an element at a symbolic position, by opening the formulas of the tensors that it loads
// from, down to the masks, the constants and the sums of floats.
//
//   at a key k in the padding:    mask[k] = 0
//                                 score[k] = dot(q, key[k]) + (1 - mask[k]) * -1e4, below -9000
//                                 exp(score[k] - max(score)) = 0, as the max is at least score[0]
//
// A float that no mask decides is taken to lie within the reach of its estimated magnitude.

#include "transforms/padding/run_values.h"

#include <algorithm>
#include <array>

#include "ir/expr_rewrite.h"

namespace supple {
namespace {

/// These bound the search. Reaching one can fail a proof, but never makes it unsound.
constexpr int64_t most_nested_formulas = 96;
constexpr int64_t most_evaluated_formulas = 4096;
constexpr int64_t most_scanned_elements = 1 << 22;

/// The range of the elements that `index` may name.
KnownValue of_constant(const Tensor& tensor, const Index& index) {
  std::vector<int64_t> positions{0};
  for (int64_t axis = 0; axis < tensor.rank(); ++axis) {
    const int64_t size = tensor.shape()[axis];
    const std::optional<int64_t> fixed = index[axis].constant();
    for (const int64_t outer : std::exchange(positions, {})) {
      for (int64_t i = 0; i < size; ++i) {
        if (fixed.value_or(i) == i) positions.push_back(outer * size + i);
      }
    }
  }
  std::optional<KnownValue> all;
  for (const int64_t position : positions) {
    const KnownValue one = KnownValue::number(tensor.dtype(), tensor.float_at(position));
    all = all ? either(*all, one) : one;
  }
  return all.value_or(KnownValue::any(tensor.dtype()));
}

KnownValue within_reach(KnownValue value, const Magnitude& magnitude) {
  const double least = magnitude.is_never_negative ? 0 : -magnitude.reach();
  if (value.rests_on_masks || value.high <= least || value.low >= magnitude.reach()) return value;
  return {.low = std::max(value.low, least),
          .high = std::min(value.high, magnitude.reach()),
          .is_estimate = !value.is_constant()};
}

/// An estimate may show that a value is finite, and that an exponential vanishes. It must not
/// settle a model's own thresholds.
bool overrates_an_estimate(Fn fn, const std::vector<KnownValue>& operands) {
  constexpr std::array arithmetic{Fn::Add,    Fn::Subtract, Fn::Multiply,
                                  Fn::Divide, Fn::Exp,      Fn::Select};
  const auto is_extreme = [](const KnownValue& x) { return x.low >= 1e30 || x.high <= -1e30; };
  const auto varies = [](const KnownValue& x) { return x.is_estimate && !x.is_constant(); };
  return std::ranges::count(arithmetic, fn) == 0 && std::ranges::any_of(operands, varies) &&
         std::ranges::none_of(operands, is_extreme);
}

bool is_minimum(Fn fn) { return fn == Fn::Min || fn == Fn::And; }
bool is_maximum(Fn fn) { return fn == Fn::Max || fn == Fn::Or; }

}  // namespace

KnownValue RunValues::of(const Expr& value, const ValueScope& scope) {
  Memo memo;
  return evaluate(value, scope, memo);
}

KnownValue RunValues::evaluate(const Expr& value, const ValueScope& scope, Memo& memo) {
  if (const auto found = memo.find(value); found != memo.end()) return found->second;
  const DimMap in_run = [&](const Dim& dim) { return dim.substitute(scope.symbols); };
  const DType dtype = value.dtype();
  KnownValue result = KnownValue::any(dtype);
  switch (value.kind()) {
    case Expr::Kind::Variable: break;
    case Expr::Kind::Literal: result = KnownValue::of_literal(value); break;
    case Expr::Kind::IndexValue:
      result = KnownValue::formula(in_run(value.index()[0]), scope.facts);
      break;
    case Expr::Kind::Load:
      result = of_element(*scope.tensor->sources[value.source()], dtype,
                          map_dims(value.index(), in_run), scope);
      break;
    case Expr::Kind::Apply: result = of_function(value, scope, memo); break;
    case Expr::Kind::Guard: result = of_guard(value, scope); break;
    case Expr::Kind::Lookup: result = of_lookup(value, scope, memo); break;
    case Expr::Kind::Reduce: result = of_reduction(value, scope); break;
  }
  return memo[value] = result;
}

KnownValue RunValues::of_element(const Counterpart& tensor, DType dtype, const Index& position,
                                 const ValueScope& scope) {
  const Index index = map_dims(position, [&](const Dim& dim) { return scope.facts.simplify(dim); });
  if (const auto mask = masks_.find(&tensor); mask != masks_.end())
    return of_mask(*mask->second, index, scope.facts);
  if (tensor.constant != nullptr && tensor.constant->size() <= most_scanned_elements)
    return of_constant(*tensor.constant, index);

  KnownValue result = KnownValue::any(dtype);
  if (tensor.formula && depth_ < most_nested_formulas &&
      ++formulas_opened_ <= most_evaluated_formulas) {
    ValueScope inner{&tensor, at_index(index), scope.facts};
    inner.symbols[size_.name()] = size_.substitute(scope.symbols);
    ++depth_;
    result = of(tensor.formula, inner);
    --depth_;
  }
  return is_float(dtype) ? within_reach(result, tensor.magnitude) : result;
}

KnownValue RunValues::of_mask(const Mask& mask, const Index& index, const Analyzer& facts) const {
  const TensorType& type = mask.value.tensor();
  KnownValue result = KnownValue::formula(size_, facts);
  if (mask.kind != Mask::Kind::Lengths) {
    const KnownValue real = KnownValue::number(type.dtype, mask.real);
    KnownValue masked = KnownValue::number(type.dtype, mask.masked);
    if (mask.kind == Mask::Kind::Additive) masked.low = -HUGE_VAL;
    const Dim& position = index[std::ranges::find(type.shape, size_) - type.shape.begin()];
    const Answer is_real = facts.decide(lt(position, size_));
    result = is_real == Answer::Yes ? real : is_real == Answer::No ? masked : either(real, masked);
  }
  result.rests_on_masks = true;
  return result;
}

KnownValue RunValues::of_function(const Expr& value, const ValueScope& scope, Memo& memo) {
  std::vector<KnownValue> operands;
  for (const Expr& operand : value.operands()) {
    const bool is_unused =
        value.is(Fn::Select) && !operands.empty() && operands[0].is(operands.size() == 1 ? 0 : 1);
    operands.push_back(is_unused ? KnownValue() : evaluate(operand, scope, memo));
  }
  KnownValue result = apply_to_known(value, operands, scope.facts);
  if (!result.is_constant()) {
    result.is_estimate = std::ranges::any_of(operands, &KnownValue::is_estimate);
  } else if (value.operands()[0].dtype() != DType::Bool &&
             overrates_an_estimate(value.fn(), operands)) {
    return KnownValue::any(value.dtype());
  }
  return result;
}

KnownValue RunValues::of_guard(const Expr& guard, const ValueScope& scope) {
  const Cond condition = guard.condition().substitute(scope.symbols);
  const Answer answer = scope.facts.decide(condition);
  if (answer != Answer::Unknown) return of(guard.operands()[answer == Answer::Yes ? 0 : 1], scope);
  const auto branch = [&](bool taken) {
    ValueScope inner = scope;
    inner.facts.assume(taken ? condition : !condition);
    return of(guard.operands()[taken ? 0 : 1], inner);
  };
  const KnownValue if_true = branch(true);
  const KnownValue if_false = branch(false);
  KnownValue result = either(if_true, if_false);
  if (if_true.integer && if_false.integer)
    result.integer = select(condition, *if_true.integer, *if_false.integer);
  return result;
}

KnownValue RunValues::of_lookup(const Expr& lookup, const ValueScope& scope, Memo& memo) {
  const KnownValue position = evaluate(lookup.operands()[0], scope, memo);
  const Dim extent = lookup.extents()[0].substitute(scope.symbols);
  const bool is_known = position.integer && scope.facts.proves(ge(*position.integer, 0) &&
                                                               lt(*position.integer, extent));
  ValueScope inner = scope;
  const Dim index = is_known ? *position.integer : new_index(inner, extent);
  inner.symbols[lookup.bound()[0].name()] = index;
  KnownValue result = of(lookup.operands()[1], inner);
  if (!is_known && result.integer && result.integer->uses(index.name())) result.integer.reset();
  result.rests_on_masks |= position.rests_on_masks;
  return result;
}

KnownValue RunValues::of_reduction(const Expr& reduction, const ValueScope& scope) {
  const std::optional<Fn> fn = reduction.simple_combiner();
  const DType dtype = reduction.dtype();
  if (!fn || reduction.bound().size() != 1 || (fn == Fn::Add && is_float(dtype)) ||
      reduction.identities()[0] != simple_reducer(*fn, dtype).identities[0]) {
    return KnownValue::any(dtype);
  }
  const Dim extent = reduction.extents()[0].substitute(scope.symbols);
  if (fn == Fn::Add) {
    // Such as the count of the real positions.
    const Dim plain = reduction.extents()[0];
    if ((dtype != DType::I64 && dtype != DType::I32) || plain != size_) return {};
    KnownValue result = of_terms(reduction, 0, 0, plain, scope);
    if (!result.is_constant() || !result.integer) return {};
    if (extent != plain && !has_neutral_padding(reduction, {plain}, scope)) return {};
    result = KnownValue::formula(*result.integer * plain, scope.facts);
    result.rests_on_masks = true;
    return result;
  }
  const bool is_ordered = fn == Fn::Min || fn == Fn::Max || dtype == DType::Bool;
  if (!is_ordered || (!is_minimum(*fn) && !is_maximum(*fn))) return KnownValue::any(dtype);
  const KnownValue some = of_some_terms(reduction, {extent}, scope);
  KnownValue result = KnownValue::any(dtype);
  if (is_maximum(*fn)) result.low = some.low;
  if (is_minimum(*fn)) result.high = some.high;
  result.rests_on_masks = some.rests_on_masks;
  result.is_estimate = some.is_estimate;
  return result;
}

KnownValue RunValues::of_terms(const Expr& reduction, size_t axis, const Dim& from, const Dim& to,
                               ValueScope scope) {
  for (size_t i = 0; i < reduction.bound().size(); ++i) {
    const Dim index =
        new_index(scope, i == axis ? to : reduction.extents()[i].substitute(scope.symbols));
    if (i == axis) scope.facts.assume(ge(index, from));
    scope.symbols[reduction.bound()[i].name()] = index;
  }
  return of(reduction.values()[0], scope);
}

KnownValue RunValues::of_some_terms(const Expr& reduction, const Shape& extents,
                                    const ValueScope& scope) {
  // Every query attends to the first key, or else, as within a window, to itself.
  Shape positions{0};
  const auto add = [&](const Dim& position) {
    if (std::ranges::count(positions, position) == 0) positions.push_back(position);
  };
  for (const auto& [name, index] : scope.symbols) {
    if (!is_axis_symbol(name)) continue;
    add(index);
    for (const std::string& part : index.symbols()) add(symbol(part));
  }
  KnownValue some = KnownValue::any(reduction.dtype());
  for (const Dim& position : positions) {
    ValueScope inner = scope;
    Cond exists = ge(position, 0);
    for (size_t i = 0; i < extents.size(); ++i) {
      inner.symbols[reduction.bound()[i].name()] = position;
      exists = exists && lt(position, extents[i]);
    }
    if (!scope.facts.proves(exists)) continue;
    const KnownValue term = of(reduction.values()[0], inner);
    some = {std::max(some.low, term.low), std::min(some.high, term.high), std::nullopt,
            some.rests_on_masks || term.rests_on_masks, some.is_estimate || term.is_estimate};
  }
  return some;
}

bool RunValues::has_neutral_padding(const Expr& reduction, const Shape& plain,
                                    const ValueScope& scope) {
  const std::optional<Fn> fn = reduction.simple_combiner();
  if (!fn) return false;
  const bool is_ordered = fn == Fn::Min || fn == Fn::Max || reduction.dtype() == DType::Bool;
  const auto is_neutral = [&](const KnownValue& extra) {
    if (fn == Fn::Add || fn == Fn::Multiply) return extra.is(fn == Fn::Add ? 0 : 1);
    if (!is_ordered) return false;
    const KnownValue some = of_some_terms(reduction, plain, scope);
    return is_maximum(*fn) ? extra.high <= some.low : is_minimum(*fn) && extra.low >= some.high;
  };
  for (size_t axis = 0; axis < plain.size(); ++axis) {
    const Dim padded = reduction.extents()[axis].substitute(scope.symbols);
    if (scope.facts.proves_equal(plain[axis], padded)) continue;
    if (!scope.facts.proves(le(plain[axis], padded)) ||
        !is_neutral(of_terms(reduction, axis, plain[axis], padded, scope))) {
      return false;
    }
  }
  return true;
}

Dim RunValues::new_index(ValueScope& scope, const Dim& extent) {
  Dim index = symbol(fmt::format("_q{}", indices_++));
  if (extent != 0) scope.facts.declare_index(index, extent);
  return index;
}

}  // namespace supple
