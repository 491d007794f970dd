#include "ir/interpreter/index_plan.h"

#include <algorithm>
#include <utility>

namespace supple::interpreter {

IndexPlan::IndexPlan(const Dim& index, const SymbolValues& symbols)
    : index_(index), symbols_(&symbols), rest_(index.constant_term()) {
  const auto entry = [&](const std::string& name) {
    if (!symbols.contains(name)) fail("the symbol {} has no value", symbol(name));
    return &symbols.at(name);
  };
  for (const Term& term : index.terms()) {
    if (std::ranges::count(term.factors, Atom::Kind::Symbol, &Atom::kind) < term.factors.size()) {
      rest_ = rest_ + term.to_dim();
      continue;
    }
    Product& product = products_.emplace_back(Product{term.coefficient});
    for (const Atom& factor : term.factors) product.factors.push_back(entry(factor.name()));
  }
  for (const std::string& name : rest_.symbols()) watched_.push_back({entry(name), *entry(name)});
  rest_value_ = rest_.evaluate(symbols);
}

int64_t IndexPlan::value() {
  bool is_stale = false;
  for (Watched& each : watched_) is_stale |= std::exchange(each.then, *each.now) != *each.now;
  if (is_stale) rest_value_ = rest_.evaluate(*symbols_);
  int64_t sum = rest_value_;
  bool overflows = false;
  for (const Product& product : products_) {
    int64_t term = product.coefficient;
    for (const int64_t* factor : product.factors)
      overflows |= __builtin_mul_overflow(term, *factor, &term);
    overflows |= __builtin_add_overflow(sum, term, &sum);
  }
  return overflows ? index_.evaluate(*symbols_) : sum;
}

}  // namespace supple::interpreter
