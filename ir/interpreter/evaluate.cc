#include <algorithm>

#include "ir/expr_rewrite.h"
#include "ir/interpreter.h"
#include "ir/interpreter/value_lanes.h"
#include "ir/precision.h"
#include "support/interrupt.h"

namespace supple {
namespace interpreter {
namespace {

/// Cuts a tensor into runs of consecutive elements that all have one shape, so that the lanes'
/// positions within a run are worked out only once.
class Runs {
 public:
  explicit Runs(std::vector<int64_t> shape) : shape_(std::move(shape)), run_(shape_.size(), 1) {
    for (size_t axis = shape_.size(); axis-- > 0;) {
      const int64_t pieces = (shape_[axis] - 1) / (most_lanes / lanes_) + 1;
      run_[axis] = (shape_[axis] - 1) / pieces + 1;
      lanes_ *= run_[axis];
      if (pieces > 1) break;
    }
  }

  int64_t lanes() const { return lanes_; }

  /// Binds each axis symbol to the start of the run plus the lane's position within it.
  void bind_axes(IndexGraph& indices) {
    Scope& fixed = indices.open_scope();
    std::vector<Linear> positions(shape_.size());
    int64_t stride = lanes_;
    for (size_t axis = 0; axis < shape_.size(); ++axis) {
      stride /= run_[axis];
      if (run_[axis] == 1) continue;
      IndexNode& within = indices.given();
      within.set_lanes([&](int64_t lane) { return lane / stride % run_[axis]; });
      positions[axis].terms.emplace_back(&within, 1);
    }
    moving_ = &indices.open_scope();
    for (size_t axis = 0; axis < shape_.size(); ++axis) {
      starts_.push_back(&indices.given());
      const bool moves = run_[axis] < shape_[axis];
      if (moves) positions[axis].terms.emplace_back(starts_.back(), 1);
      (moves ? *moving_ : fixed).symbols[axis_symbol(axis).name()] = positions[axis];
    }
  }

  /// Calls `visit` with the position of each run's first element.
  void for_each(const std::function<void(int64_t)>& visit, size_t axis = 0, int64_t position = 0) {
    if (axis == shape_.size()) {
      ++moving_->epoch;
      return visit(position);
    }
    for (int64_t next = 0; next < shape_[axis]; next += run_[axis]) {
      // The last run overlaps the one before, rather than being shorter.
      const int64_t start = std::min(next, shape_[axis] - run_[axis]);
      starts_[axis]->set_uniform(start);
      for_each(visit, axis + 1, position * shape_[axis] + start);
    }
  }

 private:
  std::vector<int64_t> shape_;
  std::vector<int64_t> run_;
  int64_t lanes_ = 1;
  Scope* moving_ = nullptr;
  std::vector<IndexNode*> starts_;
};

Tensor tabulate(const Definition::Stage& stage, DType dtype, const std::vector<Tensor>& sources) {
  const auto shape = static_shape(stage.shape);
  if (!shape) internal_error("the shape {} is not known", to_string(stage.shape));
  Tensor result = Tensor::uninitialized(dtype, *shape);
  if (result.size() == 0) return result;

  Runs runs(*shape);
  IndexGraph indices(runs.lanes());
  runs.bind_axes(indices);
  ValueGraph values(indices, sources, runs.lanes());
  ValueNode& element = values.node(stage.value);
  runs.for_each([&](int64_t position) {
    poll_interrupt();
    store(result, position, std::span(element.value({}), runs.lanes()));
  });
  return result;
}

}  // namespace
}  // namespace interpreter

std::vector<Tensor> evaluate(const Op& op, const std::vector<Tensor>& args) {
  std::vector<Type> types;
  for (const Tensor& arg : args) types.emplace_back(type_of(arg));
  Definition definition(std::move(types), Analyzer());
  op.define(definition);
  if (definition.result_sources().empty()) internal_error("{} has no stages", op.name());
  if (!definition.requirements().empty()) {
    internal_error("{} depends on {}", op.name(), definition.requirements()[0].condition);
  }

  std::vector<Tensor> sources = args;
  for (const Definition::Stage& stage : definition.stages()) {
    const bool is_result = std::ranges::count(definition.result_sources(), sources.size()) > 0;
    const DType dtype =
        is_half(stage.value.dtype()) && !is_result ? DType::F32 : stage.value.dtype();
    sources.push_back(interpreter::tabulate(stage, dtype, sources));
  }
  std::vector<Tensor> results;
  for (const int64_t source : definition.result_sources()) results.push_back(sources[source]);
  return results;
}

}  // namespace supple
