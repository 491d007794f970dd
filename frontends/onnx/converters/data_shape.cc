// The operators that select elements by their values, so that data decides the result's size.

#include <limits>

#include "frontends/onnx/converters.h"
#include "frontends/onnx/converters/formulas/tabulation.h"
#include "ir/ops/indexing.h"
#include "ir/ops/ordered.h"
#include "ir/ops/pointwise.h"
#include "ir/ops/reduction.h"

namespace supple::onnx {
namespace {

Value flattened(const Value& x) { return x.reshape({element_count(x.shape())}); }

Value picked(const Value& x, const Value& positions, int64_t axis = 0) {
  return x.apply(ops::Gather{axis}, positions);
}

/// The check can't fail, but it tells the builder the count's range.
Dim read_count(const Value& count, const Dim& most) {
  const Dim value = count.builder().read_integer(count.var());
  count.builder().check(ge(value, 0) && le(value, most), "the count {} is not within 0 and {}",
                        {value, most});
  return value;
}

/// Where a vector is not zero, in order.
Value true_positions(const Value& vector) {
  const Value mask = vector.cast(DType::Bool);
  const Value flags = mask.cast(DType::I64);
  const Dim count = read_count(flags.apply(ops::ReduceSum{{{.axes = {0}}}}), mask.dim(0));
  const Value slots = where(mask, flags.apply(ops::Scan{}) - 1, flags.scalar(-1));
  return flags.scalar(0).expand({count}).apply(ops::Scatter{}, slots,
                                               frontends::arange(mask.builder(), mask.dim(0)));
}

Value non_zero(Node& node) {
  const Value x = node.input(0);
  const Value offsets = true_positions(flattened(x)).unsqueeze(0);
  if (x.rank() == 0) return offsets.slice(0, 0, 0);
  Values rows;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Dim stride = element_count(axes_from(x.shape(), axis + 1));
    const Value row = stride == 1 ? offsets : offsets / offsets.scalar(stride);
    rows.push_back(axis == 0 ? row : row.apply(ops::Remainder{}, row.scalar(x.dim(axis))));
  }
  return concat(rows, 0);
}

/// The input and the axis, for an operator that flattens its input where it has no axis.
std::pair<Value, int64_t> input_and_axis(Node& node) {
  const Value x = node.input(0);
  const auto axis = node.attribute<int64_t>("axis");
  if (!axis) return {flattened(x), 0};
  return {x, x.checked_axis(*axis)};
}

Value compress(Node& node) {
  const auto [x, axis] = input_and_axis(node);
  const Value condition = node.input(1);
  if (condition.rank() != 1) fail("the condition {} is not a vector", condition.type());
  return picked(x, true_positions(condition.slice(0, 0, min(condition.dim(0), x.dim(axis)))), axis);
}

Value with_axis_moved(const Value& x, int64_t from, int64_t to) {
  Integers order = axes_between(0, x.rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return x.transpose(order);
}

Values top_k(Node& node) {
  const Value x = node.input(0);
  const int64_t axis = x.checked_axis(node.integer("axis", -1));
  const int64_t last = x.rank() - 1;
  node.ignore("sorted");  // any order will do then
  const Dim k = node.opset() < 10 ? Dim(required(node.attribute<int64_t>("k"), "k"))
                                  : node.builder().read_integer(node.input(1).var());
  node.builder().check(ge(k, 0) && le(k, x.dim(axis)), "k is {}, but the axis has size {}",
                       {k, x.dim(axis)});
  const Value rows = with_axis_moved(x, axis, last);
  const Shape batch = axes_from(rows.shape(), 0, last);
  const Value order = rows.reshape({element_count(batch), x.dim(axis), 1})
                          .apply(ops::SortRows{k, node.flag("largest", true)});
  const Value indices = with_axis_moved(order.reshape(joined({batch, {k}})), last, axis);
  return {gather_along(x, indices, axis), indices};
}

/// The numbers of a matrix's rows, from the least row to the greatest.
Value order_of(const Value& rows) {
  return rows.unsqueeze(0).apply(ops::SortRows{rows.dim(0)}).reshape({rows.dim(0)});
}

/// The permutation that undoes `order`.
Value inverse_of(const Value& order) {
  return order.apply(ops::Scatter{}, order, frontends::arange(order.builder(), order.dim(0)));
}

/// Whether each row of a matrix differs from the one before it. NaN equals NaN here.
Value starts_run(const Value& rows) {
  return tabulated({rows}, {rows.dim(0)}, [](Definition& d, const Operands& in, const Index& at) {
    const Expr differs = d.reduce(Fn::Or, {in[0].shape[1]}, [&](const Index& k) {
      const Expr a = in[0]({at[0], k[0]});
      const Expr b = in[0]({at[0] - 1, k[0]});
      const Expr either_is_number =
          call(Fn::Or, {call(Fn::Equal, {a, a}), call(Fn::Equal, {b, b})});
      return call(Fn::And, {call(Fn::Not, {call(Fn::Equal, {a, b})}), either_is_number});
    });
    return guard(gt(at[0], 0), differs, literal(DType::Bool, 1));
  });
}

Values unique(Node& node) {
  const auto [x, axis] = input_and_axis(node);
  const Value rows = with_axis_moved(x, axis, 0)
                         .reshape({x.dim(axis), element_count(with_axis(x.shape(), axis, 1))});
  const Value order = order_of(rows);
  const Value starts = starts_run(picked(rows, order));
  const Value runs = starts.cast(DType::I64).apply(ops::Scan{}) - 1;

  Value firsts = picked(order, true_positions(starts));
  Value inverse = picked(runs, inverse_of(order));
  if (!node.flag("sorted", true)) {
    const Value by_appearance = order_of(firsts.unsqueeze(1));
    firsts = picked(firsts, by_appearance);
    inverse = picked(inverse_of(by_appearance), inverse);
  }
  const Value zeros = runs.scalar(0).expand(firsts.shape());
  const Value counts =
      zeros.apply(ops::Scatter{"add"}, inverse, runs.scalar(1).expand(inverse.shape()));
  return {picked(x, firsts, axis), firsts, inverse, counts};
}

/// An input of one element, which may also be left out by being empty.
std::optional<Value> optional_scalar(Node& node, size_t position) {
  const std::optional<Value> value = node.optional_input(position);
  if (!value || element_count(value->shape()) == 0) return std::nullopt;
  return value->reshape({});
}

Value non_max_suppression(Node& node) {
  // More boxes than fit in memory, and far from overflow.
  constexpr double unlimited = int64_t{1} << 40;
  Value boxes = node.input(0).cast(DType::F32);
  Value scores = node.input(1).cast(DType::F32);
  if (scores.rank() != 3) fail("the scores {} are not (batch, class, box)", scores.type());
  boxes.expect_shape("the tensor of boxes", {scores.dim(0), scores.dim(2), 4});
  if (node.flag("center_point_box")) {
    const Value centre = boxes.slice(2, 0, 2);
    const Value reach = boxes.slice(2, 2, 2) / 2;
    boxes = frontends::concat({centre - reach, centre + reach}, 2);
  }
  Dim most = 0;
  if (const auto limit = optional_scalar(node, 2)) {
    most = read_count(clamp(*limit, 0, unlimited), static_cast<int64_t>(unlimited));
  }
  const Value overlap = optional_scalar(node, 3).value_or(scores.scalar(0));
  std::optional<Value> least = optional_scalar(node, 4);
  if (!least) {
    // Without a threshold, even a score of minus infinity must pass.
    least = scores.scalar(-std::numeric_limits<double>::infinity());
    scores = scores.apply(ops::Maximum{}, scores.scalar(std::numeric_limits<float>::lowest()));
  }
  BlockBuilder& builder = node.builder();
  const Vars results = builder.emit_all(ops::SuppressBoxes{most},
                                        {boxes.var(), scores.var(), overlap.var(), least->var()});
  const Value rows(builder, results[0]);
  return rows.slice(0, 0, read_count({builder, results[1]}, rows.dim(0)));
}

const Converter data_shape_table[] = {
    {"Compress", 9, compress}, {"NonMaxSuppression", 10, non_max_suppression},
    {"NonZero", 9, non_zero},  {"TopK", 1, top_k},
    {"Unique", 11, unique},
};

}  // namespace

std::span<const Converter> data_shape_converters() { return data_shape_table; }

}  // namespace supple::onnx
