// Writes the arena's size as a formula that people can read, and that the executable stores. It
// expands the planner's nested maxima into one maximum of sums for each slot, drops the sums that
// are never the largest, and gives a name to any part that would be too long. Where data
// selects some of an axis, as a mask does, the formula is for all of it.

#include "lowering/bytecode/arena_formula.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "arith/analyzer.h"
#include "ir/ops/core.h"
#include "ir/ops/memory.h"
#include "ir/ops/room.h"

namespace supple {
namespace {

/// A maximum of more sums than this gets a name, instead of multiplying those of its users.
constexpr size_t most_inlined_choices = 24;
constexpr size_t most_inlined_characters = 80;

/// Stands for the largest of these.
using Alternatives = Shape;
/// By slot.
using Needs = std::map<int64_t, Alternatives>;

/// Writes the buffers of one branch as one choice, instead of one each.
Dim with_branches_merged(const Dim& size) {
  Dim merged = size.constant_term();
  std::vector<std::pair<Cond, Shape>> branches;
  for (const Term& term : size.terms()) {
    const Atom& first = term.factors[0];
    if (term.factors.size() > 1 || first.kind() != Atom::Kind::Select) {
      merged = merged + term.to_dim();
      continue;
    }
    auto branch = std::ranges::find(branches, first.condition(), &std::pair<Cond, Shape>::first);
    if (branch == branches.end()) branch = branches.insert(branch, {first.condition(), Shape(2)});
    for (const size_t arm : {0, 1})
      branch->second[arm] = branch->second[arm] + first.operands()[arm] * term.coefficient;
  }
  for (const auto& [condition, arms] : branches)
    merged = merged + select(condition, arms[0], arms[1]);
  return merged;
}

class ArenaDescriber {
 public:
  std::vector<vm::Formula> run(const Block& body) {
    for (const Dim& size : body.binds) taken_names_.push_back(size.name());
    Alternatives total{0};
    for (const auto& [slot, choices] : needs_of(body)) total = sum(total, choices);
    add_formula("arena", total);
    return std::move(formulas_);
  }

 private:
  Needs needs_of(const Block& block) {
    Needs needs;
    auto add = [&](const Needs& more) {
      for (const auto& [slot, choices] : more)
        needs[slot].insert(needs[slot].end(), choices.begin(), choices.end());
    };
    for (const Binding& binding : block.bindings) {
      const auto* branch = binding.op.as<ops::If>();
      if (const auto* room = binding.op.as<ops::RoomFor>()) {
        Alternatives all;
        for (const Dim& size : room->sizes)
          std::ranges::copy(expand(size), std::back_inserter(all));
        rooms_[binding.binds[0].name()] = no_facts_.keep_largest(all);
      } else if (const auto* arena = binding.op.as<ops::Arena>()) {
        add({{arena->slot, expand(arena->bytes)}});
      } else if (branch != nullptr &&
                 std::ranges::none_of(branch->condition.symbols(), is_reserved_name)) {
        add(needs_of_either(branch->condition, binding));
      } else {
        for (const auto& inner : binding.blocks) add(needs_of(*inner));
      }
    }
    for (auto& [slot, choices] : needs) choices = no_facts_.keep_largest(choices);
    return needs;
  }

  /// For a branch that the inputs' sizes decide.
  Needs needs_of_either(const Cond& condition, const Binding& branch) {
    Needs if_true = needs_of(*branch.blocks[0]);
    Needs needs = needs_of(*branch.blocks[1]);
    for (const auto& [slot, choices] : if_true) needs.try_emplace(slot);
    for (auto& [slot, choices] : needs) {
      const Dim first = brief(if_true[slot]);
      choices = {select(condition, first, brief(choices))};
    }
    return needs;
  }

  Dim brief(const Alternatives& choices) {
    if (choices.empty()) return 0;
    const bool is_brief =
        choices.size() == 1 && choices[0].to_string().size() <= most_inlined_characters;
    return is_brief ? choices[0] : named(choices);
  }

  /// Takes apart the maxima that `size` is a sum of.
  Alternatives expand(Dim size) {
    Alternatives choices{0};
    for (const std::string& name : SymbolNames(size.symbols())) {
      const auto room = rooms_.find(name);
      if (room == rooms_.end()) continue;
      if (size.coefficient_of(name) == Dim(1)) {
        size = size - symbol(name);
        choices = sum(choices, room->second);
      } else {
        size = size.substitute({{name, named(room->second)}});
      }
    }
    return sum(choices, {size});
  }

  Alternatives sum(const Alternatives& a, Alternatives b) {
    if (a.size() > 1 && b.size() > 1) b = {named(b)};
    Alternatives sums;
    for (const Dim& x : a) {
      for (const Dim& y : b) sums.push_back(x + y);
    }
    return sums.size() > most_inlined_choices ? Alternatives{named(sums)} : sums;
  }

  Dim named(const Alternatives& choices) {
    std::string name = fmt::format("part{}", formulas_.size() + 1);
    while (std::ranges::count(taken_names_, name) > 0) name += "_";
    add_formula(name, choices);
    return symbol(name);
  }

  void add_formula(const std::string& name, const Alternatives& choices) {
    vm::Formula& formula = formulas_.emplace_back(vm::Formula{name});
    for (const Dim& choice : choices)
      formula.choices.push_back(with_branches_merged(with_wholes(choice)).to_string());
  }

  Analyzer no_facts_;
  std::vector<std::string> taken_names_;
  std::unordered_map<std::string, Alternatives> rooms_;

  std::vector<vm::Formula> formulas_;
};

}  // namespace

std::vector<vm::Formula> describe_arena(const Function& function) {
  return ArenaDescriber().run(*function.body);
}

}  // namespace supple
