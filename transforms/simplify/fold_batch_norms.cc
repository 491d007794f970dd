// Folds a batch norm into the weights of the convolution or matmul before it.
//
//   c = conv(x, w)                                  w2 = multiply(w, scale)
//   y = batch_norm(c, gain, bias, mean, var)   =>   c = conv(x, w2)
//                                                   y = add(c, shift)
//
// Here scale = gain / sqrt(var + epsilon) and shift = bias - mean * scale, and `fold-constants`
// later evaluates w2. Consecutive multiplications and additions of constants fold in the same way.
//
// It applies to f32 and f64, with finite constants. The scale must be a scalar or one per output
// channel, and neither the constant weights nor the layer's result may have another use. Otherwise
// the batch norm becomes a multiply and an add. Rounding changes slightly, so it declines where the
// weights could overflow, or where it would merge a shift of 1024 or more with another step. Large
// weights that are exact in 16 bits take no scale, which would keep them from being stored narrow.

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <unordered_set>

#include "ir/interpreter.h"
#include "ir/ops.h"
#include "ir/rewriter.h"
#include "transforms/analysis/constants.h"
#include "transforms/dataflow.h"
#include "transforms/passes.h"

namespace supple {
namespace {

/// `source * scale + shift`, where both constants are finite and optional.
struct Affine {
  Var source;
  std::optional<Tensor> scale;
  std::optional<Tensor> shift;
};

bool is_finite(const std::optional<Tensor>& tensor) {
  for (int64_t i = 0; tensor && i < tensor->size(); ++i) {
    if (!std::isfinite(tensor->float_at(i))) return false;
  }
  return true;
}

double largest_magnitude(const Tensor& tensor) {
  double largest = 0;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    largest = std::max(largest, std::abs(tensor.float_at(i)));
  }
  return largest;
}

/// Adding a large number drops digits, which a model may rely on: `x + 1.5 * 2^23` rounds x.
bool drops_digits(const std::optional<Tensor>& shift) {
  return shift && largest_magnitude(*shift) >= 1024;
}

bool may_overflow(const Tensor& weights, const Tensor& scale) {
  const double factor = largest_magnitude(scale);
  const double limit = weights.dtype() == DType::F32 ? FLT_MAX : DBL_MAX;
  return factor > 1 && largest_magnitude(weights) > limit / factor;
}

bool is_stored_narrow(const Tensor& weights) {
  return weights.size() >= least_narrowed_elements &&
         (is_exact_in(DType::BF16, weights) || is_exact_in(DType::F16, weights));
}

/// `op(a, b)`, or `b` if there is no `a`. Gives nothing if that overflows, or broadcasts to a
/// tensor larger than both.
std::optional<Tensor> combine(const Op& op, const std::optional<Tensor>& a, const Tensor& b) {
  if (!a) return b;
  int64_t size = 1;
  for (int64_t back = 1; back <= std::max(a->rank(), b.rank()); ++back) {
    const int64_t x = back <= a->rank() ? a->shape()[a->rank() - back] : 1;
    const int64_t y = back <= b.rank() ? b.shape()[b.rank() - back] : 1;
    if (x != y && x != 1 && y != 1) return std::nullopt;
    size *= x == 1 ? y : x;
  }
  if (size > std::max(a->size(), b.size())) return std::nullopt;
  std::optional<Tensor> combined = evaluate(op, {*a, b})[0];
  return is_finite(combined) ? combined : std::nullopt;
}

std::optional<Affine> batch_norm_as_affine(const Binding& norm, const Dataflow& dataflow) {
  const TensorType& x = norm.args[0].tensor();
  const Tensor* gain = dataflow.constant(norm.args[1]);
  const Tensor* bias = dataflow.constant(norm.args[2]);
  const Tensor* mean = dataflow.constant(norm.args[3]);
  const Tensor* variance = dataflow.constant(norm.args[4]);
  if (gain == nullptr || bias == nullptr || mean == nullptr || variance == nullptr) return {};
  if (x.rank() < 2) return {};

  std::vector<int64_t> shape(x.rank() - 1, 1);
  shape[0] = gain->size();
  const Tensor scale = Tensor::uninitialized(x.dtype, shape);
  const Tensor shift = Tensor::uninitialized(x.dtype, shape);
  const double epsilon = norm.op.as<ops::BatchNorm>()->epsilon;
  for (int64_t channel = 0; channel < gain->size(); ++channel) {
    const double factor =
        gain->float_at(channel) / std::sqrt(variance->float_at(channel) + epsilon);
    scale.set_float(channel, factor);
    shift.set_float(channel, bias->float_at(channel) - mean->float_at(channel) * factor);
  }
  return Affine{norm.args[0], scale, shift};
}

std::optional<Affine> arithmetic_as_affine(const Binding& binding, const Dataflow& dataflow) {
  for (const int side : {1, 0}) {
    const Tensor* operand = dataflow.constant(binding.args[side]);
    const Var& source = binding.args[1 - side];
    if (operand == nullptr || source.type() != binding.results[0].type()) continue;
    if (binding.op.is<ops::Add>()) return Affine{source, std::nullopt, *operand};
    return Affine{source, *operand, std::nullopt};
  }
  return std::nullopt;
}

std::optional<Affine> as_affine(const Binding& binding, const Dataflow& dataflow) {
  const bool is_norm = binding.op.is<ops::BatchNorm>();
  if (!is_norm && !binding.op.is<ops::Add>() && !binding.op.is<ops::Multiply>()) return {};
  const DType dtype = binding.results[0].tensor().dtype;
  if (dtype != DType::F32 && dtype != DType::F64) return {};
  auto affine =
      is_norm ? batch_norm_as_affine(binding, dataflow) : arithmetic_as_affine(binding, dataflow);
  return affine && is_finite(affine->scale) && is_finite(affine->shift) ? affine : std::nullopt;
}

/// Merges consecutive affine steps into one, and moves their scale into the producer's weights.
class AffineRuns {
 public:
  explicit AffineRuns(const Block& body) : dataflow_(body) {
    for_each_binding(body, [&](const Binding& binding) {
      if (const auto step = as_affine(binding, dataflow_)) add(binding, *step);
    });
  }

  bool empty() const { return rebuilt_.empty(); }

  Replacement replace(Rewriter& rewriter, const Call& call) const {
    const Binding& binding = call.original;
    if (!rebuilt_.contains(&binding)) return unchanged;
    BlockBuilder& b = rewriter.builder();
    if (const auto found = weight_scales_.find(&binding); found != weight_scales_.end()) {
      const Tensor& scale = found->second;
      std::vector<int64_t> shape(call.op.is<ops::Conv>() ? call.args[1].tensor().rank() : 1, 1);
      shape[0] = scale.size();
      const Var weights = b.emit(ops::Multiply{}, call.args[1], b.constant(scale.reshaped(shape)));
      return Vars{b.emit(call.op, call.args[0], weights)};
    }
    const auto end = ends_.find(binding.results[0]);
    if (end == ends_.end()) return Vars{Var()};
    const auto& [source, scale, shift] = end->second;
    Var value = rewriter.map(source);
    if (scale) value = b.emit(ops::Multiply{}, value, b.constant(*scale));
    if (shift) value = b.emit(ops::Add{}, value, b.constant(*shift));
    return Vars{value};
  }

 private:
  void add(const Binding& binding, const Affine& step) {
    const auto previous = ends_.find(step.source);
    std::optional<Affine> joined;
    if (dataflow_.is_used_once(step.source)) {
      if (previous != ends_.end()) joined = join(previous->second, step);
      if (previous == ends_.end() && step.scale) joined = join({step.source}, step);
    }
    if (joined && previous != ends_.end()) {
      ends_.erase(previous);
      rebuilt_.insert(dataflow_.producer(step.source));
    }
    if (joined || binding.op.is<ops::BatchNorm>()) rebuilt_.insert(&binding);
    ends_.emplace(binding.results[0], joined.value_or(step));
  }

  /// `so_far` followed by `step`. Gives nothing unless the step's scale can move into the weights.
  std::optional<Affine> join(Affine so_far, const Affine& step) {
    if (drops_digits(so_far.shift) || (so_far.shift && drops_digits(step.shift)))
      return std::nullopt;
    const Binding* product = dataflow_.producer(so_far.source);
    std::optional<Tensor> weight_scale;
    if (step.scale) {
      if (!takes_scale(product, *step.scale)) return std::nullopt;
      if (const auto found = weight_scales_.find(product); found != weight_scales_.end()) {
        weight_scale = found->second;
      }
      weight_scale = combine(ops::Multiply{}, weight_scale, *step.scale);
      if (!weight_scale || may_overflow(*dataflow_.constant(product->args[1]), *weight_scale)) {
        return std::nullopt;
      }
      if (so_far.shift) {
        so_far.shift = combine(ops::Multiply{}, so_far.shift, *step.scale);
        if (!so_far.shift) return std::nullopt;
      }
    }
    if (step.shift) {
      so_far.shift = combine(ops::Add{}, so_far.shift, *step.shift);
      if (!so_far.shift) return std::nullopt;
    }
    if (weight_scale) {
      weight_scales_[product] = *weight_scale;
      rebuilt_.insert(product);
    }
    return so_far;
  }

  /// Whether `product` has constant weights of its own, and `scale` is one per output channel.
  bool takes_scale(const Binding* product, const Tensor& scale) const {
    if (product == nullptr) return false;
    const bool is_conv = product->op.is<ops::Conv>();
    if (!is_conv && !product->op.is<ops::MatMul>()) return false;
    const Var& weights = product->args[1];
    if (dataflow_.constant(weights) == nullptr || !dataflow_.is_used_once(weights)) return false;
    if (!dataflow_.is_used_once(product->results[0])) return false;
    if (is_stored_narrow(*dataflow_.constant(weights))) return false;
    const int64_t channel_axis = scale.rank() - (is_conv ? weights.tensor().rank() - 1 : 1);
    return scale.size() == 1 ||
           (channel_axis >= 0 && scale.size() > 0 && scale.shape()[channel_axis] == scale.size());
  }

  Dataflow dataflow_;
  /// The value at the end of each run.
  std::unordered_map<Var, Affine> ends_;
  std::unordered_map<const Binding*, Tensor> weight_scales_;
  std::unordered_set<const Binding*> rebuilt_;
};

}  // namespace

Function fold_batch_norms(const Function& function) {
  // Weights and biases often come transposed or reshaped.
  Function folded = fold_constants(function);
  const AffineRuns runs(*folded.body);
  if (runs.empty()) return folded;
  return rewrite(folded, [&](Rewriter& r, const Call& call) { return runs.replace(r, call); });
}

}  // namespace supple
