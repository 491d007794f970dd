// The operators that read or write at positions which data gives, and running totals.

#include "frontends/onnx/converters.h"
#include "frontends/onnx/converters/formulas/tabulation.h"
#include "ir/ops/indexing.h"
#include "ir/ops/ordered.h"
#include "ir/ops/pointwise.h"

namespace supple::onnx {
namespace {

Value gather_elements(Node& node) {
  const Value data = node.input(0);
  return gather_along(data, node.input(1), data.checked_axis(node.integer("axis", 0)));
}

/// Calls `use` with the tuple at `at` of `tuples`, checked against `extents`.
Expr lookup_tuple(Definition& d, const Operand& tuples, const Index& at, const Shape& extents,
                  const std::function<Expr(const Index&)>& use) {
  std::vector<Expr> positions;
  for (int64_t i = 0; i < std::ssize(extents); ++i) positions.push_back(tuples(joined({at, {i}})));
  return lookup_all(d, positions, extents, use);
}

Value gather_nd(Node& node) {
  const Value data = node.input(0);
  const Value indices = node.input(1);
  const int64_t batch = node.integer("batch_dims", 0);
  const int64_t outer = indices.rank() - 1;
  const std::optional<int64_t> length = indices.dim(-1).constant();
  if (!length) fail("the last size of the indices {} must be known when compiling", indices.type());
  const int64_t end = batch + *length;
  if (batch < 0 || batch > outer || end > data.rank()) {
    fail("with batch_dims = {}, {} can't index {}", batch, indices.type(), data.type());
  }
  indices.expect_shape("the tensor of indices", joined({axes_from(data.shape(), 0, batch),
                                                        axes_from(indices.shape(), batch)}));
  const Shape shape = joined({axes_from(indices.shape(), 0, outer), axes_from(data.shape(), end)});
  return tabulated({data, indices}, shape, [&](Definition& d, const Operands& in, const Index& at) {
    return lookup_tuple(
        d, in[1], axes_from(at, 0, outer), axes_from(in[0].shape, batch, end),
        [&](const Index& tuple) {
          return in[0](joined({axes_from(at, 0, batch), tuple, axes_from(at, outer)}));
        });
  });
}

/// Each value is divided before it is added, so that no sum overflows.
Value scatter_mean(const Value& data, const Value& offsets, const Value& updates) {
  if (data.dtype() == DType::Bool) fail("there is no mean of bool values");
  const DType wide = is_float(data.dtype())            ? DType::F64
                     : is_signed_integer(data.dtype()) ? DType::I64
                                                       : DType::U64;
  const ops::Scatter add{"add"};
  const Value base = data.cast(wide);
  const Value one = base.scalar(1);
  const Value counts = one.expand(data.shape()).apply(add, offsets, one.expand(offsets.shape()));
  const Value update_counts =
      counts.reshape({element_count(data.shape())}).apply(ops::Gather{}, offsets);
  const auto total = [&](const Op& share) {
    return base.apply(share, counts)
        .apply(add, offsets, updates.cast(wide).apply(share, update_counts));
  };
  const Value quotients = total(ops::Divide{});
  if (is_float(wide)) return quotients.cast(data.dtype());
  const Value rest = total(ops::Remainder{});
  const Value rounded_down = where(rest < 0, rest - counts + 1, rest) / counts;
  return (quotients + rounded_down).cast(data.dtype());
}

Value scatter_by_reduction(Node& node, const Value& offsets) {
  const Value data = node.input(0);
  const Value updates = node.input(2);
  updates.expect_shape("the tensor of updates", offsets.shape());
  const std::string reduction =
      node.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  if (reduction == "mean") return scatter_mean(data, offsets, updates);
  const bool logical = data.dtype() == DType::Bool;
  std::string combiner = reduction;
  if (reduction == "none") combiner = "";
  if (reduction == "add" && logical) combiner = "max";
  if (reduction == "mul") combiner = logical ? "min" : "multiply";
  return data.apply(ops::Scatter{combiner}, offsets, updates);
}

Value scatter_elements(Node& node) {
  const Value data = node.input(0);
  const int64_t axis = data.checked_axis(node.integer("axis", 0));
  return scatter_by_reduction(node, offsets_along(data, node.input(1), axis));
}

Value scatter_nd(Node& node) {
  const Value data = node.input(0);
  const Value indices = node.input(1);
  const int64_t outer = indices.rank() - 1;
  const int64_t length = outer + data.rank() - node.input(2).rank();
  if (outer < 0 || length < 0 || length > data.rank()) {
    fail("{} can't be put at {} in {}", node.input(2).type(), indices.type(), data.type());
  }
  indices.expect_shape("the tensor of indices", with_axis(indices.shape(), outer, length));
  const Shape sizes = data.shape();
  const Shape shape = joined({axes_from(indices.shape(), 0, outer), axes_from(sizes, length)});
  const Value offsets =
      tabulated({indices}, shape, [&](Definition& d, const Operands& in, const Index& at) {
        return lookup_tuple(
            d, in[0], axes_from(at, 0, outer), axes_from(sizes, 0, length),
            [&](const Index& tuple) {
              return index_value(flat_offset(joined({tuple, axes_from(at, outer)}), sizes));
            });
      });
  return scatter_by_reduction(node, offsets);
}

Value tensor_scatter(Node& node) {
  const Value cache = node.input(0);
  const Value update = node.input(1);
  const int64_t axis = cache.checked_axis(node.integer("axis", -2));
  if (axis == 0) fail("the sequence axis can't be the batch axis");
  update.expect_shape("the update", with_axis(cache.shape(), axis, update.dim(axis)));
  node.builder().check(le(update.dim(axis), cache.dim(axis)),
                       "the update has length {}, but the cache only {}",
                       {update.dim(axis), cache.dim(axis)});
  const Shape ones(cache.rank(), 1);
  Value positions = frontends::arange(node.builder(), update.dim(axis))
                        .reshape(with_axis(ones, axis, update.dim(axis)));
  if (const auto starts = node.optional_input(2)) {
    starts->expect_shape("write_indices", {cache.dim(0)});
    positions = positions + starts->reshape(with_axis(ones, 0, cache.dim(0)));
  }
  if (node.choice("mode", {"linear", "circular"}) == "circular") {
    positions = positions.apply(ops::Remainder{}, positions.scalar(cache.dim(axis)));
  }
  return scatter_along(cache, positions.expand(update.shape()), update, axis);
}

Value reverse_sequence(Node& node) {
  const Value x = node.input(0);
  const Integers axes =
      checked_axes({node.integer("batch_axis", 1), node.integer("time_axis", 0)}, x.rank());
  const Value lengths = node.input(1).cast(DType::I64);
  lengths.expect_shape("sequence_lens", {x.dim(axes[0])});
  const auto along = [&](const Value& vector, int64_t axis) {
    return vector.reshape(with_axis(Shape(x.rank(), 1), axis, x.dim(axis)));
  };
  const Value length = along(lengths, axes[0]);
  const Value step = along(frontends::arange(node.builder(), x.dim(axes[1])), axes[1]);
  return gather_along(x, where(step < length, length - step - 1, step).expand(x.shape()), axes[1]);
}

/// For an operator whose result has one type whatever its axis is, so that the axis may be data.
Value along_chosen_axis(const Value& chosen, int64_t rank,
                        const std::function<Value(int64_t)>& along) {
  BlockBuilder& builder = chosen.builder();
  const Dim axis = builder.read_integer(chosen.var());
  builder.check(ge(axis, -rank) && lt(axis, rank), "axis {} is out of range for rank {}",
                {axis, rank});
  const std::function<Vars(int64_t)> from = [&](int64_t first) {
    const auto here = [&] { return Vars{along(first).var()}; };
    if (first == rank - 1) return here();
    return builder.if_else(eq(axis, first) || eq(axis, first - rank), here,
                           [&] { return from(first + 1); });
  };
  return {builder, from(0)[0]};
}

template <Fn Combiner>
Value cumulative(Node& node) {
  const Value x = node.input(0).widened();
  const bool exclusive = node.flag("exclusive");
  const bool reverse = node.flag("reverse");
  const Value totals = along_chosen_axis(node.input(1), x.rank(), [&](int64_t axis) {
    const auto oriented = [&](const Value& value) {
      return reverse ? value.slice(axis, x.dim(axis) - 1, x.dim(axis), -1) : value;
    };
    Value terms = oriented(x);
    if (exclusive) {
      const Shape none(x.rank(), 0);
      terms = terms.apply(ops::Pad{with_axis(none, axis, 1), with_axis(none, axis, -1)},
                          x.scalar(Combiner == Fn::Add ? 0 : 1));
    }
    return oriented(terms.apply(ops::Scan{axis, std::string(name_of(Combiner))}));
  });
  return totals.cast(node.input(0).dtype());
}

const Converter gather_table[] = {
    {"CumProd", 26, cumulative<Fn::Multiply>},
    {"CumSum", 11, cumulative<Fn::Add>},
    {"GatherElements", 11, gather_elements},
    {"GatherND", 11, gather_nd, "The last size of `indices` must be known when compiling."},
    {"ReverseSequence", 10, reverse_sequence},
    {"Scatter", 9, scatter_elements},
    {"ScatterElements", 11, scatter_elements},
    {"ScatterND", 11, scatter_nd},
    {"TensorScatter", 24, tensor_scatter},
};

}  // namespace

std::span<const Converter> gather_converters() { return gather_table; }

}  // namespace supple::onnx
