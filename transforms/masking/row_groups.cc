// Runs a function on groups of rows of similar length.
//
//   lengths 5 90 7 88 6     =>     order = rows by falling length
//                                  loop while rows are left:       // 90 88, and then 7 6 5
//                                    y = MODEL(x[next rows of order, :their longest])
//                                    packed = concat(packed, y)
//                                  result[row, position] = packed[...], or the fill
//
// A group takes further rows until another group would pay for itself. So a batch without padding
// is one group, and many short rows share their GEMMs.

#include "transforms/masking/row_groups.h"

#include <algorithm>

#include "ir/ops.h"
#include "ir/rewriter.h"

namespace supple {
namespace {

using Operands = std::vector<Operand>;

std::optional<int64_t> axis_of(const Shape& shape, const std::optional<Dim>& size) {
  const auto found = std::ranges::find_if(shape, [&](const Dim& each) { return each == size; });
  return found == shape.end() ? std::nullopt : std::optional(found - shape.begin());
}

/// A result is packed as a matrix. Its `inner` axes, which follow all that vary, are the columns,
/// and each row of the batch has consecutive rows for its `middle` axes.
struct Packing {
  Packing(const Shape& shape, const RowAxes& axes) : batch_axis(axis_of(shape, axes.batch)) {
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      if (axis == batch_axis) continue;
      inner.push_back(axis);
      if (shape[axis] == axes.length)
        std::ranges::copy(std::exchange(inner, {}), std::back_inserter(middle));
    }
  }

  static Shape at(const Shape& all, const std::vector<int64_t>& axes) {
    Shape some;
    for (const int64_t axis : axes) some.push_back(all[axis]);
    return some;
  }

  Var pack(BlockBuilder& b, const Var& result) const {
    std::vector<int64_t> order = middle;
    if (batch_axis) order.insert(order.begin(), *batch_axis);
    const Shape shape = b.shape_of(result);
    const Shape matrix{element_count(at(shape, order)), element_count(at(shape, inner))};
    order.insert(order.end(), inner.begin(), inner.end());
    return b.emit(ops::Reshape{matrix}, b.emit(ops::Transpose{order}, result));
  }

  std::optional<int64_t> batch_axis;
  std::vector<int64_t> middle;
  std::vector<int64_t> inner;
};

class RowGroups {
 public:
  RowGroups(BlockBuilder& builder, const RaggedFunction& ragged, const Var& lengths)
      : b_(builder),
        ragged_(ragged),
        body_(*ragged.function.body),
        rows_(b_.facts().simplify(ragged.axes.rows())),
        length_(ragged.axes.length),
        origin_(builder.origin()) {
    const Var keys = b_.emit(ops::Reshape{{1, rows_, 1}}, lengths);
    order_ = b_.emit(ops::Reshape{{rows_}}, b_.emit(ops::SortRows{rows_, true}, keys));
    sorted_ = b_.emit(ops::Gather{}, lengths, order_);
    totals_ = b_.emit(ops::Scan{}, sorted_);
  }

  Vars emit(const Vars& inputs) {
    Vars initial{is_any_left(0), b_.integer(0), sorted_};
    for (const Var& result : body_.results) {
      const TensorType& type = result.tensor();
      const Shape inner = Packing::at(type.shape, Packing(type.shape, ragged_.axes).inner);
      initial.push_back(b_.emit(ops::Compute{{0, element_count(inner)}, {literal(type.dtype, 0)}}));
    }
    const Vars last = b_.loop_while(initial, [&](const Dim& /*group*/, const Vars& carried) {
      return run_group(inputs, carried);
    });
    Vars results;
    for (size_t i = 0; i < body_.results.size(); ++i)
      results.push_back(unpack(i, last[first_result + i], last[2]));
    return results;
  }

 private:
  /// The loop carries whether to go on, the next row in the order, the length at which each row
  /// has run, and the packed results.
  static constexpr size_t first_result = 3;

  Var is_any_left(const Dim& next) {
    return b_.emit(ops::ShapeValue{{select(lt(next, rows_), 1, 0)}, {}, DType::Bool});
  }

  Vars run_group(const Vars& inputs, const Vars& carried) {
    const Dim first = b_.read_part(carried[1], rows_);
    const Dim length = b_.read_part(b_.emit(ops::Take{0, first}, sorted_), length_);
    const Dim count = b_.read_part(count_rows(first, length), rows_);
    const Var chosen = b_.emit(ops::Slice{0, first, count}, order_);
    Vars args;
    for (size_t i = 0; i < inputs.size(); ++i)
      args.push_back(cut(inputs[i], body_.params[i].tensor().shape, chosen, length));

    Vars next{is_any_left(first + count), b_.integer(first + count),
              b_.compute({carried[2]}, [&](Definition& d, const Operands& in) {
                return d.tabulate({rows_}, [&](const Index& at) {
                  return guard(lt(at[0], first), in[0](at), index_value(length));
                });
              })};
    const Vars results = Rewriter(b_).inline_block(body_, args);
    b_.set_origin(origin_);
    for (size_t i = 0; i < results.size(); ++i) {
      const Var matrix =
          Packing(body_.results[i].tensor().shape, ragged_.axes).pack(b_, results[i]);
      next.push_back(b_.emit(ops::Concat{}, carried[first_result + i], matrix));
    }
    return next;
  }

  /// The group ends before the first row at which its padding would cost more than another group,
  /// and at which the remaining rows would save as much by running at that row's length.
  Var count_rows(const Dim& first, const Dim& length) {
    const Expr cost = index_value(ragged_.group_cost.substitute({{length_.name(), length}}));
    const Dim left = rows_ - first;
    return b_.compute({sorted_, totals_}, [&](Definition& d, const Operands& in) {
      return d.tabulate({}, [&](const Index& /*at*/) {
        return d.reduce(Fn::Min, {left}, [&](const Index& k) {
          const Index row{first + k[0]};
          const Expr padding = index_value(k[0] * length) - (in[1](row) - in[1]({first}));
          const Expr saving = (index_value(length) - in[0](row)) * index_value(left - k[0]);
          const Expr ends = call(Fn::Less, {cost, call(Fn::Min, {padding, saving})});
          return where(ends, index_value(k[0]), index_value(left));
        });
      });
    });
  }

  Var cut(Var input, const Shape& shape, const Var& chosen, const Dim& length) {
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      if (shape[axis] == length_) input = b_.emit(ops::Slice{axis, 0, length}, input);
    }
    const std::optional<int64_t> batch_axis = axis_of(shape, ragged_.axes.batch);
    return batch_axis ? b_.emit(ops::Gather{*batch_axis}, input, chosen) : input;
  }

  /// `values`, which are in the order of the groups, in that of the batch.
  Var by_row(const Var& values) { return b_.emit(ops::Scatter{}, values, order_, values); }

  Var unpack(size_t result, const Var& packed, const Var& run_lengths) {
    const TensorType& type = body_.results[result].tensor();
    const Packing packing(type.shape, ragged_.axes);
    const Shape middle = Packing::at(type.shape, packing.middle);
    const auto middle_at = [&](const Dim& length) {
      return map_dims(middle, [&](const Dim& size) { return size == length_ ? length : size; });
    };
    const Var counts = b_.compute({run_lengths}, [&](Definition& d, const Operands& in) {
      return d.tabulate({rows_}, [&](const Index& at) {
        return d.lookup(in[0](at), length_ + 1, [&](const Dim& length) {
          return index_value(element_count(middle_at(length)));
        });
      });
    });
    const Var starts = b_.emit(ops::Subtract{}, b_.emit(ops::Scan{}, counts), counts);
    const Vars sources{packed, by_row(starts), by_row(run_lengths)};
    return b_.compute(sources, [&](Definition& d, const Operands& in) {
      return d.tabulate(type.shape, [&](const Index& at) {
        const Index row{packing.batch_axis ? at[*packing.batch_axis] : 0};
        const Index position = Packing::at(at, packing.middle);
        const Dim column =
            flat_offset(Packing::at(at, packing.inner), Packing::at(type.shape, packing.inner));
        const auto read = [&](const Dim& length) {
          Cond was_computed;
          for (size_t i = 0; i < middle.size(); ++i)
            was_computed =
                was_computed && (middle[i] == length_ ? lt(position[i], length) : Cond());
          const Expr place = in[1](row) + index_value(flat_offset(position, middle_at(length)));
          return guard(
              was_computed,
              d.lookup(place, in[0].shape[0], [&](const Dim& k) { return in[0]({k, column}); }),
              literal(type.dtype, ragged_.fills[result]));
        };
        return middle.empty() ? read(0) : d.lookup(in[2](row), length_ + 1, read);
      });
    });
  }

  BlockBuilder& b_;
  const RaggedFunction& ragged_;
  const Block& body_;
  Dim rows_;
  Dim length_;
  std::string origin_;
  /// The rows from the longest down, their lengths, and the running totals of those.
  Var order_;
  Var sorted_;
  Var totals_;
};

}  // namespace

Vars emit_row_groups(BlockBuilder& builder, const RaggedFunction& ragged, const Vars& inputs,
                     const Var& lengths) {
  return RowGroups(builder, ragged, lengths).emit(inputs);
}

}  // namespace supple
