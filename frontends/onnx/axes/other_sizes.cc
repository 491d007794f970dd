#include "frontends/onnx/axes/other_sizes.h"

#include <algorithm>
#include <map>

#include "frontends/onnx/axes/held_sizes.h"
#include "frontends/onnx/axes/row_independence.h"
#include "frontends/onnx/graph/graph.h"
#include "ir/ops/core.h"
#include "ir/rewriter.h"

namespace supple::onnx {
namespace {

constexpr auto held_size_advice =
    "\nnote: if the axis is a batch, put \"batch\" in its name, and each row runs alone (--dim "
    "fixes its size)"
    "\nnote: otherwise export the model with that axis dynamic; or, if its constants are right at "
    "every size, --trust-shape compiles the same graph at the new size";

Dim& size_at(std::vector<Type>& inputs, size_t input, int64_t axis) {
  return std::get<TensorType>(inputs[input]).shape[axis];
}

/// Puts symbols in place of the new sizes that are numbers. A free axis that was given the same
/// number may have to equal such a size, so it stays free too.
std::vector<Type> with_symbols(const Graph& graph, std::vector<Type> inputs,
                               const std::vector<ChangedAxis>& changes) {
  std::map<std::pair<int64_t, DeclaredSize>, Dim> symbols;
  for (size_t input = 0; input < inputs.size(); ++input) {
    const auto& declared = graph.inputs[input].shape;
    if (graph.inputs[input].form) continue;
    for (int64_t axis = 0; axis < std::ssize(sizes_of(inputs[input])); ++axis) {
      Dim& size = size_at(inputs, input, axis);
      const DeclaredSize old = declared ? (*declared)[axis] : DeclaredSize("");
      if (!size.constant() || old == DeclaredSize(size.constant_term()) ||
          std::ranges::count(changes, size, &ChangedAxis::size) == 0) {
        continue;
      }
      size = symbols.try_emplace({size.constant_term(), old}, unused_symbol("size", inputs))
                 .first->second;
    }
  }
  return inputs;
}

/// A model, and the sizes that are to change in it.
class Resizing {
 public:
  Resizing(const Model& model, const std::vector<Type>& inputs,
           const std::vector<ChangedAxis>& changes)
      : model_(model),
        inputs_(inputs),
        changes_(changes),
        freed_(with_symbols(model.graph, inputs, changes)),
        exported_(freed_) {
    for (const ChangedAxis& change : changes) {
      size_at(exported_, change.input, change.axis) = change.exported;
    }
  }

  SizeSearch search(const std::vector<FollowedAxis>& followed) const {
    try {
      return find_held_size(model_, exported_, freed_, followed);
    } catch (const Error& error) {
      convert_model(model_, inputs_);  // If this fails too, its message is more to the point.
      fail("cannot tell whether the model holds the sizes that --shape changes: {}{}", error.what(),
           held_size_advice);
    }
  }

  /// The change that the size depends on. One that was read from data does not show that.
  const ChangedAxis& cause_of(const HeldSize& held) const {
    const auto cause = std::ranges::find_if(changes_, [&](const ChangedAxis& change) {
      return held.size.uses(symbol_of(change).name());
    });
    return cause != changes_.end() ? *cause : changes_.back();
  }

  Dim symbol_of(const ChangedAxis& change) const {
    return sizes_of(freed_[change.input])[change.axis];
  }

  Error refusal(const HeldSize& held) const {
    const ChangedAxis& change = cause_of(held);
    return Error(fmt::format("cannot change axis {} of input \"{}\" from {} to {}: {}: {}{}",
                             change.axis, model_.graph.inputs[change.input].name, change.exported,
                             change.size, describe(*held.node), held.reason, held_size_advice));
  }

  /// If not, the graph as written has a result of its own, as a Reshape to (1, -1) has.
  bool works_only_for_one(const Dim& rows) const {
    Analyzer facts;
    try {
      const Function function = convert_model(model_, freed_);
      for (const Binding& binding : function.body->bindings) {
        if (const auto* check = binding.op.as<ops::Check>()) facts.assume(check->condition);
      }
    } catch (const Error&) {
      return true;
    }
    return facts.proves(le(rows, 1));
  }

 private:
  const Model& model_;
  const std::vector<Type>& inputs_;
  const std::vector<ChangedAxis>& changes_;
  std::vector<Type> freed_;
  std::vector<Type> exported_;
};

/// `function` for inputs that have numbers in place of some of its symbols.
Function called_with(const Function& function, const std::vector<Type>& inputs) {
  BlockBuilder builder(function.name);
  Vars args;
  for (const Var& parameter : function.body->params) {
    const Type& type = inputs[args.size()];
    const auto* array = std::get_if<ArrayType>(&type);
    args.push_back(array != nullptr
                       ? builder.parameter(parameter.name(), *array)
                       : builder.parameter(parameter.name(), std::get<TensorType>(type)));
  }
  Rewriter rewriter(builder, [](Rewriter&, const Call&) -> Replacement { return unchanged; });
  return builder.finish(rewriter.inline_block(*function.body, args), function.result_names);
}

}  // namespace

void refuse_held_sizes(const Model& model, const std::vector<Type>& inputs,
                       const std::vector<ChangedAxis>& changes) {
  const Resizing resizing(model, inputs, changes);
  if (const std::optional<HeldSize> held = resizing.search({}).held) throw resizing.refusal(*held);
}

Function convert_at_other_sizes(const Model& model, const std::vector<Type>& inputs,
                                const std::vector<ChangedAxis>& changes) {
  const Resizing resizing(model, inputs, changes);
  std::vector<FollowedAxis> followed;
  std::vector<HeldSize> obstacles;
  SizeSearch found = resizing.search(followed);
  for (; found.held; found = resizing.search(followed)) {
    const ChangedAxis& cause = resizing.cause_of(*found.held);
    const Dim rows = resizing.symbol_of(cause);
    if (cause.exported != 1 || std::ranges::count(followed, rows, &FollowedAxis::rows) > 0 ||
        !resizing.works_only_for_one(rows)) {
      throw resizing.refusal(*found.held);
    }
    using enum FollowedAxis::Role;
    followed.push_back({rows, cause.axis == 0 ? Leading : Inner});
    obstacles.push_back(*found.held);
  }
  if (followed.empty()) return convert_model(model, inputs);
  for (size_t i = 0; i < followed.size(); ++i) {
    if (!found.function || find_row_dependence(*found.function, followed[i].rows))
      throw resizing.refusal(obstacles[i]);
  }
  return called_with(*found.function, inputs);
}

}  // namespace supple::onnx
