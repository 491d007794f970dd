#include "frontends/onnx/converters.h"
#include "frontends/onnx/converters/formulas/einsum.h"
#include "frontends/onnx/converters/formulas/formulas.h"
#include "ir/ops.h"

namespace supple::onnx {
namespace {

using namespace formulas;

Value einsum(Node& node) {
  Values operands = node.inputs();
  for (Value& operand : operands) operand = operand.widened();
  const std::string equation = required(node.attribute<std::string>("equation"), "equation");
  return emit_einsum(equation, operands).cast(node.input(0).dtype());
}

/// Column `k` of Gaussian elimination with partial pivoting, on (batch, n, n). Gives the next
/// matrices, and the factors that this step adds to their determinants.
Values eliminate(const Value& matrices, const Dim& k) {
  const Value row = frontends::arange(matrices.builder(), matrices.dim(1));
  const Value here = row.scalar(k);
  const Value sizes = where(row < here, matrices.scalar(-1), matrices.take(2, k).apply(ops::Abs{}));
  const Value best = sizes.apply(ops::ArgExtreme{1}).unsqueeze(1);
  const Value order = where(row == here, best, where(row == best, here, row));
  const Value swapped = tabulated(
      {matrices, order}, matrices.shape(), [&](Definition& d, const Operands& in, const Index& at) {
        return d.lookup(in[1]({at[0], at[1]}), in[0].dim(1),
                        [&](const Dim& from) { return in[0]({at[0], from, at[2]}); });
      });
  const Value pivot_row = swapped.take(1, k);
  const Value pivot = pivot_row.take(1, k).unsqueeze(1);
  const Value multiples = swapped.take(2, k) / where(pivot == 0, pivot.scalar(1), pivot);
  return {swapped - multiples.unsqueeze(2) * pivot_row.unsqueeze(1),
          where(best == here, pivot, -pivot).take(1, 0)};
}

Value determinant(Node& node) {
  BlockBuilder& builder = node.builder();
  const Value x = node.input(0);
  builder.check(eq(x.dim(-2), x.dim(-1)), "a matrix of {} by {} is not square",
                {x.dim(-2), x.dim(-1)});
  Shape batch = x.shape();
  batch.resize(x.rank() - 2);
  const Dim n = x.dim(-1);
  if (n == 0) return x.scalar(1).expand(batch);
  const Value matrices = x.cast(DType::F64).reshape({element_count(batch), n, n});
  const Value ones = matrices.scalar(1).expand({matrices.dim(0)});
  const Vars last =
      builder.loop(n, {matrices.var(), ones.var()}, [&](const Dim& k, const Vars& carried) {
        const Values next = eliminate({builder, carried[0]}, k);
        return Vars{next[0].var(), (Value(builder, carried[1]) * next[1]).var()};
      });
  return Value(builder, last[1]).reshape(batch).cast(x.dtype());
}

Value grouped_matmul(Node& node) {
  const Value x = with_rank(node.input(0), 2, "the input").widened();
  Value weights = with_rank(node.input(1), 3, "the weights").widened();
  if (node.integer("transB", 0) != 0) weights = weights.transpose({0, 2, 1});
  const Value groups = with_rank(node.input(2), 2, "group_indices");
  x.expect_shape("the input", {groups.dim(0), weights.dim(1)});
  Value y =
      tabulated({x, weights, groups}, {groups.dim(0), groups.dim(1), weights.dim(2)},
                [&](Definition& d, const Operands& in, const Index& at) {
                  return d.sum({in[0].dim(1)}, [&](const Index& k) {
                    return in[0]({at[0], k[0]}) *
                           d.lookup(in[2]({at[0], at[1]}), in[1].dim(0),
                                    [&](const Dim& group) { return in[1]({group, k[0], at[2]}); });
                  });
                });
  if (const auto bias = node.optional_input(3)) {
    bias->expect_shape("the bias", {weights.dim(0), weights.dim(2)});
    y = y + bias->widened().apply(ops::Gather{0}, groups);
  }
  return y.cast(node.input(0).dtype());
}

const Converter linear_algebra_table[] = {
    {"Det", 11, determinant},
    {"Einsum", 12, einsum},
    {"GroupedMatMul", 29, grouped_matmul},
};

}  // namespace

std::span<const Converter> linear_algebra_converters() { return linear_algebra_table; }

}  // namespace supple::onnx
