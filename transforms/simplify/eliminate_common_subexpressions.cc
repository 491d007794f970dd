// Computes equal values once: a binding with the same operator and arguments as an earlier one
// takes that one's results.
//
//   a = exp(x)               a = exp(x)
//   b = exp(x)        =>     y = add(a, a)
//   y = add(a, b)
//
// It applies where the earlier binding is in the same block or an enclosing one, and nothing writes
// to memory between the two. Branches, loops, lambdas and operators with effects (other than
// `fits`) are never merged. The shared value may get a longer lifetime.

#include "ir/ops/fits.h"
#include "ir/rewriter.h"
#include "transforms/dataflow.h"
#include "transforms/passes.h"

namespace supple {
namespace {

/// All that the results of a binding depend on.
struct Computation {
  Op op;
  Vars args;
  /// How often memory has changed in place before the arguments are read.
  int64_t mutations;

  bool operator==(const Computation&) const = default;
};

struct HashComputation {
  size_t operator()(const Computation& computation) const {
    size_t hash = computation.op.hash();
    for (const Var& arg : computation.args) hash = hash * 31 + arg.hash();
    return hash;
  }
};

/// The bindings that repeat an earlier one of their own block, or of a block around it.
class Repeats {
 public:
  explicit Repeats(const Block& body) { scan(body); }

  bool empty() const { return firsts_.empty(); }
  /// Null unless `binding` is a repeat.
  const Binding* first_of(const Binding& binding) const {
    const auto found = firsts_.find(&binding);
    return found != firsts_.end() ? found->second : nullptr;
  }

 private:
  void scan(const Block& block) {
    const Substitution outer_symbols = merged_symbols_;
    std::vector<Computation> own;
    for (const Binding& binding : block.bindings) {
      if (holds_effect(binding, Effect::Mutates)) ++mutations_;
      for (const auto& inner : binding.blocks) scan(*inner);
      const bool may_merge = binding.op.effect() == Effect::None || binding.op.is<ops::Fits>();
      if (!may_merge || !binding.blocks.empty()) continue;

      Computation computation = computation_of(binding);
      const auto [entry, is_new] = available_.emplace(computation, &binding);
      if (is_new) {
        own.push_back(std::move(computation));
      } else {
        merge(binding, *entry->second);
      }
    }
    for (const Computation& computation : own) available_.erase(computation);
    merged_symbols_ = outer_symbols;
  }

  Computation computation_of(const Binding& binding) const {
    Computation computation{binding.op, binding.args, binding.args.empty() ? 0 : mutations_};
    for (Var& arg : computation.args) {
      const auto found = merged_values_.find(arg);
      if (found != merged_values_.end()) arg = found->second;
    }
    if (!merged_symbols_.empty()) {
      computation.op =
          binding.op.map_dims([&](const Dim& dim) { return dim.substitute(merged_symbols_); });
    }
    return computation;
  }

  void merge(const Binding& repeat, const Binding& first) {
    if (repeat.binds.size() != first.binds.size()) return;
    firsts_[&repeat] = &first;
    for (size_t i = 0; i < repeat.results.size(); ++i) {
      merged_values_[repeat.results[i]] = first.results[i];
    }
    for (size_t i = 0; i < repeat.binds.size(); ++i) {
      merged_symbols_[repeat.binds[i].name()] = first.binds[i];
    }
  }

  std::unordered_map<const Binding*, const Binding*> firsts_;
  std::unordered_map<Computation, const Binding*, HashComputation> available_;
  std::unordered_map<Var, Var> merged_values_;
  Substitution merged_symbols_;
  int64_t mutations_ = 0;
};

}  // namespace

Function eliminate_common_subexpressions(const Function& function) {
  const Repeats repeats(*function.body);
  if (repeats.empty()) return function;
  return rewrite(function, [&](Rewriter& rewriter, const Call& call) -> Replacement {
    const Binding* first = repeats.first_of(call.original);
    if (first == nullptr) return unchanged;
    for (size_t i = 0; i < first->binds.size(); ++i) {
      rewriter.bind_symbol(call.original.binds[i], rewriter.map(first->binds[i]));
    }
    return rewriter.map(first->results);
  });
}

}  // namespace supple
