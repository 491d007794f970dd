// Operators that ONNX Runtime keeps for older files: the experimental ones that ONNX withdrew at
// opset 10, and its own forerunners of standard ones.

#include "frontends/onnx/converters.h"
#include "frontends/onnx/converters/formulas/formulas.h"
#include "ir/ops.h"

namespace supple::onnx {
namespace {

using namespace formulas;

/// The experimental operators take only floats, and round after their last step.
template <Value (*Formula)(Node&, const Value&)>
Value of_floats(Node& node) {
  const Value x = node.input(0);
  if (!is_float(x.dtype())) fail("the input must hold floats, but is {}", x.type());
  return Formula(node, x.widened()).cast(x.dtype());
}

double required_real(Node& node, const std::string& name) {
  return required(node.attribute<double>(name), name);
}

Value affine_map(Node& node, const Value& x) {
  return x * node.real("alpha", 1) + node.real("beta", 0);
}

Value times_scale(Node& node, const Value& x) { return x * node.real("scale", 1); }

Value scaled_tanh(Node& node, const Value& x) {
  return (x * required_real(node, "beta")).apply(ops::Tanh{}) * required_real(node, "alpha");
}

Value parametric_softplus(Node& node, const Value& x) {
  return frontends::softplus(x * required_real(node, "beta")) * required_real(node, "alpha");
}

Value image_scaler(Node& node, const Value& x) {
  Value y = times_scale(node, with_rank(x, 4, "the input"));
  const auto bias = node.attribute<std::vector<double>>("bias");
  if (!bias || bias->empty()) return y;
  const Value offsets = node.constant(Tensor::of({std::ssize(*bias)}, *bias)).cast(x.dtype());
  offsets.expect_shape("bias", {x.dim(1)});
  return y + offsets.per_channel_of(y);
}

/// The statistics span the batch, and the deviation gets no epsilon.
Value early_mean_variance_norm(Node& node, const Value& x) {
  const Integers axes = node.flag("across_channels") ? Integers{0, 1, 2, 3} : Integers{0, 2, 3};
  const Moments moments = moments_over(with_rank(x, 4, "the input"), axes);
  if (!node.flag("normalize_variance", true)) return moments.centred;
  return moments.centred / moments.variance.apply(ops::Sqrt{});
}

/// `border` is (left, top, right, bottom). `scale` is the result's (height, width), and overrides
/// the last two.
Value crop_borders(Node& node) {
  Value x = with_rank(node.input(0), 4, "the input");
  const Integers border = required(node.attribute<Integers>("border"), "border");
  const Integers size = node.attribute<Integers>("scale").value_or(Integers{});
  if (border.size() != 4) fail("\"border\" has {} values, not 4", border.size());
  if (!size.empty() && size.size() != 2) fail("\"scale\" has {} values, not 2", size.size());
  for (const int64_t i : {0, 1}) {
    const Dim extent = x.dim(2 + i);
    const Dim before = border[1 - i];
    const Dim count = size.empty() ? extent - before - border[3 - i] : Dim(size[i]);
    node.builder().check(ge(before, 0) && ge(count, 0) && le(before + count, extent),
                         "a crop of {} elements from position {} does not fit an axis of size {}",
                         {count, before, extent});
    x = x.slice(2 + i, before, count);
  }
  return x;
}

Values dynamic_slice(Node& node) {
  return node.convert_as("Slice", 10,
                         {node.input(0), node.input(1), node.input(2), node.optional_input(3)});
}

Values early_grid_sample(Node& node) {
  return node.convert_as("GridSample", 16, {node.input(0), node.input(1)});
}

const Converter legacy_table[] = {
    {"Affine", 1, of_floats<affine_map>},
    {"Crop", 1, crop_borders},
    {"DynamicSlice", 1, dynamic_slice},
    {"ImageScaler", 1, of_floats<image_scaler>},
    {"MeanVarianceNormalization", 1, of_floats<early_mean_variance_norm>},
    {"ParametricSoftplus", 1, of_floats<parametric_softplus>},
    {"Scale", 1, of_floats<times_scale>},
    {"ScaledTanh", 1, of_floats<scaled_tanh>},
    {"com.microsoft.GridSample", 1, early_grid_sample},
};

}  // namespace

std::span<const Converter> legacy_converters() { return legacy_table; }

}  // namespace supple::onnx
