// Loads A or B of a GPU contraction from global memory into registers. It maps a matrix position to
// the tensor's own offset, so a convolution is an implicit GEMM with no im2col buffer. Loads are
// vectors along a contiguous axis, if there is one, and give zero in padding and past the edges.

#include "lowering/gpu/contraction/operand.h"

#include <algorithm>
#include <cmath>
#include "transforms/analysis/contractions.h"
#include "transforms/size_hints.h"

namespace supple::gpu {
namespace {

/// Elements this near to each other share their sectors well enough.
constexpr double near_stride = 2;

/// The offset of the columns of whichever sum is meant.
Dim offset_of_sum(const Exprs& columns, const Sources& sources) {
  const Dim sum = Operand::sum_symbol();
  const Dim first = offset_of(columns[0], sources);
  const Dim step = columns.size() > 1 ? offset_of(columns[1], sources) - first : 0;
  Dim offset = first + sum * step;
  for (int64_t i = 2; i < columns.size(); ++i) {
    offset = offset + select(eq(sum, i), offset_of(columns[i], sources) - first - i * step, 0);
  }
  return offset;
}

}  // namespace

Operand::Operand(const Expr& load, Dim offset, Cond valid, Axes across, const Expr& sum)
    : source_(load.source()),
      dtype_(load.dtype()),
      offset_(std::move(offset)),
      valid_(std::move(valid)),
      axes_{std::move(across), Axes{sum.bound(), sum.extents()}} {
  for (Axes& each : axes_) merge_even_axes(each);
}

Operand Operand::rows_of(const Contraction& contraction, const Shape& shape,
                         const Sources& sources) {
  Axes across;
  for (const int64_t axis : contraction.row_axes) {
    across.indices.push_back(axis_symbol(axis));
    across.extents.push_back(shape[axis]);
  }
  if (across.indices.empty()) across = {{symbol("_row")}, {1}};
  const Expr& rows = contraction.rows;
  return {load_in(rows), offset_of(load_in(rows), sources),
          rows.kind() == Expr::Kind::Guard ? rows.condition() : Cond(true), across,
          contraction.sums[0]};
}

Operand Operand::columns_of(const Contraction& contraction, const Shape& shape,
                            const Sources& sources) {
  const Dim column = axis_symbol(contraction.column_axis);
  const Expr& first = contraction.columns[0];
  const Source& source = sources[first.source()];
  // Packed columns are padded, so their last run is whole.
  const bool is_padded =
      source.constant && std::ranges::all_of(contraction.columns, [&](const Expr& each) {
        const auto uses_column = [&](const Dim& index) { return index.uses(column.name()); };
        return each.index().back() == column &&
               std::ranges::count_if(each.index(), uses_column) == 1;
      });
  const Dim& count = is_padded ? source.type.shape.back() : shape[contraction.column_axis];
  return {first,
          offset_of_sum(contraction.columns, sources),
          Cond(true),
          {{column}, {count}},
          contraction.sums[0]};
}

/// Two axes that memory crosses in even steps are as one, and cost no division.
void Operand::merge_even_axes(Axes& axes) {
  for (int64_t inner = std::ssize(axes.indices) - 1; inner > 0; --inner) {
    const std::string outer_name = axes.indices[inner - 1].name();
    const std::string inner_name = axes.indices[inner].name();
    const std::optional<Dim> step = offset_.coefficient_of(inner_name);
    if (!step || step->uses(outer_name) || valid_.uses(outer_name) || valid_.uses(inner_name) ||
        offset_.coefficient_of(outer_name) != *step * axes.extents[inner]) {
      continue;
    }
    offset_ = offset_.substitute({{outer_name, 0}});
    axes.extents[inner] = axes.extents[inner - 1] * axes.extents[inner];
    axes.indices.erase(axes.indices.begin() + inner - 1);
    axes.extents.erase(axes.extents.begin() + inner - 1);
  }
}

Run Operand::run(Along along) const {
  const auto& [indices, extents] = axes(along);
  const std::string& inner = indices.back().name();
  const int64_t lanes = lanes_of(dtype_);
  const bool contiguous = offset_.coefficient_of(inner) == Dim(1) && !valid_.uses(inner) &&
                          (indices.size() == 1 || extents.back() % lanes == 0);
  return {along, contiguous ? lanes : 1};
}

double Operand::stride(Along along) const {
  const std::optional<Dim> step = offset_.coefficient_of(axes(along).indices.back().name());
  // Strides are compared by how they nest, which no hint changes.
  return step ? std::abs(SizeHints().nominal(*step)) : HUGE_VAL;
}

Run Operand::best_run() const {
  for (const Along along : {Along::Depth, Along::Across}) {
    if (run(along).length > 1) return run(along);
  }
  const bool deep = stride(Along::Across) > std::max(stride(Along::Depth), near_stride);
  return {deep ? Along::Depth : Along::Across, 1};
}

Line Operand::line(LoopBuilder& b, Along along, const Dim& position) const {
  const auto& [indices, extents] = axes(along);
  const Dim flat = b.let("line", position);
  const Dim count = element_count(extents);
  Line line{.exists = lt(flat, count)};
  if (count % lanes_of(dtype_) != 0) line.left = count - flat;
  // Only a line that exists is read, so the first axis needs no remainder.
  Dim rest = flat;
  for (size_t axis = indices.size(); axis-- > 1;) {
    line.at[indices[axis].name()] = b.let("at", rest % extents[axis]);
    rest = b.let("at", rest / extents[axis]);
  }
  line.at[indices[0].name()] = rest;
  return line;
}

Patch Operand::read(LoopBuilder& b, const Run& run, const Lines& across, const Lines& deep) const {
  const int64_t breadth = std::ssize(across) * run.extent(Along::Across);
  const int64_t depth = std::ssize(deep) * run.extent(Along::Depth);
  const Patch patch{b.local("patch", dtype_, breadth * depth), run, breadth, depth};
  b.loop(LoopBuilder::Kind::Unrolled, "i", breadth * depth,
         [&](const Dim& i) { b.store(patch.buffer, i, literal(dtype_, 0)); });

  for (int64_t i = 0; i < across.size(); ++i) {
    for (int64_t k = 0; k < deep.size(); ++k) {
      Substitution at = across[i].at;
      at.insert(deep[k].at.begin(), deep[k].at.end());
      const Dim to = patch.position(i * run.extent(Along::Across), k * run.extent(Along::Depth));
      const Dim from = offset_.substitute(at);
      const std::optional<Dim>& left = (run.along == Along::Depth ? deep[k] : across[i]).left;
      const Dim length = left && run.length > 1 ? min(*left, run.length) : run.length;
      b.branch(across[i].exists && deep[k].exists && valid_.substitute(at), [&] {
        b.loop(run.length > 1 ? LoopBuilder::Kind::Vector : LoopBuilder::Kind::Serial, "lane",
               length, [&](const Dim& lane) {
                 b.store(patch.buffer, to + lane, b.read(source_, from + lane));
               });
      });
    }
  }
  return patch;
}

}  // namespace supple::gpu
