#include "ir/interpreter/ordered.h"

#include <algorithm>

#include "ir/interpreter.h"
#include "ir/interpreter/cells.h"
#include "ir/ops/indexing.h"
#include "ir/ops/memory.h"

namespace supple::interpreter {
namespace {

using Tensors = std::vector<Tensor>;

Cell element(const Tensor& tensor, int64_t position) {
  const int64_t no_offset = 0;
  Cell value = 0;
  gather(tensor, position, &no_offset, {&value, 1});
  return value;
}

/// Sets one element to `added`, or to that merged with `old` if there is a combiner.
void merge(const Tensor& tensor, int64_t position, const Expr& combiner, Cell old, Cell added) {
  Cell result = added;
  if (combiner) apply(combiner, std::array<const Cell*, 2>{&old, &added}, {&result, 1});
  store(tensor, position, {&result, 1});
}

Expr combiner_named(const std::string& name, DType dtype) {
  return name.empty() ? Expr() : simple_reducer(fn_named(name).value(), dtype).combiners[0];
}

Tensor scan(const ops::Scan& op, const Tensor& x) {
  const Expr combiner = combiner_named(op.combiner, x.dtype());
  const int64_t axis = type_of(x).checked_axis(op.axis);
  int64_t stride = 1;
  for (int64_t inner = axis + 1; inner < x.rank(); ++inner) stride *= x.shape()[inner];
  Tensor totals = x.clone();
  for (int64_t i = 0; i < x.size(); ++i) {
    if (i / stride % x.shape()[axis] == 0) continue;
    merge(totals, i, combiner, element(totals, i - stride), element(x, i));
  }
  return totals;
}

Tensor scatter(const ops::Scatter& op, const Tensors& args) {
  const Expr combiner = combiner_named(op.combiner, args[0].dtype());
  Tensor result = args[0].clone();
  for (int64_t i = 0; i < args[1].size(); ++i) {
    if (args[1].integer_at(i) < 0) continue;
    const int64_t at = checked_index(args[1].integer_at(i), result.size());
    merge(result, at, combiner, element(result, at), element(args[2], i));
  }
  return result;
}

void run_on(Builtin builtin, const Tensors& tensors, const Shape& integers, BuiltinState& state) {
  std::vector<int64_t> arguments;
  for (const Tensor& tensor : tensors)
    arguments.push_back(reinterpret_cast<int64_t>(tensor.data()));
  for (const Dim& integer : integers) arguments.push_back(integer.constant().value());
  run_builtin(builtin, arguments, state);
}

}  // namespace

std::optional<Tensors> run_ordered(const Op& op, const Tensors& args, BuiltinState& state) {
  if (const auto* running = op.as<ops::Scan>()) return {{scan(*running, args[0])}};
  if (const auto* placing = op.as<ops::Scatter>()) return {{scatter(*placing, args)}};
  if (op.is<ops::Overwrite>()) return {{scatter({}, args)}};
  if (op.is<ops::Extend>()) return evaluate(ops::Concat{0}, args);
  if (const auto* lowered = op.as<ops::RunBuiltin>()) {
    run_on(static_cast<Builtin>(lowered->builtin), args, lowered->integers, state);
    return Tensors();
  }

  std::vector<TensorType> types;
  for (const Tensor& arg : args) types.push_back(type_of(arg));
  const auto call = ops::builtin_call(op, types);
  if (!call) return std::nullopt;
  Definition definition({types.begin(), types.end()}, Analyzer());
  op.define(definition);
  Tensors all = args;
  for (const Type& type : definition.result_types()) {
    const auto& result = std::get<TensorType>(type);
    all.push_back(poisoned(result.dtype, static_shape(result.shape).value()));
  }
  run_on(call->builtin, all, call->integers, state);
  return Tensors(all.begin() + std::ssize(args), all.end());
}

}  // namespace supple::interpreter
