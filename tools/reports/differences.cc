#include "tools/reports/differences.h"

#include <fmt/format.h>

#include <unordered_set>

#include "ir/interpreter.h"
#include "ir/interpreter/compare.h"
#include "ir/rewriter.h"

namespace supple::tools {
namespace {

struct Outcome {
  std::vector<Tensor> results;
  std::string refusal;

  explicit Outcome(const std::function<std::vector<Tensor>()>& run) {
    try {
      results = run();
    } catch (const Error& error) {
      refusal = error.what();
    }
  }
};

/// The first `count` bindings, which give the tensors that the rest uses.
Function beginning_of(const Function& model, size_t count) {
  const Block& body = *model.body;
  std::unordered_set<Var> needed(body.results.begin(), body.results.end());
  for (const Binding& later : std::span(body.bindings).subspan(count))
    for_each_use(later, [&](const Var& value) { needed.insert(value); });

  BlockBuilder builder(model.name);
  Rewriter rewriter(builder);
  rewriter.enter(body, copy_parameters(builder, model));
  Vars results;
  for (const Binding& binding : std::span(body.bindings).first(count)) {
    rewriter.visit(binding);
    for (const Var& result : binding.results) {
      if (result.is_tensor() && needed.contains(result) && !binding.op.is<ops::Constant>())
        results.push_back(rewriter.map(result));
    }
  }
  if (results.empty()) results.push_back(builder.integer(0));
  return builder.finish(results);
}

}  // namespace

Comparison compare(const Function& model, VM& compiled, const std::vector<Tensor>& inputs,
                   double tolerance) {
  const Outcome expected([&] { return interpret(model, inputs); });
  const Outcome got([&] { return compiled.run(inputs); });
  if (!expected.refusal.empty() && !got.refusal.empty()) return {.refusal = expected.refusal};
  if (!expected.refusal.empty()) return {"only the interpreter fails: " + expected.refusal};
  if (!got.refusal.empty()) return {"only the compiled code fails: " + got.refusal};
  double error = 0;
  for (size_t i = 0; i < got.results.size(); ++i) {
    const TensorDifference one =
        compare_tensors(got.results[i], expected.results[i], tolerance, "compiled", "interpreted");
    if (!one.description.empty()) return {.difference = one.description, .output = i};
    error = std::max(error, one.error);
  }
  return {.error = error};
}

std::optional<Culprit> find_culprit(const Function& model, const CompileOptions& options,
                                    const VMOptions& vm_options, const std::vector<Tensor>& inputs,
                                    double tolerance) {
  const std::vector<Binding>& bindings = model.body->bindings;
  std::optional<Culprit> culprit;
  size_t agrees = 0;
  size_t differs = bindings.size() + 1;
  while (differs - agrees > 1) {
    const size_t count = (agrees + differs) / 2;
    const Function beginning = beginning_of(model, count);
    VM vm(compile(beginning, options), vm_options);
    const std::string difference = compare(beginning, vm, inputs, tolerance).difference;
    (difference.empty() ? agrees : differs) = count;
    if (difference.empty()) continue;
    const Binding& last = bindings[count - 1];
    culprit = {
        last.origin.empty() ? fmt::format("binding {} ({})", count, last.op.name()) : last.origin,
        difference};
  }
  return culprit;
}

}  // namespace supple::tools
