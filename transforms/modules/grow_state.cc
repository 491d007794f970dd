// Makes a state that calls append to, such as a KV cache, grow without being copied.
//
//   state past = present                     state past = present along 1
//   fn (past: f32[b, t, 8], k: ...)    =>    fn (past: f32[t, b, 8], k: ...)
//     present = concat(past, k, axis=1)        present = extend(past, transpose(k))
//
// It applies where some function's output is proved to be its input, or a prefix of that, with more
// appended. Every function then takes and gives the tensor with that axis first, so that its old
// elements keep their places. Other consumers see a transpose.

#include "transforms/loops/growth.h"
#include "transforms/passes.h"

namespace supple {
namespace {

/// In terms of `function`.
struct GrowthInFunction {
  const Function& function;
  Dataflow flow{*function.body};
  GrowthAxes axes = {};

  std::optional<int64_t> find_axis(const StateTensor& tensor) {
    const Var past = parameter_named(function, tensor.input);
    const Var present = result_named(function, tensor.output);
    GrowthAxes unused;
    return past && present ? trace_growth(flow, past, present, unused) : std::nullopt;
  }

  /// `tensor` has its axis, or -1 if it has none.
  void note(const StateTensor& tensor, const Remarks& remarks) {
    const Var past = parameter_named(function, tensor.input);
    const Var present = result_named(function, tensor.output);
    if (!past || !present) return;
    if (tensor.growing_axis >= 0 && trace_growth(flow, past, present, tensor.growing_axis, axes))
      return;
    const auto lengthens = [](const Dim& before, const Dim& after) {
      return before.is_symbol() && after != before && after.uses(before.name());
    };
    const Binding* maker = flow.producer(present);
    if (maker == nullptr ||
        std::ranges::equal(past.tensor().shape, present.tensor().shape, std::not_fn(lengthens))) {
      return;
    }
    remarks.with_outcome("copies its state in each call")
        .warn(*maker, "the output is not a concatenation that begins with the input");
  }
};

Function with_stored_order(const Function& function, const std::vector<StateTensor>& growing,
                           const GrowthAxes& axes) {
  const auto axis_of = [&](const std::string& name, std::string StateTensor::* side) {
    const auto found = std::ranges::find(growing, name, side);
    return found != growing.end() ? found->growing_axis : -1;
  };
  BlockBuilder b(function.name);
  Vars params;
  for (const Var& param : function.body->params) {
    if (const auto* array = std::get_if<ArrayType>(&param.type())) {
      params.push_back(b.parameter(param.name(), *array));
      continue;
    }
    TensorType type = param.tensor();
    if (const int64_t axis = axis_of(param.name(), &StateTensor::input); axis > 0)
      std::rotate(type.shape.begin(), type.shape.begin() + axis, type.shape.begin() + axis + 1);
    params.push_back(b.parameter(param.name(), type));
  }
  for (Var& param : params) {
    if (const int64_t axis = axis_of(param.name(), &StateTensor::input); axis > 0)
      param = from_stored_order(b, param, axis);
  }
  Vars results = Rewriter(b, growing_in_place(axes)).inline_block(*function.body, params);
  for (size_t i = 0; i < results.size(); ++i) {
    if (const int64_t axis = axis_of(function.result_names[i], &StateTensor::output); axis > 0)
      results[i] = to_stored_order(b, results[i], axis);
  }
  return eliminate_dead_code(b.finish(results, function.result_names));
}

}  // namespace

Module grow_state(const Module& module, const Remarks& remarks) {
  if (module.state.empty()) return module;
  std::vector<GrowthInFunction> growths;
  for (const Function& function : module.functions) growths.push_back({function});
  Module grown = module;
  std::vector<StateTensor> growing;
  for (StateTensor& tensor : grown.state) {
    if (tensor.growing_axis >= 0) continue;
    for (GrowthInFunction& growth : growths) {
      if (tensor.growing_axis < 0) tensor.growing_axis = growth.find_axis(tensor).value_or(-1);
    }
    for (GrowthInFunction& growth : growths) growth.note(tensor, remarks);
    if (tensor.growing_axis >= 0) growing.push_back(tensor);
  }
  if (growing.empty()) return module;
  for (size_t i = 0; i < growths.size(); ++i)
    grown.functions[i] = with_stored_order(module.functions[i], growing, growths[i].axes);
  return grown;
}

}  // namespace supple
