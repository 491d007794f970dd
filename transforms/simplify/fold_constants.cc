// Evaluates at compile time, with the interpreter, each operator whose arguments are all constants.
//
//   w = constant(value=f32[4, 8]{...})          t = constant(value=f32[8, 4]{...})
//   t = transpose(w, order=[1, 0])       =>     y = matmul(x, t)
//   y = matmul(x, t)
//
// It applies to operators that have stages, no effects and no symbols. It declines where the result
// would have more than 4096 elements and more than twice as many as the arguments, as after a
// broadcast; where the arithmetic is on 16-bit floats; and where evaluation fails, which is left to
// run time. It widens a matrix of 8-bit codes only as a compute, so that narrow-products first has
// its chance to keep them narrow. It repeats if a symbol has become a constant, since that may
// decide sizes and branches.

#include <unordered_set>

#include "ir/interpreter.h"
#include "ir/ops.h"
#include "ir/precision.h"
#include "ir/rewriter.h"
#include "transforms/dataflow.h"
#include "transforms/passes.h"

namespace supple {
namespace {

using Tensors = std::vector<Tensor>;

/// Whether the results are large, and far larger than the arguments that they would replace.
bool bloats(const Definition& definition, const Tensors& args) {
  constexpr int64_t small = 4096;
  int64_t before = 0;
  for (const Tensor& arg : args) before += arg.size();
  Dim after = 0;
  for (const Type& type : definition.result_types()) after = after + element_count(sizes_of(type));
  return after.constant().value_or(INT64_MAX) > std::max(small, 2 * before);
}

bool widens_codes(const Op& op, const Definition& definition, const Tensors& args) {
  if (op.is<ops::Compute>() || args.empty() || args[0].rank() < 2) return false;
  const DType dtype = args[0].dtype();
  return is_integer(dtype) && size_of(dtype) == 1 &&
         size_of(definition.stages().back().value.dtype()) > 1;
}

/// Whether the result is the argument's memory under another shape.
bool only_reshapes(const Binding& binding, const Tensors& args) {
  const auto* view = binding.op.as<ops::View>();
  if (view == nullptr) return binding.op.is<ops::Reshape>();
  return view->dtype == args[0].dtype() && element_count(view->shape) == args[0].size() &&
         view->byte_offset == 0;
}

std::optional<Tensors> try_to_evaluate(const Binding& binding, const Tensors& args) {
  std::vector<Type> types;
  for (const Tensor& arg : args) types.emplace_back(type_of(arg));
  try {
    Definition definition(types, Analyzer());
    binding.op.define(definition);
    if (only_reshapes(binding, args)) {
      const auto shape = static_shape(sizes_of(definition.result_types()[0]));
      if (shape) return Tensors{args[0].reshaped(*shape)};
    }
    if (definition.result_sources().empty() || bloats(definition, args) ||
        needs_widening(binding.op, definition) ||
        (!definition.stages().empty() && widens_codes(binding.op, definition, args))) {
      return std::nullopt;
    }
    return evaluate(binding.op, args);
  } catch (const Error&) {
    return std::nullopt;  // Only a call that reaches this operator should fail.
  }
}

/// One round of folding. It frees each intermediate as soon as all its users are evaluated.
class Folding {
 public:
  explicit Folding(const Block& body) : dataflow_(body) {
    for_each_binding(body, [&](const Binding& binding) { visit(binding); });
  }

  bool evaluated_any() const { return evaluated_any_; }
  /// Whether a symbol has become a constant, which may settle sizes and branches.
  bool settles_symbol() const { return settles_symbol_; }

  Replacement replace(BlockBuilder& builder, const Binding& binding) const {
    if (!folded_.contains(&binding)) return unchanged;
    Vars results;
    for (const Var& result : binding.results) {
      const auto found = known_.find(result);
      results.push_back(found != known_.end() ? builder.constant(found->second.value) : Var());
    }
    return results;
  }

 private:
  struct Known {
    Tensor value;
    size_t uses_left;
  };

  void visit(const Binding& binding) {
    if (const auto* constant = binding.op.as<ops::Constant>()) {
      record(binding, {constant->value});
      return;
    }
    if (binding.op.effect() != Effect::None || !binding.blocks.empty()) return;
    Tensors args;
    for (const Var& arg : binding.args) {
      const auto found = known_.find(arg);
      if (found == known_.end()) return;
      args.push_back(found->second.value);
    }
    if (binding.op.is<ops::ReadInteger>()) settles_symbol_ = true;
    if (!binding.binds.empty() || !binding.op.symbols().empty()) return;
    if (const auto results = try_to_evaluate(binding, args)) {
      record(binding, *results);
      evaluated_any_ = true;
    }
  }

  void record(const Binding& binding, const Tensors& results) {
    folded_.insert(&binding);
    for (size_t i = 0; i < results.size(); ++i) {
      const size_t uses = dataflow_.users(binding.results[i]).size();
      if (uses > 0) known_.emplace(binding.results[i], Known{results[i], uses});
    }
    for (const Var& arg : binding.args) {
      if (--known_.at(arg).uses_left == 0) known_.erase(arg);
    }
  }

  Dataflow dataflow_;
  std::unordered_map<Var, Known> known_;
  std::unordered_set<const Binding*> folded_;
  bool evaluated_any_ = false;
  bool settles_symbol_ = false;
};

}  // namespace

Function fold_constants(const Function& function) {
  Function current = function;
  while (true) {
    const Folding folding(*current.body);
    if (!folding.evaluated_any()) return current;
    current = rewrite(current, [&](Rewriter& rewriter, const Call& call) {
      return folding.replace(rewriter.builder(), call.original);
    });
    if (!folding.settles_symbol()) return current;
  }
}

}  // namespace supple
