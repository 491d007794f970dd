#include "arith/premises.h"

#include <algorithm>
#include <set>
#include <string_view>

namespace supple {

struct Premises::Link {
  Premise premise;
  SymbolNames symbols;
  std::shared_ptr<const Link> older;
};

SymbolNames Premise::symbols() const {
  std::set<std::string> names(condition.symbols().begin(), condition.symbols().end());
  names.insert(symbol.symbols().begin(), symbol.symbols().end());
  for (const Dim& value : values) names.insert(value.symbols().begin(), value.symbols().end());
  return {names.begin(), names.end()};
}

Premise Premise::substitute(const Substitution& replacements) const {
  Premise changed{kind, condition.substitute(replacements), symbol.substitute(replacements)};
  for (const Dim& value : values) changed.values.push_back(value.substitute(replacements));
  return changed;
}

void Premises::assume(const Cond& fact) {
  if (fact.kind() == Cond::Kind::And) {
    for (const Cond& part : fact.parts()) assume(part);
  } else if (fact.kind() != Cond::Kind::True) {
    add({.kind = Premise::Kind::Fact, .condition = fact});
  }
}

void Premises::declare_index(const Dim& index, const Dim& extent) {
  add({.kind = Premise::Kind::Index, .symbol = index, .values = {extent}});
}

void Premises::define_maximum(const Dim& symbol, std::vector<Dim> values) {
  add({.kind = Premise::Kind::Definition, .symbol = symbol, .values = std::move(values)});
}

void Premises::mark_inexact(const Dim& symbol) {
  add({.kind = Premise::Kind::Inexact, .symbol = symbol});
}

void Premises::add(Premise premise) {
  if (premise.condition.kind() == Cond::Kind::And) return assume(premise.condition);
  SymbolNames symbols = premise.symbols();
  newest_ = std::make_shared<const Link>(Link{std::move(premise), std::move(symbols), newest_});
}

std::vector<Premise> Premises::list() const {
  std::vector<Premise> all;
  for (const Link* link = newest_.get(); link != nullptr; link = link->older.get()) {
    all.push_back(link->premise);
  }
  std::ranges::reverse(all);
  return all;
}

std::vector<Premise> Premises::about(const SymbolNames& symbols) const {
  std::vector<const Link*> links;
  for (const Link* link = newest_.get(); link != nullptr; link = link->older.get()) {
    links.push_back(link);
  }
  // A definition restricts nothing, so it matters only if its symbol is used. But a fact about that
  // symbol is one about those in the definition, hence the two sets.
  std::set<std::string_view> used(symbols.begin(), symbols.end());
  std::set<std::string_view> affected = used;
  std::vector<bool> taken(links.size());
  for (size_t before = SIZE_MAX; before != used.size() + affected.size();) {
    before = used.size() + affected.size();
    for (size_t i = 0; i < links.size(); ++i) {
      const auto& [premise, names, older] = *links[i];
      const auto is_affected = [&](const std::string& name) { return affected.contains(name); };
      if (taken[i] || !(names.empty() || std::ranges::any_of(names, is_affected))) continue;
      const bool restricts =
          premise.kind == Premise::Kind::Fact || premise.kind == Premise::Kind::Index;
      if (!restricts && !used.contains(premise.symbol.name())) {
        affected.insert(premise.symbol.name());
        continue;
      }
      taken[i] = true;
      used.insert(names.begin(), names.end());
      affected.insert(names.begin(), names.end());
    }
  }
  std::vector<Premise> relevant;
  for (size_t i = links.size(); i-- > 0;) {
    if (taken[i]) relevant.push_back(links[i]->premise);
  }
  return relevant;
}

}  // namespace supple
