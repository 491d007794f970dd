// Recognises products of a few rows with a long stream, and builds the loops around their tiles.

#include "lowering/cpu/few_rows/few_rows.h"

#include <algorithm>

namespace supple::cpu {
namespace {

using Kind = LoopBuilder::Kind;

constexpr int64_t least_stream_width = 16;
constexpr int64_t most_stream_width = 256;
constexpr int64_t least_stream_keys = 32;
/// Beyond this, a packed copy of the stream repays itself.
constexpr int64_t most_sharing_rows = 16;
/// Bounds a task's totals.
constexpr int64_t most_task_lines = 256;
constexpr int64_t prefetch_bytes = 6 << 10;

bool is_widened_load(const Expr& factor) {
  return is_float(load_in(factor).dtype()) && factor == cast(DType::F32, load_in(factor));
}

void find_members(FewRows& product, const Shape& shape) {
  for (int64_t axis = 0; axis < product.column_axis; ++axis) {
    const Dim index = axis_symbol(axis);
    if (shape[axis] == 1 || product.sum.extents()[0].uses(index.name())) continue;
    if (!product.stream().uses(index)) {
      product.row_axes.push_back(axis);
    } else if (const int64_t size = group_size({product.stream()}, index);
               size > 1 && size <= most_task_lines / most_few_rows && shape[axis] % size == 0) {
      product.member_axis = axis;
      product.members = size;
    }
  }
  // All heads may share one.
  const auto all = std::ranges::find_if(product.row_axes, [&](int64_t axis) {
    const int64_t size = shape[axis].constant().value_or(0);
    return size > 1 && size <= most_sharing_rows;
  });
  int64_t sharing_rows = 1;
  if (!product.member_axis && all != product.row_axes.end()) {
    product.member_axis = *all;
    sharing_rows = product.members = *shape[*all].constant();
    product.row_axes.erase(all);
  }
  Dim rows = 1;
  for (const int64_t axis : product.row_axes) rows = rows * shape[axis];
  product.are_few = le(rows, std::min(most_few_rows, most_sharing_rows / sharing_rows));
}

/// Which of the load's indices is the first to depend on `index`.
int64_t position_in(const Expr& read, const Dim& index) {
  return std::ranges::find_if(read.index(), [&](const Dim& i) { return i.uses(index.name()); }) -
         read.index().begin();
}

int64_t even_part(int64_t count, int64_t most) {
  const int64_t parts = (count + most - 1) / most;
  return (count + parts - 1) / parts;
}

}  // namespace

std::optional<FewRows> match_few_rows(const ops::Compute& compute, const Sources& sources) {
  const Exprs sums = nodes_of_kind(compute.values, Expr::Kind::Reduce);
  const std::optional<int64_t> column_axis = innermost_axis(compute.shape);
  if (sums.size() != 1 || !column_axis || is_conditional(sums[0], compute.values))
    return std::nullopt;
  const Expr& sum = sums[0];
  if (sum.dtype() != DType::F32 || sum.bound().size() != 1 || !match_product(sum, sources) ||
      !sum.values()[0].is(Fn::Multiply)) {
    return std::nullopt;
  }
  const Expr& rows = sum.values()[0].operands()[0];
  const Expr& columns = sum.values()[0].operands()[1];
  if (!is_widened_load(rows) || !is_widened_load(columns)) return std::nullopt;
  const Expr& stream = load_in(columns);
  const Dim column = axis_symbol(*column_axis);
  const Dim& k = sum.bound()[0];
  if (sources[stream.source()].constant || rows.uses(column) || !stream.uses(column) ||
      !stream.uses(k) || sum.extents()[0].uses(column.name())) {
    return std::nullopt;
  }

  const bool are_dots = stride_of(stream, k, sources) == Dim(1);
  const Dim key = are_dots ? column : k;
  const Dim& keys = are_dots ? compute.shape[*column_axis] : sum.extents()[0];
  const int64_t width =
      (are_dots ? sum.extents()[0] : compute.shape[*column_axis]).constant().value_or(0);
  const bool is_contiguous = are_dots ? stride_of(load_in(rows), k, sources) == Dim(1)
                                      : stride_of(stream, column, sources) == Dim(1);
  if (!is_contiguous || !stride_of(stream, key, sources) || width < least_stream_width ||
      width > most_stream_width || keys.constant().value_or(INT64_MAX) < least_stream_keys) {
    return std::nullopt;
  }
  FewRows product{are_dots ? FewRows::Kind::Dots : FewRows::Kind::Sums,
                  sum,
                  rows,
                  columns,
                  key,
                  *column_axis,
                  width};
  find_members(product, compute.shape);
  return product.are_few == Cond(false) ? std::nullopt : std::optional(product);
}

FewRowsLoops::FewRowsLoops(const ops::Compute& compute, const FewRows& product,
                           const Sources& sources, const Placement& placement, int64_t lanes,
                           int64_t task_columns, int64_t tile_members)
    : compute_(compute),
      product_(product),
      sources_(sources),
      placement_(placement),
      lanes_(lanes),
      task_columns_(task_columns),
      tile_members_(even_part(product.members, tile_members)),
      pitch_(task_columns > 0 ? task_columns : product.width),
      b_(sources, placement.whole, compute.values, lanes),
      at_(compute.shape.size()) {
  if (!product.row_axes.empty()) {
    row_axis_ = product.row_axes.back();
    most_rows_ = most_few_rows;
  }
  classify_axes();
  totals_ = b_.local("totals", DType::F32, heads_ * most_rows_ * lines_per_row() * pitch_);
}

void FewRowsLoops::classify_axes() {
  const Expr& stream = product_.stream();
  std::vector<int64_t> axes;
  for (int64_t axis = 0; axis <= product_.column_axis; ++axis) {
    if (axis < product_.column_axis || task_columns_ > 0) axes.push_back(axis);
  }
  const auto position_of = [&](int64_t axis) { return position_in(stream, axis_symbol(axis)); };
  std::ranges::stable_sort(axes, {}, position_of);
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    const Dim index = axis_symbol(*axis);
    const int64_t count = groups_along(*axis).constant().value_or(0);
    const bool is_head = stream.uses(index) && !product_.sum.extents()[0].uses(index.name()) &&
                         position_of(*axis) > position_in(stream, product_.key) && count > 0 &&
                         count <= most_task_lines / (heads_ * most_rows_ * lines_per_row());
    if (is_head) heads_ *= count;
    std::vector<int64_t>& list = is_head ? head_axes_ : task_axes_;
    list.insert(list.begin(), *axis);
  }
}

Dim FewRowsLoops::groups_along(int64_t axis) const {
  const int64_t size = axis == product_.member_axis   ? product_.members
                       : axis == row_axis_            ? most_rows_
                       : axis == product_.column_axis ? task_columns_
                                                      : 1;
  return ceil_div(compute_.shape[axis], size);
}

int64_t FewRowsLoops::lines_per_row() const {
  return (product_.members + tile_members_ - 1) / tile_members_ * tile_members_;
}

void FewRowsLoops::each_task(const std::function<void(const Dim&, const Dim&)>& body) {
  Shape tasks;
  for (const int64_t axis : task_axes_) tasks.push_back(groups_along(axis));
  if (tasks.empty()) tasks.emplace_back(1);
  b_.nest(Kind::Parallel, "task", tasks, [&](const Index& task) {
    Dim columns = product_.width;
    for (size_t i = 0; i < task_axes_.size(); ++i) {
      const int64_t axis = task_axes_[i];
      Dim& at = at_[axis] = task[i];
      if (axis == product_.member_axis) at = at * product_.members;
      if (axis == row_axis_) {
        at = at * most_rows_;
        rows_ = b_.let("rows", min(compute_.shape[axis] - at, most_rows_));
      } else if (axis == product_.column_axis) {
        at = at * task_columns_;
        columns = b_.let("columns", min(compute_.shape[axis] - at, task_columns_));
      }
    }
    const Dim first_column = at_[product_.column_axis];
    body(first_column, columns);
    store_results(first_column, columns);
  });
}

Shape FewRowsLoops::head_counts() const {
  Shape counts;
  for (const int64_t axis : head_axes_) counts.push_back(groups_along(axis));
  return counts;
}

Index FewRowsLoops::at_head(const Index& head) const {
  Index at = at_;
  for (size_t i = 0; i < head.size(); ++i)
    at[head_axes_[i]] = head[i] * (head_axes_[i] == product_.member_axis ? product_.members : 1);
  return at;
}

void FewRowsLoops::each_head(const std::function<void()>& body) {
  b_.nest(Kind::Serial, "head", head_counts(), [&](const Index& head) {
    at_ = at_head(head);
    head_ = flat_offset(head, head_counts());
    body();
  });
}

void FewRowsLoops::each_tile(const std::function<void(const Dim&)>& body) {
  b_.nest(Kind::Serial, "tile", {rows_, lines_per_row() / tile_members_}, [&](const Index& tile) {
    tile_.assign(tile_members_, at_);
    const Dim first = tile[1] * tile_members_;
    for (int64_t i = 0; i < tile_members_; ++i) {
      if (row_axis_) tile_[i][*row_axis_] = at_[*row_axis_] + tile[0];
      // Members past the end repeat the last, and are not stored.
      if (const std::optional<int64_t> axis = product_.member_axis)
        tile_[i][*axis] = at_[*axis] + b_.let("member", min(first + i, product_.members - 1));
    }
    body(((head_ * most_rows_ + tile[0]) * lines_per_row() + first) * pitch_);
  });
}

Dim FewRowsLoops::depth() const { return product_.sum.extents()[0].substitute(at_index(at_)); }

Expr FewRowsLoops::placed(const Expr& value, const Index& at, const Dim& k) const {
  Substitution here = at_index(at);
  here[product_.sum.bound()[0].name()] = k;
  return flatten_loads({substitute(value, here)}, sources_)[0];
}

Expr FewRowsLoops::row_element(int64_t member, const Dim& k) {
  return b_.lower(placed(product_.rows, tile_[member], k));
}

Expr FewRowsLoops::column_element(const Dim& column, const Dim& k) {
  Index at = at_;
  at[product_.column_axis] = column;
  return b_.lower(placed(product_.columns, at, k));
}

void FewRowsLoops::prefetch(const Dim& first_key, int64_t keys) {
  const Expr& stream = product_.stream();
  const int64_t bytes = size_of(stream.dtype());
  const int64_t ahead = std::max(keys, prefetch_bytes / (heads_ * product_.width * bytes));
  const bool are_dots = product_.kind == FewRows::Kind::Dots;
  b_.loop(Kind::Serial, "key", keys, [&](const Dim& i) {
    // Memory is faster in its own order than in that of the tiles, so each head takes a stretch.
    const Dim run = head_ * keys + i;
    const Dim key = first_key + ahead + run / heads_;
    Index at = at_head(unflatten(run % heads_, head_counts()));
    at[product_.column_axis] = are_dots ? key : 0;
    const Dim start = placed(stream, at, are_dots ? 0 : key).index()[0];
    for (int64_t offset = 0; offset < product_.width; offset += cache_line_bytes / bytes)
      b_.append(loops::Prefetch{stream.source(), start + offset});
  });
}

void FewRowsLoops::store_results(const Dim& first_column, const Dim& columns) {
  each_head([&] {
    b_.nest(Kind::Serial, "line", {rows_, product_.members}, [&](const Index& line) {
      const Dim start = ((head_ * most_rows_ + line[0]) * lines_per_row() + line[1]) * pitch_;
      b_.vector_loop(columns, lanes_, [&](const Dim& column) {
        Index at = at_;
        if (row_axis_) at[*row_axis_] = at[*row_axis_] + line[0];
        if (product_.member_axis) at[*product_.member_axis] = at[*product_.member_axis] + line[1];
        at[product_.column_axis] = first_column + column;
        const Exprs values = replace(compute_.values, [&](const Expr& node) {
          if (node == product_.sum) return b_.read(totals_, start + column);
          return node.kind() == Expr::Kind::Load ? flatten_loads({node}, sources_)[0] : Expr();
        });
        b_.store_outputs(placement_.offset().substitute(at_index(at)),
                         substitute(values, at_index(at)));
      });
    });
  });
}

loops::Kernel FewRowsLoops::finish(const char* label, int64_t depth) {
  return b_.finish(label, element_count(compute_.shape) * ceil_div(depth, lanes_ / 2 + 1));
}

}  // namespace supple::cpu
