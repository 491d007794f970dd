// Separates a model's checks on its inputs from its work, so that they run once, before a variant
// is picked, and see the inputs without padding. One forward walk copies each binding to either
// part or both, and dead code elimination then prunes the two.
//
//   check(n >= 3)                    checks:  check(n >= 3)
//   y = conv(x, w)           =>      rest:    check(n >= 3)   // a fact for its operators
//                                             y = conv(x, w)

#include "transforms/padding/entry_checks.h"

#include <algorithm>
#include <set>
#include <unordered_set>

#include "ir/ops/core.h"
#include "ir/ops/fits.h"
#include "transforms/analysis/input_symbols.h"
#include "transforms/passes.h"

namespace supple {
namespace {

/// The values and symbols that are computed from integer inputs alone, without control flow.
class IntegerWork {
 public:
  explicit IntegerWork(const Block& body) { add(body.params, body.binds); }

  bool has(const SymbolNames& names) const { return std::ranges::includes(symbols_, names); }

  /// Adds the binding's results, and gives true, if it uses only such values.
  bool admit(const Binding& binding) {
    const auto is_known = [&](const Var& arg) { return values_.contains(arg); };
    if (binding.op.effect() != Effect::None || !binding.blocks.empty() ||
        !has(binding.op.symbols()) || !std::ranges::all_of(binding.args, is_known)) {
      return false;
    }
    add(binding.results, binding.binds);
    return true;
  }

 private:
  void add(const Vars& values, const Shape& symbols) {
    for (const Var& value : values) {
      if (value.is_tensor() && !is_float(value.tensor().dtype)) values_.insert(value);
    }
    for (const Dim& size : symbols) symbols_.insert(size.name());
  }

  std::unordered_set<Var> values_;
  std::set<std::string> symbols_;
};

/// The symbols from data that some operator other than a check uses.
std::set<std::string> working_symbols(const Function& function) {
  std::set<std::string> names;
  for_each_binding(*function.body, [&](const Binding& binding) {
    if (binding.op.is<ops::Check>()) return;
    for (const std::string& name : binding.op.symbols()) names.insert(name);
  });
  for (const Dim& size : function.body->binds) names.erase(size.name());
  return names;
}

bool survives_growth(const Cond& condition, const SymbolNames& growing) {
  Analyzer facts;
  facts.assume(condition);
  return std::ranges::all_of(growing, [&](const std::string& name) {
    return facts.proves(condition.substitute({{name, symbol(name) + symbol("_added")}}));
  });
}

Function pruned(const Function& function, Block body) {
  Function part{function.name, std::make_shared<const Block>(std::move(body)),
                function.result_names};
  part.result_names.resize(part.body->results.size());
  return eliminate_dead_code(part);
}

}  // namespace

EntryChecks split_entry_checks(const Function& function, const SymbolNames& padded) {
  const Block& body = *function.body;
  const std::set<std::string> working = working_symbols(function);
  const auto is_working = [&](const std::string& name) { return working.contains(name); };
  IntegerWork early(body);
  Block checks{body.params, body.binds};
  Block rest{body.params, body.binds, {}, body.results};
  for (const Binding& binding : body.bindings) {
    const auto* check = binding.op.as<ops::Check>();
    const bool refuses = check != nullptr || binding.op.is<ops::Fits>();
    const SymbolNames symbols = refuses ? binding.op.symbols() : SymbolNames();
    const bool on_sizes = refuses && are_input_symbols(function, symbols);
    const bool on_data = check != nullptr && !on_sizes && !padded.empty() && early.has(symbols) &&
                         std::ranges::none_of(symbols, is_working) &&
                         survives_growth(check->condition, padded);
    if (on_sizes || on_data || early.admit(binding)) checks.bindings.push_back(binding);
    if (!on_data) rest.bindings.push_back(binding);
  }
  return {pruned(function, std::move(checks)), pruned(function, std::move(rest))};
}

}  // namespace supple
