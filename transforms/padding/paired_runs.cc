// Decides whether padding changes the elements of one stage. It evaluates the stage's expression at
// a symbolic position in the plain run and in the padded run, and proves that both load matching
// elements, take the same guards and reduce over the same extents. A reshape can move the padding
// into the middle of an axis, so it searches the ways to split each axis into padded parts. Where
// the guards or the extents differ, what is known of the values may still make the results equal.

#include "transforms/padding/paired_runs.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <unordered_set>

#include "ir/expr_rewrite.h"

namespace supple {
namespace {

/// These bound the search. Reaching one can fail a proof, but never makes it unsound.
constexpr size_t most_layouts = 256;
constexpr int64_t most_formulas_opened = 16;

/// An integer, as it is in each run.
struct Pair {
  Dim plain;
  Dim padded;
};

Cond equivalent(const Cond& a, const Cond& b) {
  return a == b ? Cond(true) : (a && b) || (!a && !b);
}

/// The values that the symbols of an expression have in each run, and what it loads from.
struct Frame {
  const Counterpart* tensor;
  Analyzer facts;
  Substitution plain;
  Substitution padded;

  ValueScope plain_scope() const { return {tensor, plain, facts}; }
  ValueScope padded_scope() const { return {tensor, padded, facts}; }
  Pair at(const Dim& dim) const { return {dim.substitute(plain), dim.substitute(padded)}; }
  bool agree(const Dim& dim) const {
    const Pair pair = at(dim);
    return facts.proves_equal(pair.plain, pair.padded);
  }
  void bind(const Dim& symbol, const Pair& value) {
    plain[symbol.name()] = value.plain;
    padded[symbol.name()] = value.padded;
  }
};

struct Difference {
  /// Empty if there is none.
  std::string reason;
  /// Whether some load reads a position in the padded run that does not match the plain run's.
  bool misplaced = false;
  bool rests_on_masks = false;

  void add(const Difference& other) {
    if (reason.empty()) reason = other.reason;
    misplaced = misplaced || other.misplaced;
    rests_on_masks = rests_on_masks || other.rests_on_masks;
  }
};

/// Compares one element of a stage with its counterpart, for all elements at once.
class Comparison {
 public:
  /// A load that can't be proved equal is replaced by its source's formula, up to `openings` times.
  /// That proves an element where padding changes only other elements of its source.
  Comparison(const PairedRuns& runs, Dim size, std::string culprit, int64_t openings)
      : runs_(runs), size_(std::move(size)), culprit_(std::move(culprit)), openings_(openings) {}

  Difference run(const Counterpart& tensor) {
    Frame frame{&tensor, runs_.facts()};
    frame.bind(size_, {size_, runs_.padded(size_)});
    bool may_shrink = false;
    for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
      const Dim part = tensor.parts[axis] == 1 ? 0 : new_index(frame, tensor.parts[axis]);
      const Dim length = tensor.part_size(axis);
      const std::optional<Dim> front = runs_.padding_before(length);
      if (!front) return because("has an axis that is not in proportion to the size", true);
      may_shrink = may_shrink || !runs_.never_shrinks(length);
      const Dim offset = new_index(frame, length);
      frame.facts.assume(lt(*front + offset, runs_.padded(length)));
      frame.bind(axis_symbol(axis),
                 {part * length + offset, part * runs_.padded(length) + *front + offset});
    }
    Difference found = compare(tensor.formula, frame);
    if (may_shrink) found.add(because("has an axis that padding may shorten", true));
    return found;
  }

 private:
  Difference because(const char* reason, bool misplaced = false) const {
    return {culprit_ + " " + reason, misplaced};
  }

  Dim new_index(Frame& frame, const Dim& extent) {
    Dim index = symbol(fmt::format("_p{}", indices_++));
    if (extent != 0) frame.facts.declare_index(index, extent);
    return index;
  }

  Difference compare(const Expr& root, const Frame& frame) {
    Difference found;
    std::unordered_set<Expr> seen;
    for (Exprs pending{root}; !pending.empty();) {
      const Expr node = pending.back();
      pending.pop_back();
      if (!seen.insert(node).second) continue;
      switch (node.kind()) {
        case Expr::Kind::Literal:
        case Expr::Kind::Variable: break;
        case Expr::Kind::Apply:
          pending.insert(pending.end(), node.operands().rbegin(), node.operands().rend());
          break;
        case Expr::Kind::IndexValue:
          if (!frame.agree(node.index()[0])) found.add(because("computes a value from the size"));
          break;
        case Expr::Kind::Load: found.add(compare_load(node, frame)); break;
        case Expr::Kind::Guard: found.add(compare_guard(node, frame)); break;
        case Expr::Kind::Lookup: found.add(compare_lookup(node, frame)); break;
        case Expr::Kind::Reduce: found.add(compare_reduction(node, frame)); break;
      }
    }
    return found;
  }

  Difference compare_load(const Expr& read, const Frame& frame) {
    const Counterpart& source = *frame.tensor->sources[read.source()];
    Difference found{source.change, false, source.rests_on_masks};
    for (size_t axis = 0; axis < source.shape.size() && !found.misplaced; ++axis) {
      auto [expected, padded] = frame.at(read.index()[axis]);
      const Dim length = source.part_size(axis);
      if (source.parts[axis] != 1)
        expected = expected + expected / length * (runs_.padded(length) - length);
      const std::optional<Dim> front = runs_.padding_before(length);
      if (!front || !frame.facts.proves_equal(expected + *front, padded)) {
        found.add(because("reads from a position that padding moves", true));
      }
    }
    if (found.reason.empty() || !source.formula || openings_ == 0) return found;
    --openings_;
    Difference opened = compare(source.formula, open(read, frame));
    return opened.reason.empty() ? opened : found;
  }

  /// The frame in which the formula of a load's source gives the loaded element.
  Frame open(const Expr& read, const Frame& frame) const {
    Frame inner{frame.tensor->sources[read.source()], frame.facts};
    inner.bind(size_, {size_, runs_.padded(size_)});
    for (size_t axis = 0; axis < read.index().size(); ++axis) {
      inner.bind(axis_symbol(axis), frame.at(read.index()[axis]));
    }
    return inner;
  }

  Difference compare_guard(const Expr& guard, const Frame& frame) {
    const Cond plain = guard.condition().substitute(frame.plain);
    const Cond padded = guard.condition().substitute(frame.padded);
    const bool agree = frame.facts.proves(equivalent(plain, padded));
    Difference found;
    const bool is_hidden = !agree && are_branches_alike(guard, frame, plain, padded);
    found.rests_on_masks = is_hidden;
    if (!agree && !is_hidden)
      found = because("reads the padding in place of what lies past the axis's end");
    for (const bool taken : {true, false}) {
      if (frame.facts.proves(taken ? !plain : plain)) continue;
      Frame branch = frame;
      branch.facts.assume(taken ? plain : !plain);
      if (agree || is_hidden) branch.facts.assume(taken ? padded : !padded);
      found.add(compare(guard.operands()[taken ? 0 : 1], branch));
    }
    return found;
  }

  /// Whether the two runs get one constant where they take different branches, as when a
  /// convolution reads padding that has been set to zero.
  bool are_branches_alike(const Expr& guard, const Frame& frame, const Cond& plain,
                          const Cond& padded) const {
    if (runs_.masks() == nullptr) return false;
    return std::ranges::all_of(std::array{true, false}, [&](bool taken) {
      const Cond parting = taken ? plain && !padded : !plain && padded;
      if (frame.facts.proves(!parting)) return true;
      Frame apart = frame;
      apart.facts.assume(parting);
      const auto are_equal = [&](RunValues& values) {
        const KnownValue own = values.of(guard.operands()[taken ? 0 : 1], apart.plain_scope());
        return own.is_constant() &&
               values.of(guard.operands()[taken ? 1 : 0], apart.padded_scope()).is(own.low);
      };
      return runs_.masks()->holds(are_equal, frame.padded_scope());
    });
  }

  Difference compare_reduction(const Expr& reduction, Frame frame) {
    const ValueScope outside = frame.padded_scope();
    const Shape extents =
        map_dims(reduction.extents(), [&](const Dim& extent) { return frame.at(extent).plain; });
    bool grows = false;
    for (size_t i = 0; i < reduction.bound().size(); ++i) {
      const Dim& extent = reduction.extents()[i];
      grows = grows || !frame.agree(extent);
      const Dim index = new_index(frame, frame.at(extent).plain);
      frame.bind(reduction.bound()[i], {index, index});
    }
    // An earlier operator's fault comes first.
    Difference found;
    for (const Expr& operand : reduction.operands()) found.add(compare(operand, frame));
    if (!grows) return found;
    const auto is_neutral = [&](RunValues& values) {
      return values.has_neutral_padding(reduction, extents, outside);
    };
    found.rests_on_masks = true;
    if (found.misplaced || runs_.masks() == nullptr || !runs_.masks()->holds(is_neutral, outside))
      found.add(because("reduces over the padded axis"));
    return found;
  }

  Difference compare_lookup(const Expr& lookup, Frame frame) {
    Difference found = enter_lookup(lookup, frame);
    found.add(compare(lookup.operands()[1], frame));
    return found;
  }

  /// Binds the index that a lookup reads.
  Difference enter_lookup(const Expr& lookup, Frame& frame) {
    const Pair extent = frame.at(lookup.extents()[0]);
    Difference found = compare(lookup.operands()[0], frame);
    // The same index may be in range for only one extent, and a negative one counts from the end.
    if (!frame.agree(lookup.extents()[0])) found.add(because("indexes the padded axis by data"));
    Pair index;
    bool rests_on_masks = false;
    // What the position itself looks up is unknown, but may be the same in both runs.
    Expr position = lookup.operands()[0];
    while (!found.reason.empty() && position.kind() == Expr::Kind::Lookup) {
      const Difference inner = enter_lookup(position, frame);
      if (!inner.reason.empty()) break;
      rests_on_masks |= inner.rests_on_masks;
      position = position.operands()[1];
    }
    const auto is_known = [&](RunValues& values) {
      const KnownValue plain = values.of(position, frame.plain_scope());
      const KnownValue padded = values.of(position, frame.padded_scope());
      if (!plain.integer || !padded.integer) return false;
      index = {*plain.integer, *padded.integer};
      rests_on_masks |= plain.rests_on_masks || padded.rests_on_masks;
      return frame.facts.proves(ge(index.plain, 0) && lt(index.plain, extent.plain)) &&
             frame.facts.proves(ge(index.padded, 0) && lt(index.padded, extent.padded));
    };
    if (!found.reason.empty() && holds(is_known, frame)) {
      found = {.rests_on_masks = rests_on_masks};
    } else {
      index.plain = index.padded = new_index(frame, extent.plain);
    }
    frame.bind(lookup.bound()[0], index);
    return found;
  }

  bool holds(const std::function<bool(RunValues&)>& step, const Frame& frame) const {
    if (runs_.masks() != nullptr) return runs_.masks()->holds(step, frame.padded_scope());
    const AssumedMasks none;
    RunValues values(size_, none);
    return step(values);
  }

  const PairedRuns& runs_;
  Dim size_;
  std::string culprit_;
  int64_t openings_;
  int64_t indices_ = 0;
};

/// Candidates for an axis's number of parts: products of its own factors and its sources' sizes.
Shape possible_parts(const Dim& length, const Dim& size,
                     const std::vector<const Counterpart*>& sources) {
  Shape factors;
  for (const Counterpart* source : sources) {
    factors.insert(factors.end(), source->parts.begin(), source->parts.end());
    factors.insert(factors.end(), source->shape.begin(), source->shape.end());
  }
  int64_t content = length.constant_term();
  for (const Term& term : length.terms()) {
    content = std::gcd(content, term.coefficient);
    for (const Atom& factor : term.factors) factors.push_back(factor.to_dim());
  }
  for (int64_t prime = 2; content > 1; ++prime) {
    if (prime > content / prime) prime = content;
    for (; content % prime == 0; content /= prime) factors.emplace_back(prime);
  }

  Shape counts{1};
  for (const Dim& factor : factors) {
    if (factor == 0 || factor.uses(size.name())) continue;
    for (const Dim& count : Shape(counts)) {
      const Dim more = count * factor;
      if (std::ranges::count(counts, more) > 0 || counts.size() == most_layouts) continue;
      if (exact_quotient(length, more)) counts.push_back(more);
    }
  }
  return counts;
}

/// The values of `Counterpart::parts` that are worth a try. The first pads each axis at its end.
std::vector<Shape> possible_layouts(const Counterpart& tensor, const Dim& size) {
  std::vector<Shape> layouts{Shape(tensor.shape.size(), 1)};
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    if (!tensor.shape[axis].uses(size.name())) continue;
    const std::vector<Shape> earlier = layouts;
    for (const Dim& count : possible_parts(tensor.shape[axis], size, tensor.sources)) {
      for (Shape layout : earlier) {
        layout[axis] = count;
        if (count != 1 && layouts.size() < most_layouts) layouts.push_back(std::move(layout));
      }
    }
  }
  return layouts;
}

}  // namespace

PairedRuns::PairedRuns(const Dim& size, const Shape& input_symbols, bool pads_front,
                       MaskSearch* masks)
    : size_(size),
      padding_{{size.name(), symbol("_padded")}},
      front_(pads_front ? symbol("_front") : 0),
      masks_(masks) {
  for (const Dim& each : input_symbols) facts_.declare(each);
  facts_.declare(padded(size));
  assume(ge(size, 1));
  facts_.assume(le(size, padded(size)));
  facts_.assume(le(front_ + size, padded(size)));
}

std::optional<Dim> PairedRuns::padding_before(const Dim& length) const {
  if (front_ == 0 || !length.uses(size_.name())) return 0;
  const std::optional<Dim> stride = exact_quotient(length, size_);
  if (!stride || stride->uses(size_.name())) return std::nullopt;
  return *stride * front_;
}

void PairedRuns::assume(const Cond& fact) {
  facts_.assume(fact);
  facts_.assume(padded(fact));
}

void PairedRuns::declare_index(const Dim& index, const Dim& extent) {
  if (extent == 0) return;
  facts_.declare_index(index, extent);
  facts_.assume(lt(index, padded(extent)));
}

bool PairedRuns::agree(const Cond& condition) const {
  return facts_.proves(equivalent(condition, padded(condition)));
}

bool PairedRuns::is_identical(const Counterpart& tensor) const {
  return tensor.change.empty() &&
         std::ranges::all_of(tensor.shape, [&](const Dim& dim) { return agree(dim); });
}

Counterpart PairedRuns::follow(const Definition::Stage& stage,
                               std::vector<const Counterpart*> sources,
                               const std::string& culprit) const {
  Counterpart tensor{.shape = stage.shape, .formula = stage.value, .sources = std::move(sources)};
  const std::vector<Shape> layouts = possible_layouts(tensor, size_);
  const auto compare = [&](const Shape& layout, int64_t openings) {
    tensor.parts = layout;
    return Comparison(*this, size_, culprit, openings).run(tensor);
  };
  Difference found;
  const auto fitting = std::ranges::find_if(layouts, [&](const Shape& layout) {
    found = compare(layout, 0);
    return !found.misplaced;
  });
  if (!found.reason.empty()) {
    found = compare(fitting != layouts.end() ? *fitting : layouts[0], most_formulas_opened);
  }
  tensor.change = found.reason;
  tensor.rests_on_masks = found.rests_on_masks;
  if (masks_ != nullptr) {
    std::vector<const Magnitude*> sizes;
    for (const Counterpart* source : tensor.sources) sizes.push_back(&source->magnitude);
    tensor.magnitude = magnitude_of(stage.value, sizes);
  }
  return tensor;
}

}  // namespace supple
