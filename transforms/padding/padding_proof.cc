// Proves that padding one symbol leaves a function's results unchanged. A forward dataflow analysis
// compares a plain and a padded run, and notes for each value where its true elements are and
// whether they may differ. Loops iterate to a fixed point. paired_runs.cc handles each stage; this
// file handles control flow, and the operators that have no stages.
//
// With padding on both sides, the same proof shows that the rows of a batch are independent. With
// masks, it shows that the masked positions of a row are not needed.

#include "transforms/padding/padding_proof.h"

#include <algorithm>
#include <deque>

#include "ir/expr_rewrite.h"
#include "ir/ops.h"
#include "ir/ops/fits.h"
#include "transforms/analysis/input_symbols.h"
#include "transforms/dataflow.h"
#include "transforms/padding/paired_runs.h"
#include "transforms/size_hints.h"

namespace supple {
namespace {

/// The shape of a tensor, or of an array's elements.
Shape element_shape(const Type& type) {
  const auto* array = std::get_if<ArrayType>(&type);
  return array != nullptr ? array->element.value_or(TensorType{}).shape : sizes_of(type);
}

std::string culprit(const Binding& binding) {
  return binding.origin.empty() ? std::string(binding.op.name()) : binding.origin;
}

bool has_lookup(const Definition::Stage& stage) {
  return !nodes_of_kind({stage.value}, Expr::Kind::Lookup).empty();
}

/// Whether padding data could make an operator without stages fail, loop on, or have an effect.
bool needs_real_data(const Binding& binding) {
  const Op& op = binding.op;
  if (op.is<ops::ReadInteger>()) return binding.args[0].tensor().dtype != DType::Bool;
  if (const auto* loop = op.as<ops::Loop>()) return loop->conditional;
  return op.effect() != Effect::None || op.is<ops::Scatter>() || op.is<ops::Overwrite>();
}

struct Place {
  PairedRuns runs;
  /// In loops along the padded axis: whether the plain run has this iteration too.
  Cond in_both_runs;
};

/// A value that padding changes does no harm until it reaches a result or a symbol.
/// Apart from the padded one, each symbol has the same value in both runs, or there is an
/// objection.
class Prover {
 public:
  struct Setup {
    bool pads_front = false;
    MaskSearch* masks = nullptr;
    /// Whether it stops at an objection, and takes a changed GEMM for one.
    bool gives_up = false;
  };

  Prover(const Function& function, const Dim& size, const Setup& setup)
      : function_(function),
        size_(size),
        pads_front_(setup.pads_front),
        masks_(setup.masks),
        gives_up_(setup.gives_up),
        admitted_(size, function.body->binds, pads_front_, masks_) {}

  PaddingProof run(const std::function<double(const Var&)>& input_limit = {}) {
    const Block& body = *function_.body;
    for (const Var& input : body.params) {
      Counterpart tensor = like(input);
      tensor.rests_on_masks = false;
      if (input_limit) tensor.magnitude = Magnitude::of_input(values_.size(), input_limit(input));
      set(input, std::move(tensor));
    }
    const Place end = visit(body, {admitted_});
    for (size_t i = 0; i < body.results.size() && !has_given_up(); ++i) {
      note_result(body.results[i], function_.result_names[i], end);
    }
    if (masks_ != nullptr) proof_.masks = masks_->found();
    for (const Var& input : body.params) {
      const bool is_mask = std::ranges::count(proof_.masks, input, &Mask::value) > 0;
      if (!is_mask && (of(input).magnitude.inputs & inputs_in_floats_) != 0)
        proof_.limited_inputs.push_back(input);
    }
    return std::move(proof_);
  }

 private:
  /// A counterpart with the value's shape, padded at the end of each axis.
  static Counterpart like(const Var& value, std::string change = {}) {
    const Shape shape = element_shape(value.type());
    return {shape, Shape(shape.size(), 1), std::move(change)};
  }
  const Counterpart& of(const Var& value) const { return *values_.at(value); }
  void set(const Var& value, const Counterpart* found) {
    values_[value] = found;
    if (value.is_tensor() && is_float(value.tensor().dtype))
      inputs_in_floats_ |= found->magnitude.inputs;
    if (masks_ != nullptr) masks_->define(value, *found);
  }
  void set(const Var& value, Counterpart found) {
    set(value, &storage_.emplace_back(std::move(found)));
  }
  void object(const std::string& reason) {
    if (proof_.objection.empty()) proof_.objection = reason;
  }

  bool has_given_up() const { return gives_up_ && !proof_.objection.empty(); }

  void note_result(const Var& value, const std::string& name, const Place& place) {
    const Counterpart& result = of(value);
    if (!result.change.empty()) {
      object(fmt::format("{}, which changes output \"{}\"", result.change, name));
    }
    std::vector<PaddedAxis>& axes = proof_.padded_axes.emplace_back();
    for (int64_t axis = 0; axis < std::ssize(result.shape); ++axis) {
      if (!result.shape[axis].uses(size_.name())) continue;
      if (masks_ == nullptr && !are_input_symbols(function_, result.shape[axis].symbols())) {
        fail("axis {} of output \"{}\" can't be trimmed: its size also depends on data", axis,
             name);
      }
      axes.push_back({axis, result.parts[axis], result.part_size(axis)});
      if (masks_ != nullptr && value.is_tensor() && result.shape[axis] == size_)
        axes.back().fill = find_fill(result, value.tensor().dtype, axis, place.runs);
    }
  }

  std::optional<double> find_fill(const Counterpart& result, DType dtype, size_t padded_axis,
                                  const PairedRuns& runs) {
    ValueScope scope{&result, {{size_.name(), runs.padded(size_)}}, runs.facts()};
    const ValueScope outside = scope;
    Index index;
    for (const Dim& size : result.shape) {
      index.push_back(symbol(fmt::format("_p{}", index.size())));
      if (size != 0) scope.facts.declare_index(index.back(), runs.padded(size));
    }
    scope.facts.assume(ge(index[padded_axis], size_));
    KnownValue fill;
    const auto is_constant = [&](RunValues& values) {
      fill = values.of_element(result, dtype, index, scope);
      return fill.is_constant();
    };
    // Any input could pass for a mask here, so only a model that has one may add another.
    if (masks_->found().empty() || !masks_->holds(is_constant, outside)) return std::nullopt;
    return fill.low;
  }

  /// Gives what is known at the block's end.
  Place visit(const Block& block, Place place) {
    for (const Dim& size : block.binds) place.runs.declare(size);
    for (const Binding& binding : block.bindings) {
      if (&block == function_.body.get() && has_given_up()) break;
      if (binding.op.is<ops::Fits>()) continue;
      if (place.in_both_runs != Cond(true) && needs_real_data(binding)) {
        object(culprit(binding) + " is not known to be harmless in the steps that padding adds");
      }
      if (const auto* check = binding.op.as<ops::Check>()) {
        visit_check(check->condition, binding, place);
      } else if (const auto* branch = binding.op.as<ops::If>()) {
        visit_branches(branch->condition, binding, place);
      } else if (const auto* loop = binding.op.as<ops::Loop>()) {
        visit_loop(*loop, binding, place);
      } else if (const auto* read = binding.op.as<ops::ReadInteger>()) {
        object(of(binding.args[0]).change);
        if (!place.runs.agree(read->part_of)) hide_size(binding);
      } else if (const auto* constant = binding.op.as<ops::Constant>()) {
        Counterpart tensor = like(binding.results[0]);
        tensor.constant = &constant->value;
        tensor.rests_on_masks = false;
        if (masks_ != nullptr) tensor.magnitude = magnitude_of(constant->value);
        set(binding.results[0], std::move(tensor));
      } else if (binding.op.is<ops::Lambda>()) {
        const Captures captures = captures_of(binding);
        visit_opaque(binding, captures.values, captures.symbols, place);
      } else {
        visit_operator(binding, place);
      }
      for (const Dim& size : binding.binds) place.runs.declare(size);
    }
    return place;
  }

  void visit_check(const Cond& condition, const Binding& binding, Place& place) {
    if (!place.runs.agree(condition) && !leave_to_caller(condition)) {
      object(culprit(binding) + " has a check that depends on the size");
    }
    place.runs.assume(condition);
  }

  /// Adds a condition on the inputs' sizes to `needs`. False if it uses other symbols, or if it
  /// rules out all padding.
  bool leave_to_caller(const Cond& condition) {
    if (!are_input_symbols(function_, condition.symbols())) return false;
    proof_.needs = proof_.needs && condition;
    admitted_.assume(condition);
    return !admitted_.agree(size_) || admitted_.facts().simplify(size_).constant();
  }

  void visit_branches(const Cond& condition, const Binding& binding, const Place& place) {
    if (!place.runs.agree(condition)) object(culprit(binding) + " branches on the size");
    std::vector<std::optional<Counterpart>> results(binding.results.size());
    for (const bool taken : {true, false}) {
      Place branch{place.runs, place.in_both_runs};
      if (branch.runs.facts().proves(taken ? !condition : condition)) continue;
      branch.runs.assume(taken ? condition : !condition);
      const Block& block = *binding.blocks[taken ? 0 : 1];
      visit(block, branch);
      for (size_t i = 0; i < results.size(); ++i) {
        pass_on(block.results[i], binding.results[i], results[i], binding, branch);
      }
    }
    for (size_t i = 0; i < results.size(); ++i) {
      set(binding.results[i], results[i].value_or(like(binding.results[i])));
    }
  }

  void visit_loop(const ops::Loop& loop, const Binding& binding, const Place& place) {
    const Block& body = *binding.blocks[0];
    const bool runs_on = !place.runs.agree(loop.trips);
    Place inside{place.runs, place.in_both_runs};
    inside.runs.declare_index(loop.index, loop.trips);
    if (runs_on) {
      inside.in_both_runs = inside.in_both_runs && lt(loop.index, before_padding(loop.trips));
      if (pads_front_ || !place.runs.never_shrinks(loop.trips) || !binding.binds.empty()) {
        object(culprit(binding) + " loops as often as the size says");
      }
    }
    settle_carried_values(binding, place, inside);
    if (loop.conditional) object(of(body.params[0]).change);

    for (size_t i = 0; i < binding.results.size(); ++i) {
      const bool carried = i < body.params.size();
      const Counterpart& last = of(carried ? body.params[i] : body.results[i]);
      Counterpart result = like(binding.results[i], last.change);
      std::ranges::copy_backward(last.parts, result.parts.end());
      if (carried && runs_on && result.change.empty()) {
        result.change = culprit(binding) + " carries its final state on through the padding";
      }
      set(binding.results[i], std::move(result));
    }
  }

  /// Visits the body until what is assumed of its parameters also holds of its results.
  void settle_carried_values(const Binding& loop, const Place& outside, const Place& inside) {
    const Block& body = *loop.blocks[0];
    std::vector<std::optional<Counterpart>> carried(body.params.size());
    for (size_t i = 0; i < carried.size(); ++i) {
      pass_on(loop.args[i], body.params[i], carried[i], loop, outside);
    }
    for (bool settled = false; !settled;) {
      for (size_t i = 0; i < carried.size(); ++i) {
        set(body.params[i], carried[i].value_or(like(body.params[i])));
      }
      visit(body, inside);
      settled = true;
      for (size_t i = 0; i < carried.size(); ++i) {
        pass_on(body.results[i], body.params[i], carried[i], loop, inside);
        const Counterpart& assumed = of(body.params[i]);
        const Counterpart found = carried[i].value_or(assumed);
        settled = settled && found.change == assumed.change && found.parts == assumed.parts;
      }
    }
  }

  /// Notes in `merged` that `slot` may hold `value`, or its elements.
  void pass_on(const Var& value, const Var& slot, std::optional<Counterpart>& merged,
               const Binding& binding, const Place& place) {
    const auto* array = std::get_if<ArrayType>(&value.type());
    if (array != nullptr && !place.runs.agree(array->length)) hide_size(binding);
    if (array != nullptr && !array->element) return;
    const Counterpart& given = of(value);
    Counterpart held = like(slot, given.change);
    const bool same_rank = held.shape.size() == given.shape.size();
    if (same_rank) held.parts = given.parts;
    for (size_t axis = 0; axis < given.shape.size(); ++axis) {
      const bool shows = same_rank && held.shape[axis].uses(size_.name());
      if (!shows && !place.runs.agree(given.shape[axis])) hide_size(binding);
    }
    if (!merged) merged = held;
    if (merged->change.empty()) merged->change = held.change;
    if (merged->change.empty() && merged->parts != held.parts) {
      merged->change = culprit(binding) + " passes on values that are padded in different places";
    }
  }

  void hide_size(const Binding& binding) {
    object(culprit(binding) + " passes on a size that depends on the padded one");
  }

  void visit_operator(const Binding& binding, Place& place) {
    std::vector<Type> types;
    for (const Var& arg : binding.args) types.push_back(arg.type());
    Definition definition(types, place.runs.facts());
    (binding.op.is<ops::Extend>() ? ops::Concat{0} : binding.op).define(definition);
    if (definition.result_sources().empty()) return visit_primitive(binding, place);
    for (const Requirement& needed : definition.requirements()) {
      visit_check(needed.condition, binding, place);
    }

    std::vector<const Counterpart*> sources;
    for (const Var& arg : binding.args) sources.push_back(&of(arg));
    std::vector<Cond> kept;
    for (const Definition::Stage& stage : definition.stages()) {
      Counterpart& found =
          storage_.emplace_back(place.runs.follow(stage, sources, culprit(binding)));
      // To find a mask is not to rely on it, so any scores may then count as small.
      if (masks_ != nullptr && !gives_up_) found.magnitude = {1};
      sources.push_back(&found);
      kept.push_back(place.in_both_runs && kept_elements(found));
      if (gives_up_ && binding.op.is<ops::MatMul>()) object(found.change);
      if (!has_lookup(stage)) continue;
      object(found.change);
      // It no longer holds in a bucket's padding, once the lookups are masked there.
      if (masks_ == nullptr && !pads_front_) found.formula = {};
    }
    for (size_t i = 0; i < binding.results.size(); ++i) {
      set(binding.results[i], sources[definition.result_sources()[i]]);
    }
    if (std::ranges::any_of(definition.stages(), has_lookup)) {
      proof_.lookups.insert_or_assign(&binding, PaddedLookups{definition, kept});
    }
  }

  Dim before_padding(const Dim& dim) const { return dim.substitute({{size_.name(), true_size()}}); }

  Cond kept_elements(const Counterpart& tensor) const {
    Cond kept;
    for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
      const Dim length = tensor.part_size(axis);
      if (!length.uses(size_.name())) continue;
      const Dim offset = tensor.parts[axis] == 1 ? axis_symbol(axis) : axis_symbol(axis) % length;
      // As a quotient, it is seen not to change when a symbol of the stride is padded in its turn.
      const Dim stride = exact_quotient(length, size_).value_or(size_);
      kept = kept && (stride.uses(size_.name()) ? lt(offset, before_padding(length))
                                                : lt(offset / stride, true_size()));
    }
    return kept;
  }

  /// An operator without stages does not show what it reads, so each needs a rule.
  void visit_primitive(const Binding& binding, const Place& place) {
    const Op& op = binding.op;
    Shape symbols;
    for (const std::string& name : op.symbols()) symbols.push_back(symbol(name));
    const bool same_operator = std::ranges::count(symbols, size_) == 0;
    const bool moves_whole_values =
        op.is<ops::Append>() || op.is<ops::AppendRange>() || op.is<ops::ReadArray>();
    if (same_operator && moves_whole_values) {
      std::optional<Counterpart> result;
      for (const Var& arg : binding.args) pass_on(arg, binding.results[0], result, binding, place);
      if (result && !binding.binds.empty()) object(result->change);
      return set(binding.results[0], result.value_or(like(binding.results[0])));
    }
    if (const auto* scan = op.as<ops::Scan>()) {
      // A scan reads only earlier elements, so padding at the axis's end does not affect it.
      const Counterpart& x = of(binding.args[0]);
      const int64_t axis = binding.args[0].tensor().checked_axis(scan->axis);
      if (x.parts[axis] == 1 && place.runs.padding_before(x.shape[axis]) == Dim(0)) {
        Counterpart totals{x.shape, x.parts, x.change};
        if (scan->combiner == "add") {
          totals.magnitude = {.typical = x.magnitude.typical * SizeHints().nominal(x.shape[axis]),
                              .inputs = x.magnitude.inputs,
                              .power = x.magnitude.power};
        }
        return set(binding.results[0], std::move(totals));
      }
    }
    if (same_operator && op.is<ops::SortRows>()) {
      const Counterpart& x = of(binding.args[0]);
      Counterpart order = like(binding.results[0], x.change);
      order.parts[0] = x.parts[0];
      if (place.runs.agree(x.shape[1]) && place.runs.agree(x.shape[2])) {
        return set(binding.results[0], order);
      }
    }
    visit_opaque(binding, binding.args, symbols, place);
  }

  /// Nothing is known of the operator, except that the same inputs give the same results.
  void visit_opaque(const Binding& binding, const Vars& inputs, const Shape& symbols,
                    const Place& place) {
    bool identical = std::ranges::count(symbols, size_) == 0;
    for (const Var& input : inputs) {
      object(of(input).change);
      identical = identical && place.runs.is_identical(of(input));
    }
    if (!identical) {
      object(culprit(binding) + (binding.op.effect() == Effect::Random
                                     ? " draws as many random numbers as the size says"
                                     : " is not known to keep the padding apart from the rest"));
    }
    for (const Var& result : binding.results) set(result, like(result));
  }

  const Function& function_;
  Dim size_;
  bool pads_front_;
  MaskSearch* masks_;
  bool gives_up_;
  /// The pairs of runs that satisfy the proof's `needs`.
  PairedRuns admitted_;
  PaddingProof proof_;
  uint64_t inputs_in_floats_ = 0;
  std::deque<Counterpart> storage_;
  std::unordered_map<Var, const Counterpart*> values_;
};

/// Integers are first taken to be as small as a mask is, unless they are `limited`.
PaddingProof follow_masks(const Function& function, const RowAxes& axes, std::vector<Mask> possible,
                          double input_limit, const Vars& limited, bool gives_up) {
  MaskSearch masks(std::move(possible), axes.length);
  Prover prover(function, axes.length, {.masks = &masks, .gives_up = gives_up});
  return prover.run([&](const Var& input) {
    if (!input.is_tensor()) return HUGE_VAL;
    return is_float(input.tensor().dtype) || std::ranges::count(limited, input) > 0 ? input_limit
                                                                                    : 1;
  });
}

}  // namespace

Dim true_size() { return symbol("_true"); }

PaddingProof prove_padding(const Function& function, const Dim& size) {
  return Prover(function, size, {}).run();
}

PaddingProof prove_rows_independent(const Function& function, const Dim& batch) {
  return Prover(function, batch, {.pads_front = true, .gives_up = true}).run();
}

PaddingProof prove_masked_padding(const Function& function, const RowAxes& axes,
                                  const std::vector<Mask>& possible, double input_limit) {
  for (Vars limited;;) {
    PaddingProof proof = follow_masks(function, axes, possible, input_limit, limited, true);
    const size_t before = limited.size();
    for (const Var& input : proof.limited_inputs) {
      const DType dtype = input.tensor().dtype;
      if (is_integer(dtype) && std::ranges::count(limited, input) == 0) limited.push_back(input);
    }
    if (!proof.objection.empty() || limited.size() == before) return proof;
  }
}

std::vector<Mask> find_masks(const Function& function, const RowAxes& axes) {
  return follow_masks(function, axes, possible_masks(function, axes), 1, {}, false).masks;
}

}  // namespace supple
