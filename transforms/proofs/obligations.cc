// Decides proof obligations and counts the verdicts. A real counterexample becomes an Error that
// names the sizes. One that uses a symbol whose facts are incomplete only counts as unknown. It
// also gives the facts that a function's entry, its blocks and its checks establish.

#include "transforms/proofs/obligations.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "ir/ops/core.h"
#include "ir/ops/room.h"

namespace supple::proofs {
namespace {

/// After this many unknown obligations, waiting for Z3 is not worth the time.
constexpr size_t most_solver_failures = 8;

/// A counterexample, reduced to the symbols that matter to one fault.
class Example {
 public:
  Example(const Premises& facts, const Cond& condition, Fault fault, SymbolValues values)
      : fault_(std::move(fault)), values_(std::move(values)) {
    sizes_.insert(condition.symbols().begin(), condition.symbols().end());
    for (const auto& [label, value] : fault_.details) {
      sizes_.insert(value.symbols().begin(), value.symbols().end());
    }
    const std::vector<Premise> relevant = facts.about({sizes_.begin(), sizes_.end()});
    for (const Premise& premise : relevant) {
      for (const std::string& name : premise.symbols()) sizes_.insert(name);
    }
    for (const std::string& name : sizes_) values_.emplace(name, 0);
    for (const Premise& premise : relevant) {
      is_real_ = is_real_ && premise.kind != Premise::Kind::Inexact;
      if (premise.kind == Premise::Kind::Index) indices_.push_back(premise.symbol.name());
      if (!premise.values.empty()) sizes_.erase(premise.symbol.name());
    }
  }

  bool is_real() const { return is_real_; }

  /// "a store to y is out of bounds when n = 7 (i = 6, offset 70, size 70)"
  std::string to_string() const {
    const auto equation = [&](const std::string& name) {
      return fmt::format("{} = {}", name, values_.at(name));
    };
    std::vector<std::string> sizes;
    std::vector<std::string> details;
    std::ranges::transform(sizes_, std::back_inserter(sizes), equation);
    std::ranges::transform(indices_, std::back_inserter(details), equation);
    for (const auto& [label, value] : fault_.details) {
      details.push_back(fmt::format("{} {}", label, value.evaluate(values_)));
    }
    std::string text = fault_.what;
    if (!sizes.empty()) text += fmt::format(" when {}", fmt::join(sizes, ", "));
    if (!details.empty()) text += fmt::format(" ({})", fmt::join(details, ", "));
    return text;
  }

 private:
  Fault fault_;
  SymbolValues values_;
  std::set<std::string> sizes_;
  std::vector<std::string> indices_;
  bool is_real_ = true;
};

}  // namespace

void Ledger::require(const Premises& facts, const Cond& condition, const Describe& describe,
                     bool guarded) {
  const Effort effort =
      report_.unknown.size() < most_solver_failures ? Effort::Full : Effort::Quick;
  const Verdict verdict = decide(facts, condition, effort);
  if (verdict.proved) {
    ++(guarded ? report_.guarded : report_.proved);
    return;
  }
  if (!verdict.counterexample) return add_unknown(describe().what);
  const Example example(facts, condition, describe(), *verdict.counterexample);
  if (example.is_real()) fail("{}", example);
  add_unknown(example.to_string());
}

bool Ledger::holds(const Premises& facts, const Cond& condition) {
  return decide(facts, condition, Effort::Quick).proved;
}

void Ledger::add_unknown(const std::string& what) { report_.unknown.push_back(what); }

Premises facts_on_entry(const Function& function) {
  Premises facts;
  for (const Var& param : function.body->params) {
    for (const Dim& size : sizes_of(param.type())) facts.assume(ge(size, 0));
  }
  return facts;
}

Premises facts_within(const Binding& binding, size_t block, Premises facts) {
  if (const auto* branch = binding.op.as<ops::If>()) {
    facts.assume(block == 0 ? branch->condition : !branch->condition);
  } else if (const auto* loop = binding.op.as<ops::Loop>()) {
    facts.declare_index(loop->index, loop->trips);
    if (loop->conditional) facts.mark_inexact(loop->index);
  }
  for (const Dim& size : binding.blocks[block]->binds) facts.mark_inexact(size);
  return facts;
}

Premises facts_after(const Binding& binding, Premises facts) {
  if (const auto* room = binding.op.as<ops::RoomFor>()) {
    Shape sizes = room->sizes;
    sizes.emplace_back(0);
    facts.define_maximum(binding.binds[0], std::move(sizes));
    return facts;
  }
  for (const Dim& bound : binding.binds) facts.mark_inexact(bound);
  if (const auto* check = binding.op.as<ops::Check>()) facts.assume(check->condition);
  if (const auto* read = binding.op.as<ops::ReadInteger>())
    facts.assume(read->range(binding.binds[0], binding.args[0].tensor().dtype));
  return facts;
}

}  // namespace supple::proofs
