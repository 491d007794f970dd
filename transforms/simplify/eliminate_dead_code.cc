// Drops the bindings that no output depends on, and the unused results of branches and loops.
//
//   a, b = loop i in n (p = x, q = x) {          a = loop i in n (p = x) {
//     u = exp(p)                                   u = exp(p)
//     v = tanh(q)                         =>       yield u }
//     yield u, v }                               return a
//   return a
//
// It marks backwards from the outputs, the checks and the writes to memory. A use of a symbol keeps
// the binding that gives the symbol its value. A random operator that nothing uses is dropped.

#include <algorithm>
#include <map>
#include <unordered_set>

#include "ir/ops/core.h"
#include "ir/ops/fits.h"
#include "ir/rewriter.h"
#include "transforms/passes.h"

namespace supple {
namespace {

/// What the results and effects of a function depend on, through values and through symbols.
class Liveness {
 public:
  explicit Liveness(const Block& body) {
    index(body, nullptr);
    for (const Var& result : body.results) mark(result);
    std::vector<const Binding*> needed;
    for_each_binding(body, [&](const Binding& binding) {
      const Effect effect = binding.op.effect();
      if (const Binding* loop = binding.op.is<ops::Fits>() ? loop_around(binding) : nullptr) {
        // It guards values of that loop alone, so it is no reason to keep the loop.
        guards_[loop].push_back(&binding);
      } else if (effect != Effect::None && effect != Effect::Random) {
        needed.push_back(&binding);
      }
    });
    for (const Binding* binding : needed) mark(*binding);
    // Values go first: one that is live anyway may be able to supply a symbol.
    while (!pending_values_.empty() || !pending_symbols_.empty()) {
      if (!pending_values_.empty()) {
        follow(pop(pending_values_));
      } else {
        supply(pop(pending_symbols_));
      }
    }
  }

  bool has(const Binding& binding) const { return bindings_.contains(&binding); }
  bool has(const Var& value) const { return values_.contains(value); }

 private:
  /// A result of a binding, or the parameter of its body that is carried to that result.
  struct Place {
    const Binding* binding;
    size_t position;
  };
  /// A binding that binds a symbol, and the values that have that symbol as a size.
  struct Binder {
    const Binding* binding;
    Vars carriers;
  };

  template <class T>
  static T pop(std::vector<T>& stack) {
    T top = std::move(stack.back());
    stack.pop_back();
    return top;
  }

  void index(const Block& block, const Binding* owner) {
    if (owner != nullptr) index(*owner, block.params, block.binds);
    for (const Binding& binding : block.bindings) {
      owners_[&binding] = owner;
      index(binding, binding.results, binding.binds);
      for (const auto& inner : binding.blocks) index(*inner, &binding);
    }
  }

  void index(const Binding& binding, const Vars& values, const Shape& symbols) {
    for (size_t i = 0; i < values.size(); ++i) places_[values[i]] = {&binding, i};
    for (const Dim& symbol : symbols) {
      Binder& binder = binders_[symbol.name()].emplace_back(Binder{&binding, {}});
      for (const Var& value : values) {
        const Shape sizes = sizes_of(value.type());
        if (std::ranges::count(sizes, symbol) > 0) binder.carriers.push_back(value);
      }
    }
  }

  const Binding* loop_around(const Binding& binding) const {
    const Binding* owner = owners_.at(&binding);
    return owner == nullptr || owner->op.is<ops::Loop>() ? owner : loop_around(*owner);
  }

  void mark(const Var& value) {
    if (values_.insert(value).second) pending_values_.push_back(value);
  }

  void mark(const SymbolNames& names) {
    for (const std::string& name : names) {
      if (symbols_.insert(name).second) pending_symbols_.push_back(name);
    }
  }

  void mark(const Binding& binding) {
    if (!bindings_.insert(&binding).second) return;
    mark(binding.op.symbols());
    if (binding.blocks.empty()) {
      for (const Var& arg : binding.args) mark(arg);
    }
    if (binding.op.is<ops::Lambda>()) {
      mark(binding.results[0]);
      for (const Var& result : binding.blocks[0]->results) mark(result);
    }
    const auto* loop = binding.op.as<ops::Loop>();
    if (loop != nullptr && loop->conditional) mark(binding.results[0]);
    if (const Binding* owner = owners_.at(&binding)) mark(*owner);
    if (const auto guards = guards_.find(&binding); guards != guards_.end()) {
      for (const Binding* guard : guards->second) mark(*guard);
    }
  }

  void follow(const Var& value) {
    map_dims(value.type(), [&](const Dim& size) {
      mark(size.symbols());
      return size;
    });
    const auto found = places_.find(value);
    if (found == places_.end()) return;
    const auto [binding, position] = found->second;
    mark(*binding);
    if (binding->op.is<ops::Lambda>()) return;
    for (const auto& block : binding->blocks) {
      mark(binding->results[position]);
      mark(block->results[position]);
      if (position < block->params.size()) {
        mark(block->params[position]);
        mark(binding->args[position]);
      }
    }
  }

  void supply(const std::string& symbol_name) {
    for (const auto& [binding, carriers] : binders_[symbol_name]) {
      mark(*binding);
      const bool supplied = std::ranges::any_of(carriers, [&](const Var& v) { return has(v); });
      if (!supplied && !carriers.empty()) mark(carriers[0]);
    }
  }

  std::unordered_map<Var, Place> places_;
  std::map<std::string, std::vector<Binder>> binders_;
  std::unordered_map<const Binding*, const Binding*> owners_;
  std::unordered_map<const Binding*, std::vector<const Binding*>> guards_;

  std::unordered_set<const Binding*> bindings_;
  std::unordered_set<Var> values_;
  std::unordered_set<std::string> symbols_;
  Vars pending_values_;
  std::vector<std::string> pending_symbols_;
};

/// Copies the live parts of blocks.
class Pruner {
 public:
  explicit Pruner(const Block& body) : live_(body) {}

  bool dropped_any() const { return dropped_any_; }

  Block prune(const Block& block) {
    Block pruned{block.params, block.binds, {}, block.results};
    for (const Binding& binding : block.bindings) {
      if (live_.has(binding)) {
        pruned.bindings.push_back(binding.blocks.empty() ? binding : prune(binding));
      } else {
        dropped_any_ = true;
      }
    }
    return pruned;
  }

 private:
  Binding prune(const Binding& binding) {
    // The arguments and results of a branch or loop and of its blocks all match by position.
    auto keep_live = [&](Vars& values) {
      Vars kept;
      for (size_t i = 0; i < values.size(); ++i) {
        if (live_.has(binding.results[i])) kept.push_back(values[i]);
      }
      dropped_any_ = dropped_any_ || kept.size() < values.size();
      values = std::move(kept);
    };
    Binding pruned = binding;
    if (binding.op.is<ops::Lambda>()) {
      pruned.blocks[0] = std::make_shared<const Block>(prune(*binding.blocks[0]));
      return pruned;
    }
    keep_live(pruned.results);
    keep_live(pruned.args);
    keep_carried(pruned.binds, pruned.results);
    for (auto& block : pruned.blocks) {
      Block inner = prune(*block);
      keep_live(inner.params);
      keep_live(inner.results);
      keep_carried(inner.binds, inner.params);
      block = std::make_shared<const Block>(std::move(inner));
    }
    return pruned;
  }

  static void keep_carried(Shape& symbols, const Vars& carriers) {
    const Substitution carried = match_sizes(symbols, carriers, carriers);
    std::erase_if(symbols, [&](const Dim& symbol) { return !carried.contains(symbol.name()); });
  }

  Liveness live_;
  bool dropped_any_ = false;
};

}  // namespace

Function eliminate_dead_code(const Function& function) {
  Pruner pruner(*function.body);
  Function pruned = function;
  pruned.body = std::make_shared<const Block>(pruner.prune(*function.body));
  if (!pruner.dropped_any()) return function;
  return rewrite(pruned, [](Rewriter&, const Call&) -> Replacement { return unchanged; });
}

}  // namespace supple
