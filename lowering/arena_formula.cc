#include "lowering/arena_formula.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "ir/ops/core.h"
#include "ir/ops/memory.h"
#include "ir/ops/room.h"
#include "transforms/size_order.h"

namespace supple {
namespace {

/// A maximum of more sums than this gets a name, instead of multiplying those of its users.
constexpr size_t most_inlined_choices = 24;

/// Stands for the largest of these.
using Choices = Shape;

class ArenaDescriber {
 public:
  std::vector<vm::Formula> run(const Block& body) {
    for (const Dim& size : body.binds) taken_names_.push_back(size.name());
    walk(body, Cond(true));
    Choices total{0};
    for (const auto& [slot, choices] : slots_) total = sum(total, order_.keep_largest(choices));
    add_formula("arena", total);
    return std::move(formulas_);
  }

 private:
  void walk(const Block& block, const Cond& reached) {
    for (const Binding& binding : block.bindings) {
      if (const auto* room = binding.op.as<ops::RoomFor>()) {
        Choices all;
        for (const Dim& size : room->sizes)
          std::ranges::copy(expand(size), std::back_inserter(all));
        rooms_[binding.binds[0].name()] = order_.keep_largest(all);
      } else if (const auto* arena = binding.op.as<ops::Arena>()) {
        for (const Dim& choice : expand(arena->bytes)) {
          slots_[arena->slot].push_back(select(reached, choice, 0));
        }
      }
      const auto* branch = binding.op.as<ops::If>();
      const bool by_sizes =
          branch != nullptr && std::ranges::none_of(branch->condition.symbols(), is_reserved_name);
      for (size_t arm = 0; arm < binding.blocks.size(); ++arm) {
        const Cond taken = !by_sizes  ? Cond(true)
                           : arm == 0 ? branch->condition
                                      : !branch->condition;
        walk(*binding.blocks[arm], reached && taken);
      }
    }
  }

  /// Takes apart the maxima that `size` is a sum of.
  Choices expand(Dim size) {
    Choices choices{0};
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

  Choices sum(const Choices& a, Choices b) {
    if (a.size() > 1 && b.size() > 1) b = {named(b)};
    Choices sums;
    for (const Dim& x : a) {
      for (const Dim& y : b) sums.push_back(x + y);
    }
    return sums.size() > most_inlined_choices ? Choices{named(sums)} : sums;
  }

  Dim named(const Choices& choices) {
    std::string name = fmt::format("part{}", formulas_.size() + 1);
    while (std::ranges::count(taken_names_, name) > 0) name += "_";
    add_formula(name, choices);
    return symbol(name);
  }

  void add_formula(const std::string& name, const Choices& choices) {
    vm::Formula& formula = formulas_.emplace_back(vm::Formula{name});
    for (const Dim& choice : choices) formula.choices.push_back(choice.to_string());
  }

  SizeOrder order_;
  std::vector<std::string> taken_names_;
  std::unordered_map<std::string, Choices> rooms_;
  std::map<int64_t, Choices> slots_;
  std::vector<vm::Formula> formulas_;
};

}  // namespace

std::vector<vm::Formula> describe_arena(const Function& function) {
  return ArenaDescriber().run(*function.body);
}

}  // namespace supple
