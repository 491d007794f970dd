#include "ir/ops/ordered.h"

namespace supple::ops {
namespace {

void expect_combiner(const std::string& name, DType dtype) {
  const std::optional<Fn> fn = fn_named(name);
  if (!fn) fail("there is no function \"{}\"", name);
  simple_reducer(*fn, dtype);
}

void expect_f32(const Operand& x, int64_t rank, const char* what) {
  if (x.dtype != DType::F32 || x.rank() != rank) {
    fail("the {} must be f32 of rank {}, not {}", what, rank, x);
  }
}

}  // namespace

std::vector<Type> Scan::infer(Definition& d) const {
  const Operand x = d.operands(1)[0];
  x.checked_axis(axis);
  expect_combiner(combiner, x.dtype);
  return d.arguments();
}

std::vector<Type> Scatter::infer(Definition& d) const {
  const std::vector<Operand> x = d.operands(3);
  if (x[1].dtype != DType::I64 || x[2].dtype != x[0].dtype || x[1].rank() != x[2].rank()) {
    fail("{} can't be updated with {} at the offsets {}", x[0], x[2], x[1]);
  }
  for (int64_t axis = 0; axis < x[1].rank(); ++axis) {
    d.same_dim(x[1].shape[axis], x[2].shape[axis], "the sizes of the offsets and the updates");
  }
  if (!combiner.empty()) expect_combiner(combiner, x[0].dtype);
  return {d.arguments()[0]};
}

std::vector<Type> SortRows::infer(Definition& d) const {
  const Operand x = d.operands(1)[0];
  if (x.rank() != 3) fail("it takes (batches, rows, width), not {}", x);
  d.require(ge(count, 0) && le(count, x.shape[1]), "{} of {} elements can't be taken",
            {count, x.shape[1]});
  return {i64({x.shape[0], count})};
}

std::vector<Type> SuppressBoxes::infer(Definition& d) const {
  const std::vector<Operand> x = d.operands(4);
  expect_f32(x[0], 3, "boxes");
  expect_f32(x[1], 3, "scores");
  expect_f32(x[2], 0, "overlap limit");
  expect_f32(x[3], 0, "score limit");
  d.same_dim(x[0].shape[2], 4, "the numbers of coordinates");
  const Dim batches = d.same_dim(x[0].shape[0], x[1].shape[0], "batch sizes");
  const Dim count = d.same_dim(x[0].shape[1], x[1].shape[2], "the numbers of boxes and scores");
  return {i64({batches * x[1].shape[1] * min(max(most, 0), count), 3}), i64({})};
}

std::vector<Type> DrawUniform::infer(Definition& d) const {
  d.operands(0);
  for (const Dim& size : shape) d.require(ge(size, 0), "the size {} is negative", {size});
  return {TensorType{DType::F64, shape}};
}

std::optional<BuiltinCall> builtin_call(const Op& op, const std::vector<TensorType>& arguments) {
  if (const auto* sort = op.as<SortRows>()) {
    Shape integers = arguments[0].shape;
    integers.insert(integers.end(), {sort->count, static_cast<int64_t>(arguments[0].dtype),
                                     sort->descending ? 1 : 0});
    return {{Builtin::SortRows, integers}};
  }
  if (const auto* suppress = op.as<SuppressBoxes>()) {
    Shape integers = arguments[1].shape;
    integers.push_back(suppress->most);
    return {{Builtin::SuppressBoxes, integers}};
  }
  if (const auto* draw = op.as<DrawUniform>()) {
    return {{Builtin::DrawUniform, {element_count(draw->shape), draw->seed, draw->seeded ? 1 : 0}}};
  }
  return std::nullopt;
}

}  // namespace supple::ops
