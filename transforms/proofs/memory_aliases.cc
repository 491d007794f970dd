// Alias analysis for the memory proof. It maps each value to the byte ranges that it may refer to,
// each in one allocation and under a condition. A view narrows a range, and a branch guards it. For
// carried values it simulates iterations until the ranges repeat, which finds the period of two
// alternating buffers.

#include "transforms/proofs/memory_aliases.h"

#include <algorithm>
#include <map>
#include <set>

#include "ir/kernel.h"
#include "ir/ops/core.h"
#include "ir/ops/library.h"
#include "ir/ops/memory.h"
#include "support/builtins.h"
#include "transforms/dataflow.h"

namespace supple::proofs {
namespace {

using Kind = Root::Kind;

constexpr size_t read_only_root = 0;
constexpr size_t foreign_root = 1;
/// Longer guards are dropped, as are those of larger sets, so that many branches stay cheap.
constexpr size_t most_guard_parts = 32;
constexpr size_t most_guarded_places = 16;
constexpr size_t most_loop_states = 64;

Place somewhere_in(size_t root) { return {.root = root, .exact = root == read_only_root}; }

size_t count_parts(const Cond& cond) {
  size_t count = 1;
  for (const Cond& part : cond.parts()) count += count_parts(part);
  return count;
}

void forget_guard(Place& place) {
  place.guard = Cond(true);
  place.certain = false;
}

/// Sorts by root, and merges those that differ only in their guards.
Places tidy(Places places) {
  std::ranges::stable_sort(places, {}, &Place::root);
  Places merged;
  for (Place& place : places) {
    const auto run = std::ranges::lower_bound(merged, place.root, {}, &Place::root);
    const auto same = std::find_if(run, merged.end(), [&](const Place& other) {
      return other.begin == place.begin && other.end == place.end && other.exact == place.exact;
    });
    if (same == merged.end()) {
      merged.push_back(std::move(place));
    } else {
      same->guard = same->guard || place.guard;
      same->certain = same->certain && place.certain;
    }
  }
  for (Place& place : merged) {
    if (count_parts(place.guard) > most_guard_parts) forget_guard(place);
  }
  return merged;
}

/// `places` is sorted by root.
bool includes(const Places& places, const Place& place) {
  return std::ranges::count(std::ranges::equal_range(places, place.root, {}, &Place::root), place) >
         0;
}

/// The places of a value that is `cases[i]` where `conditions[i]` holds. One of them always holds.
Places choice_of(const std::vector<const Places*>& cases, const std::vector<Cond>& conditions) {
  Places all;
  for (size_t i = 0; i < cases.size(); ++i) {
    for (const Place& place : *cases[i]) {
      all.push_back(place);
      if (std::ranges::all_of(cases, [&](const Places* each) { return includes(*each, place); }))
        continue;
      if (cases[i]->size() > most_guarded_places) {
        all.back().certain = false;
      } else {
        all.back().guard = place.guard && conditions[i];
      }
    }
  }
  return tidy(std::move(all));
}

bool is_all_of(const Place& place, const Root& root) {
  return place.exact && place.begin == 0 && place.end == root.bytes;
}

/// Where `part` of a carried value is, if the value is at `whole`.
Place locate(const Place& part, const Root& carried, Place whole) {
  whole.guard = whole.guard && part.guard;
  whole.certain = whole.certain && part.certain;
  if (is_all_of(part, carried) || whole.root == read_only_root) return whole;
  whole.exact = whole.exact && part.exact;
  if (whole.exact) {
    whole.end = whole.begin + part.end;
    whole.begin = whole.begin + part.begin;
  }
  return whole;
}

std::set<std::string> symbols_bound_in(const Binding& loop) {
  std::set<std::string> names;
  const auto add = [&](const Dim& each) { names.insert(each.name()); };
  for_each_within(loop, [&](const Binding& inner) {
    std::ranges::for_each(inner.binds, add);
    for (const auto& block : inner.blocks) std::ranges::for_each(block->binds, add);
    if (const auto* op = inner.op.as<ops::Loop>(); op != nullptr && &inner != &loop) add(op->index);
  });
  return names;
}

}  // namespace

std::span<const Var> written_by(const Binding& binding) {
  const std::span<const Var> args = binding.args;
  if (const auto* launch = binding.op.as<ops::Launch>()) {
    return args.last(launch->kernel->count(loops::Buffer::Role::Output));
  }
  if (const auto* call = binding.op.as<ops::LaunchLibrary>()) return args.last(call->values.size());
  if (const auto* host = binding.op.as<ops::RunBuiltin>()) {
    return args.last(static_cast<Builtin>(host->builtin) == Builtin::SuppressBoxes ? 2 : 1);
  }
  return args.first(binding.op.is<ops::Copy>() ? 1 : 0);
}

/// Follows the carried values from one iteration to the next, until their places repeat. Places are
/// in terms of the index of the iteration that receives them, so "the previous row" is one place.
class Aliases::LoopOrbit {
 public:
  LoopOrbit(Aliases& aliases, const Binding& loop)
      : aliases_(aliases),
        locals_(symbols_bound_in(loop)),
        index_(loop.op.as<ops::Loop>()->index),
        first_root_(aliases.first_root(loop)) {
    State state;
    for (const Var& initial : loop.args) state.push_back(aliases.of(initial));
    do {
      states_.push_back(state);
      for (size_t i = 0; i < state.size(); ++i) {
        state[i] = pass_on(aliases.of(loop.blocks[0]->results[i]));
      }
      cycle_start_ = std::ranges::find(states_, state) - states_.begin();
    } while (!repeats() && states_.size() < most_loop_states);
  }

  bool repeats() const { return cycle_start_ < std::ssize(states_); }

  Places places_of(size_t parameter) const {
    const int64_t period = std::ssize(states_) - cycle_start_;
    std::vector<const Places*> cases;
    std::vector<Cond> phases;
    for (int64_t i = 0; i < std::ssize(states_); ++i) {
      cases.push_back(&states_[i][parameter]);
      phases.push_back(i < cycle_start_ ? eq(index_, i)
                                        : ge(index_, i) && eq(index_ % period, i % period));
    }
    return choice_of(cases, phases);
  }

 private:
  using State = std::vector<Places>;

  Places pass_on(const Places& yielded) {
    Places next;
    for (Place place : yielded) {
      if (varies(place.guard.symbols())) forget_guard(place);
      const Root root = aliases_.roots_[place.root];
      if (place.root < first_root_) {
        next.push_back(one_iteration_later(place));
      } else if (root.kind != Kind::Carried) {
        next.push_back(left_behind(place, root));
      } else {
        place.exact = is_all_of(place, root);
        for (const Place& held : states_.back()[place.root - first_root_]) {
          next.push_back(locate(place, root, some_iterations_later(held)));
        }
      }
    }
    return tidy(std::move(next));
  }

  bool is_local(const SymbolNames& symbols) const {
    return std::ranges::any_of(symbols,
                               [&](const std::string& name) { return locals_.contains(name); });
  }
  bool varies(const SymbolNames& symbols) const {
    return is_local(symbols) || std::ranges::binary_search(symbols, index_.name());
  }

  Place one_iteration_later(Place place) const {
    for (Dim* bound : {&place.begin, &place.end}) {
      const std::optional<Dim> step = bound->coefficient_of(index_.name());
      if (!step || is_local(bound->symbols())) return all_of_its_root(place);
      *bound = *bound - *step;
    }
    return place;
  }

  /// Widens "the previous row" to "all the rows so far", which is a fixed point.
  Place some_iterations_later(Place place) const {
    if (!place.begin.uses(index_.name()) && !place.end.uses(index_.name())) return place;
    const Dim row = *place.end.coefficient_of(index_.name());
    const Dim first = place.end - row * index_;
    if (place.begin != first && place.begin != place.end - row) return all_of_its_root(place);
    place.begin = first;
    place.exact = false;
    return place;
  }

  Place all_of_its_root(Place place) const {
    place.begin = 0;
    place.end = aliases_.roots_[place.root].bytes;
    place.exact = false;
    return place;
  }

  /// Memory that the body allocated, as the next iteration sees it. The same binding then allocates
  /// again, so the old memory gets another root.
  Place left_behind(const Place& place, const Root& root) {
    if (root.kind == Kind::Expired) return place;
    Place left = somewhere_in(foreign_root);
    left.guard = place.guard;
    left.certain = place.certain;
    if (root.kind == Kind::Heap) return left;
    const auto [expired, added] = expired_.try_emplace(place.root, aliases_.roots_.size());
    if (added) aliases_.add_root({Kind::Expired, 0, place.root});
    left.root = expired->second;
    if (!varies(root.bytes.symbols())) left.guard = left.guard && gt(root.bytes, 0);
    return left;
  }

  Aliases& aliases_;
  /// The symbols that may differ in the next iteration, besides the index.
  std::set<std::string> locals_;
  Dim index_;
  /// The parameters have the first roots.
  size_t first_root_;
  /// What iteration 0, 1 and so on receives. After the last, they go on from `cycle_start_`.
  std::vector<State> states_;
  int64_t cycle_start_ = 0;
  std::map<size_t, size_t> expired_;
};

Aliases::Aliases(const Block& body) : roots_{{Kind::ReadOnly}, {Kind::Foreign}} {
  for (const Var& input : body.params) places_[input] = {somewhere_in(read_only_root)};
  walk(body);
  for (const Var& value : order_) places_[value] = resolve(of(value));
}

bool Aliases::makes_buffer(const Binding& binding) const {
  return binding.op.is<ops::View>() && arenas_.contains(binding.args[0]);
}

void Aliases::walk(const Block& block) {
  order_.insert(order_.end(), block.params.begin(), block.params.end());
  for (const Binding& binding : block.bindings) {
    first_roots_[&binding] = roots_.size();
    visit(binding);
    order_.insert(order_.end(), binding.results.begin(), binding.results.end());
  }
}

void Aliases::visit(const Binding& binding) {
  const Op& op = binding.op;
  if (op.is<ops::View>()) return visit_view(binding);
  if (op.is<ops::If>()) return visit_branch(binding);
  if (op.is<ops::Loop>()) return visit_loop(binding);
  if (binding.results.empty()) return;

  Places places;
  if (op.is<ops::Allocate>() || op.is<ops::Arena>()) {
    if (op.is<ops::Arena>()) arenas_[binding.results[0]] = roots_.size();
    places = add_root(
        {op.is<ops::Arena>() ? Kind::Arena : Kind::Heap, binding.results[0].tensor().bytes()});
  } else if (op.is<ops::Constant>()) {
    places = {somewhere_in(read_only_root)};
  } else if (ops::updates_in_place(op)) {
    places = {somewhere_in(foreign_root)};
  } else if (op.is<ops::Lambda>()) {
    for (const Var& param : binding.blocks[0]->params)
      places_[param] = {somewhere_in(foreign_root)};
    walk(*binding.blocks[0]);
    places = referred_to_by(captures_of(binding).values);
  } else if (op.is<ops::Append>()) {
    places = referred_to_by(binding.args);
  } else if (op.is<ops::ReadArray>() || op.is<ops::AppendRange>()) {
    places = referred_to_by(binding.args);
    for (Place& place : places) place.certain = false;
  } else {
    // An Invoke, or any other operator, may give back any part of what it gets.
    places = {somewhere_in(foreign_root)};
    std::ranges::copy(referred_to_by(binding.args), std::back_inserter(places));
    for (Place& place : places) place.exact = place.certain = false;
    places = tidy(std::move(places));
  }
  for (const Var& result : binding.results) places_[result] = places;
}

void Aliases::visit_view(const Binding& view) {
  const Var& result = view.results[0];
  const Dim bytes = result.tensor().bytes();
  if (makes_buffer(view)) {
    places_[result] = add_root({Kind::Buffer, bytes, arenas_.at(view.args[0])});
    return;
  }
  Places places = of(view.args[0]);
  for (Place& place : places) {
    if (!place.exact || place.root == read_only_root) continue;
    place.begin = place.begin + view.op.as<ops::View>()->byte_offset;
    place.end = place.begin + bytes;
  }
  places_[result] = std::move(places);
}

void Aliases::visit_branch(const Binding& branch) {
  for (const auto& arm : branch.blocks) walk(*arm);
  const Cond& condition = branch.op.as<ops::If>()->condition;
  for (size_t i = 0; i < branch.results.size(); ++i) {
    places_[branch.results[i]] =
        choice_of({&of(branch.blocks[0]->results[i]), &of(branch.blocks[1]->results[i])},
                  {condition, !condition});
  }
}

void Aliases::visit_loop(const Binding& loop) {
  const Block& body = *loop.blocks[0];
  for (const Var& param : body.params) {
    parameters_[roots_.size()] = param;
    places_[param] = add_root({Kind::Carried, param.is_tensor() ? param.tensor().bytes() : 0});
  }
  walk(body);
  const LoopOrbit orbit(*this, loop);
  if (!orbit.repeats()) unsettled_loops_.push_back(&loop);

  // The results are what one more iteration would receive. After a conditional loop, the index
  // stays as the unknown number of iterations.
  const ops::Loop& op = *loop.op.as<ops::Loop>();
  const Substitution last{{op.index.name(), op.conditional ? op.index : op.trips}};
  for (size_t i = 0; i < body.params.size(); ++i) {
    Places places = places_[body.params[i]] = orbit.places_of(i);
    for (Place& place : places) {
      place.certain = place.certain && !op.conditional;
      place.begin = place.begin.substitute(last);
      place.end = place.end.substitute(last);
      place.guard = place.guard.substitute(last);
    }
    std::erase_if(places, [](const Place& place) { return place.guard == Cond(false); });
    places_[loop.results[i]] = std::move(places);
  }
  for (size_t i = body.params.size(); i < loop.results.size(); ++i) {
    places_[loop.results[i]] = {somewhere_in(foreign_root)};
  }
}

Places Aliases::add_root(Root root) {
  roots_.push_back(std::move(root));
  return {{.root = roots_.size() - 1, .end = roots_.back().bytes}};
}

Places Aliases::referred_to_by(const Vars& values) const {
  Places all;
  for (const Var& value : values) all.insert(all.end(), of(value).begin(), of(value).end());
  return tidy(std::move(all));
}

/// Replaces the Carried roots. Their parameters come earlier in `order_`, so they have none left.
Places Aliases::resolve(const Places& places) const {
  Places resolved;
  for (const Place& place : places) {
    const Root& root = roots_[place.root];
    if (root.kind != Kind::Carried) {
      resolved.push_back(place);
      continue;
    }
    for (const Place& whole : of(parameters_.at(place.root))) {
      resolved.push_back(locate(place, root, whole));
    }
  }
  return tidy(std::move(resolved));
}

}  // namespace supple::proofs
