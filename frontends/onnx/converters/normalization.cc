#include "frontends/onnx/converters.h"
#include "frontends/onnx/converters/formulas/formulas.h"
#include "frontends/onnx/converters/formulas/norms.h"
#include "ir/ops.h"

namespace supple::onnx {
namespace {

using namespace formulas;

Value rms_normalization(Node& node) { return rms_norm(node)[0]; }

/// Before opset 21, there was a scale and a bias for each group, and not for each channel.
template <bool PerChannel>
Value group_norm(Node& node) {
  const Value x = stashed(node);
  const int64_t groups = required(node.attribute<int64_t>("num_groups"), "num_groups");
  if (groups < 1) fail("num_groups is {}", groups);
  node.builder().check(eq(x.dim(1) % groups, 0), "{} channels don't divide into {} groups",
                       {x.dim(1), groups});
  Shape grouped = x.shape();
  grouped[1] = grouped[1] / groups;
  grouped.insert(grouped.begin() + 1, groups);
  const Moments moments = moments_over(x.reshape(grouped), axes_between(2, x.rank() + 1));
  Value y = moments.centred * inverse_root(moments.variance, node.real("epsilon", default_epsilon));
  if (PerChannel) y = y.reshape(x.shape());
  const auto factor = [&](size_t input) {
    return node.input(input).cast(y.dtype()).per_channel_of(y);
  };
  return (y * factor(1) + factor(2)).reshape(x.shape()).cast(node.input(0).dtype());
}

Value lp_norm(Node& node) {
  const Value x = node.input(0).widened();
  const Integers axes{x.checked_axis(node.integer("axis", -1))};
  const int64_t p = node.integer("p", 2);
  if (p != 1 && p != 2) fail("p must be 1 or 2, not {}", p);
  // Relative to the largest element, the sum can neither overflow nor vanish.
  const Value peak = max_over(x.apply(ops::Abs{}), axes);
  const Value scaled = x / where(is_finite(peak), peak, x.scalar(1));
  const Value norm = p == 1 ? sum_over(scaled.apply(ops::Abs{}), axes)
                            : sum_over(scaled * scaled, axes).apply(ops::Sqrt{});
  return where(peak == 0, x.scalar(0), scaled / norm).cast(node.input(0).dtype());
}

Value mean_variance_norm(Node& node) {
  const Value x = node.input(0).widened();
  const Integers axes =
      checked_axes(node.attribute<Integers>("axes").value_or(Integers{0, 2, 3}), x.rank());
  const Moments moments = moments_over(x, axes.empty() ? axes_between(0, x.rank()) : axes);
  const Value deviation = moments.variance.apply(ops::Sqrt{}) + node.real("epsilon", 1e-9F);
  return (moments.centred / deviation).cast(node.input(0).dtype());
}

Value local_response_norm(Node& node) {
  const Value x = node.input(0).widened();
  const int64_t size = required(node.attribute<int64_t>("size"), "size");
  if (size < 1) fail("size is {}", size);
  const Dim channels = x.dim(1);
  const Value energy =
      tabulated({x * x}, x.shape(), [&](Definition& d, const Operands& in, const Index& at) {
        return d.sum({size}, [&](const Index& k) {
          Index near = at;
          near[1] = at[1] + k[0] - (size - 1) / 2;
          return guard(ge(near[1], 0) && lt(near[1], channels), in[0](near), literal(x.dtype(), 0));
        });
      });
  const double alpha = node.real("alpha", 1e-4F) / static_cast<double>(size);
  const Value base = energy * alpha + node.real("bias", 1);
  return (x / base.apply(ops::Power{}, x.scalar(node.real("beta", 0.75))))
      .cast(node.input(0).dtype());
}

const Converter normalization_table[] = {
    {"GroupNormalization", 18, group_norm<false>},
    {"GroupNormalization", 21, group_norm<true>},
    {"LRN", 1, local_response_norm},
    {"LpNormalization", 1, lp_norm},
    {"MeanVarianceNormalization", 9, mean_variance_norm},
    {"RMSNormalization", 23, rms_normalization},
};

}  // namespace

std::span<const Converter> normalization_converters() { return normalization_table; }

}  // namespace supple::onnx
