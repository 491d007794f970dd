#include "frontends/onnx/converters.h"
#include "frontends/onnx/converters/formulas/formulas.h"
#include "ir/ops.h"

namespace supple::onnx {
namespace {

using namespace formulas;

/// The element along axis 1 that each label names.
Value of_labels(const Value& x, const Value& labels) {
  return tabulated({x, labels}, labels.shape(),
                   [&](Definition& d, const Operands& in, const Index& at) {
                     return d.lookup(in[1](at), in[0].dim(1), [&](const Dim& label) {
                       Index index = at;
                       index.insert(index.begin() + 1, label);
                       return in[0](index);
                     });
                   });
}

Value loss_of(Node& node, const Value& log_probabilities) {
  const Value& x = log_probabilities;
  Shape shape = x.shape();
  shape.erase(shape.begin() + x.checked_axis(1));
  Value labels = node.input(1).cast(DType::I64);
  labels.expect_shape("the target", shape);

  Value ignored = node.constant(Tensor::scalar(false));
  if (const auto label = node.attribute<int64_t>("ignore_index")) {
    ignored = labels == node.constant(Tensor::scalar(*label));
    labels = where(ignored, labels.scalar(0), labels);
  }
  Value weights = x.scalar(1).expand(labels.shape());
  if (const auto per_class = node.optional_input(2)) {
    per_class->expect_shape("the weight", {x.dim(1)});
    weights = per_class->widened().apply(ops::Gather{0}, labels);
  }
  const auto counted = [&](const Value& value) { return where(ignored, x.scalar(0), value); };
  const auto total = [&](const Value& value) {
    return sum_over(value, axes_between(0, value.rank())).reshape({});
  };

  Value loss = counted(-of_labels(x, labels) * weights);
  const std::string reduction = node.choice("reduction", {"mean", "sum", "none"});
  if (reduction != "none") loss = total(loss);
  if (reduction == "mean") loss = loss / total(counted(weights));
  return loss.cast(node.input(0).dtype());
}

Value negative_log_likelihood(Node& node) { return loss_of(node, node.input(0).widened()); }

Values softmax_cross_entropy(Node& node) {
  const Value scores = node.input(0);
  const Value log_probabilities = scores.widened().apply(ops::LogSoftmax{1});
  return {loss_of(node, log_probabilities), log_probabilities.cast(scores.dtype())};
}

const Converter loss_table[] = {
    {"NegativeLogLikelihoodLoss", 12, negative_log_likelihood},
    {"SoftmaxCrossEntropyLoss", 12, softmax_cross_entropy},
};

}  // namespace

std::span<const Converter> loss_converters() { return loss_table; }

}  // namespace supple::onnx
