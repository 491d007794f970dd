// Evaluates large operators on constants with generated code, which is up to a hundred times faster
// than the interpreter. Each becomes a function of its own, with the constants as its inputs.

#include <algorithm>

#include "ir/interpreter.h"
#include "lowering/driver.h"
#include "lowering/standard_passes.h"
#include "transforms/analysis/access.h"
#include "vm/vm.h"

namespace supple {
namespace {

/// The interpreter takes about as long for this many terms as a compile does.
constexpr double least_compiled_terms = 1 << 25;

double count_terms(const Op& op, const std::vector<Type>& types) {
  Definition definition(types, Analyzer());
  op.define(definition);
  double terms = 0;
  for (const auto& [shape, value] : definition.stages()) {
    for (const Expr& sum : nodes_of_kind({value}, Expr::Kind::Reduce))
      terms += SizeHints().nominal(shape) * SizeHints().nominal(sum.extents());
  }
  return terms;
}

Executable compile_alone(const Op& op, const std::vector<Type>& types) {
  BlockBuilder b;
  Vars inputs;
  for (const Type& type : types)
    inputs.push_back(b.parameter(fmt::format("x{}", inputs.size()), std::get<TensorType>(type)));
  CompileOptions options;
  // Folding would come back here for an operator without arguments.
  options.pipeline =
      Pipeline(standard_passes()).remove("fold-constants").remove("fold-batch-norms");
  options.warn = [](const std::string& /*message*/) {};
  return compile(b.finish(b.emit_all(op, inputs)), options);
}

struct CompiledOperator {
  Op op;
  std::vector<Type> types;
  Executable executable;
};

}  // namespace

Evaluator make_native_evaluator() {
  return [known = std::vector<CompiledOperator>()](const Op& op,
                                                   const std::vector<Tensor>& args) mutable {
    std::vector<Type> types;
    for (const Tensor& arg : args) types.emplace_back(type_of(arg));
    if (count_terms(op, types) < least_compiled_terms) return evaluate(op, args);
    auto found = std::ranges::find_if(
        known, [&](const CompiledOperator& each) { return each.op == op && each.types == types; });
    if (found == known.end()) found = known.insert(found, {op, types, compile_alone(op, types)});
    return VM(found->executable).run(args);
  };
}

}  // namespace supple
