// Rearranges a contraction's B operand into panels, in the order in which its kernel reads them.
//
//   y = sum(k, a[i, k] * b[k, j])   =>   p = b as [ceil(N / W), K, W]     // W is the tile's width
//                                        y = sum(k, a[i, k] * p[j / W, k, j % W])
//
// A constant is packed now, and once for all kernels that read it alike. On a CPU, a computed B is
// packed by a compute of its own, unless it is narrow and dense, or M is small. A GPU packs
// only constants. Other computes get their constants transposed to suit their innermost axis. It
// costs padding N to a whole panel, and a copy in each call for a computed B.

#include <algorithm>
#include <cmath>
#include <set>

#include "ir/rewriter.h"
#include "lowering/cpu/dot_products.h"
#include "lowering/cpu/few_rows/few_rows.h"
#include "lowering/cpu/pad_rows.h"
#include "lowering/cpu/schedules.h"
#include "lowering/gpu/schedules.h"
#include "lowering/kernels/rearranger.h"
#include "lowering/passes.h"
#include "transforms/analysis/contractions.h"
#include "transforms/analysis/rare_forms.h"
#include "transforms/passes.h"
#include "transforms/size_hints.h"

namespace supple {
namespace {

/// Whether the columns can be packed at compile time.
bool has_fixed_columns(const Contraction& contraction, const Shape& shape, const Sources& sources) {
  std::set<std::string> indices;
  for (const Dim& index : contraction.depth) indices.insert(index.name());
  Shape extents = contraction.depth_extents;
  std::vector<int64_t> axes = contraction.batch_axes;
  axes.push_back(contraction.column_axis);
  for (const int64_t axis : axes) {
    indices.insert(axis_symbol(axis).name());
    extents.push_back(shape[axis]);
  }
  auto is_fixed = [&](const Expr& read) {
    return std::ranges::all_of(read.symbols(),
                               [&](const std::string& name) { return indices.contains(name); });
  };
  return sources[contraction.columns[0].source()].constant && static_shape(extents) &&
         std::ranges::all_of(contraction.columns, is_fixed);
}

/// The result's shape, but with all that a constant has along the batch axes, if that can be packed
/// at compile time. Kernels that read more or less of it then share one copy.
Shape shape_to_pack(const Contraction& contraction, const Shape& shape, const Sources& sources) {
  if (contraction.columns.size() > 1 || contraction.panels.size() > 1) return shape;
  const Index& index = contraction.columns[0].index();
  Shape whole = shape;
  for (const int64_t axis : contraction.batch_axes) {
    const Dim at = axis_symbol(axis);
    const auto found = std::ranges::find(index, at);
    const auto uses = std::ranges::count_if(index, [&](const Dim& i) { return i.uses(at.name()); });
    if (found != index.end() && uses == 1)
      whole[axis] = sources[contraction.columns[0].source()].type.shape[found - index.begin()];
  }
  return has_fixed_columns(contraction, whole, sources) ? whole : shape;
}

Dim count_rows(const Contraction& contraction, const Shape& shape) {
  Dim rows = 1;
  for (const int64_t axis : contraction.row_axes) rows = rows * shape[axis];
  return rows;
}

/// Whether packing is sure to be a small part of the work, or all of the work is small.
bool always_repays_packing(const Contraction& contraction, const Shape& shape) {
  constexpr int64_t many_rows = 64;
  const Dim rows = count_rows(contraction, shape);
  if (rows.constant()) return *rows.constant() >= many_rows;
  // As for attention's values, where as many queries come as there are keys.
  return rows == element_count(contraction.depth_extents) &&
         shape[contraction.column_axis].constant().value_or(INT64_MAX) <=
             cpu::most_columns_in_place;
}

/// Whether the rows of a panel lie apart, so that the hardware fetches them late.
bool is_spread_out(const Contraction& contraction, const Sources& sources, int64_t width) {
  const auto stride = stride_of(contraction.columns[0], contraction.depth.back(), sources);
  return stride && *stride != width;
}

/// As those of a KV cache that grows in place do. The cache would keep few of them for other tiles.
bool has_distant_rows(const Contraction& contraction, const Shape& shape, const Sources& sources) {
  const auto few = cpu::match_few_rows({shape, contraction.sums}, sources);
  const auto stride = few ? stride_of(few->stream(), few->key, sources) : std::nullopt;
  return stride && stride->constant().value_or(INT64_MAX) > cpu::most_columns_in_place;
}

/// When the rows are too few to repay packing, and vectors can run along B's memory as it is.
Cond has_few_rows(const Contraction& contraction, const Shape& shape, const Sources& sources) {
  constexpr int64_t most_dot_product_rows = 4;
  const Expr& columns = contraction.columns[0];
  const Dim& depth = contraction.depth.back();
  if (sources[columns.source()].constant || always_repays_packing(contraction, shape))
    return Cond(false);
  const auto few = cpu::match_few_rows({shape, contraction.sums}, sources);
  const Cond suits_stream = few ? few->are_few : Cond(false);
  if (stride_of(columns, depth, sources) == Dim(1) &&
      stride_of(load_in(contraction.rows), depth, sources) == Dim(1)) {
    return few ? suits_stream : le(count_rows(contraction, shape), most_dot_product_rows);
  }
  const auto streams = cpu::when_streaming_pays({shape, contraction.sums}, sources);
  return suits_stream || (streams.value_or(Cond(false)) &&
                          le(count_rows(contraction, shape), cpu::most_streamed_rows));
}

/// Orders the indices of the sums so that the last walks along the rows' memory.
Exprs order_depth(const Exprs& values, const Contraction& contraction, const Sources& sources) {
  if (contraction.is_in_blocks()) return values;
  const Index& bound = contraction.depth;
  std::vector<std::pair<double, size_t>> order;
  for (size_t i = 0; i < bound.size(); ++i) {
    const auto stride = stride_of(load_in(contraction.rows), bound[i], sources);
    if (!stride) return values;
    // Strides are ordered by how they nest, so the packed layout is the same for any hints.
    order.emplace_back(-std::abs(SizeHints().nominal(*stride)), i);
  }
  std::ranges::sort(order);
  return replace(values, [&](const Expr& sum) {
    if (sum.kind() != Expr::Kind::Reduce) return Expr();
    Expr::Node node = sum.node();
    for (size_t i = 0; i < order.size(); ++i) {
      node.bound[i] = sum.bound()[order[i].second];
      node.dims[i] = sum.extents()[order[i].second];
    }
    return Expr(std::move(node));
  });
}

/// An index that can only be 0 is gone from the loads, but its axis may still be empty, and then so
/// may the tensor that they read. `facts` are those of the function.
Cond has_elements(const Contraction& contraction, Shape extents, const Analyzer& facts) {
  extents.insert(extents.end(), contraction.depth_extents.begin(), contraction.depth_extents.end());
  const Analyzer in_sum = within(extents, facts);
  Cond all;
  for (const Dim& extent : extents) {
    if (in_sum.proves(le(extent, 1))) all = all && ge(extent, 1);
  }
  return all;
}

/// Lays out what `reads` load, one for each sum, as (batch..., panel, sum, depth..., column in
/// panel), padded with zeros, so that a thread reads it front to back. Adds that to `args`, and
/// gives the loads of it. `extents` is the result's shape.
Exprs pack_panels(BlockBuilder& b, Rearranger& rearranger, const Contraction& contraction,
                  const Exprs& reads, const Shape& extents, int64_t width, const Cond& is_unused,
                  Vars& args) {
  const Dim column = axis_symbol(contraction.column_axis);
  const Dim& columns = extents[contraction.column_axis];
  // What a whole panel shares needs no vector, as the bounds of a risk or a block along N.
  if (reads != contraction.columns && is_uniform_in_panels(reads, column, width)) return reads;

  Shape shape;
  Index read_at;
  Substitution unpacked;
  auto add_axis = [&](const Dim& extent, const Dim& index) {
    shape.push_back(extent);
    read_at.push_back(index);
    return axis_symbol(shape.size() - 1);
  };
  // What neighbours share is stored once.
  auto add_shared_axis = [&](const Dim& extent, const Dim& index) {
    if (std::ranges::none_of(reads, [&](const Expr& read) { return read.uses(index); })) return;
    const int64_t group = group_size(reads, index);
    unpacked[index.name()] = add_axis(ceil_div(extent, group), index / group) * group;
  };
  for (const int64_t axis : contraction.batch_axes)
    add_shared_axis(extents[axis], axis_symbol(axis));
  const Dim panel = add_axis(select(is_unused, 0, ceil_div(columns, width)), column / width);
  const size_t sum_axis = shape.size();
  const Dim sum = add_axis(reads.size(), 0);
  for (size_t i = 0; i < contraction.depth.size(); ++i)
    add_shared_axis(contraction.depth_extents[i], contraction.depth[i]);
  const Dim position = panel * width + add_axis(width, column % width);
  unpacked[column.name()] = position;

  const Exprs originals = substitute(reads, unpacked);
  Expr element = originals.back();
  for (auto i = std::ssize(reads) - 2; i >= 0; --i)
    element = guard(eq(sum, i), originals[i], element);
  const Cond is_read = b.constant_value(args[reads[0].source()])
                           ? Cond()
                           : has_elements(contraction, extents, b.facts());
  element = guard(lt(position, columns) && is_read, element, literal(element.dtype(), 0));
  args.push_back(rearranger.emit(b, shape, element, args[reads[0].source()]));

  Exprs packed;
  for (size_t i = 0; i < reads.size(); ++i) {
    read_at[sum_axis] = i;
    packed.push_back(load(element.dtype(), std::ssize(args) - 1, read_at));
  }
  return packed;
}

/// The values with all that their sums load along the column axis packed. Where `in_place` holds,
/// the columns are read where they lie.
Exprs pack_columns(BlockBuilder& b, Rearranger& rearranger, const ops::Compute& compute,
                   const Contraction& contraction, int64_t width, Vars& args,
                   const Cond& in_place = Cond(false)) {
  const Shape extents = shape_to_pack(contraction, compute.shape, sources_of(b, args));
  std::vector<Exprs> packed;
  for (const Exprs& reads : contraction.panels)
    packed.push_back(
        pack_panels(b, rearranger, contraction, reads, extents, width, in_place, args));

  Exprs values = replace(compute.values, [&](const Expr& node) {
    const int64_t sum = std::ranges::find(contraction.sums, node) - contraction.sums.begin();
    if (sum == contraction.sums.size()) return Expr();
    return replace({node}, [&](const Expr& part) {
      for (size_t i = 0; i < packed.size(); ++i) {
        if (part == contraction.panels[i][sum]) return packed[i][sum];
      }
      return Expr();
    })[0];
  });
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = guard(in_place, compute.values[i], values[i]);
  return values;
}

/// Packs constant columns just as a contraction of its own would have them, so that both share
/// them.
Exprs pack_rare_columns(BlockBuilder& b, Rearranger& rearranger, const ops::Compute& compute,
                        const Target& target, Vars& args) {
  const Sources sources = sources_of(b, args);
  auto form = match_rare_form(compute.values);
  auto contraction = form ? match_contraction(compute.shape, form->rare, sources) : std::nullopt;
  if (!contraction || !has_fixed_columns(*contraction, compute.shape, sources))
    return compute.values;
  const Exprs ordered = order_depth(form->rare, *contraction, sources);
  contraction = match_contraction(compute.shape, ordered, sources).value();
  const cpu::Tile tile =
      cpu::choose_tile(target, contraction->dtype(), compute.shape[contraction->column_axis]);
  form->rare =
      pack_columns(b, rearranger, {compute.shape, ordered}, *contraction, tile.columns(), args);
  return form->values();
}

/// Transposes each constant that is read along the result's innermost axis, to put that axis last.
Exprs align_constants(BlockBuilder& b, Rearranger& rearranger, const ops::Compute& compute,
                      Vars& args) {
  auto innermost = innermost_axis(compute.shape);
  if (!innermost) return compute.values;
  const Dim lane = axis_symbol(*innermost);
  const Sources sources = sources_of(b, args);
  return transform(compute.values, [&](const Expr& node) {
    if (node.kind() != Expr::Kind::Load || !sources[node.source()].constant) return node;
    Index index = node.index();
    const int64_t axis = std::ranges::find(index, lane) - index.begin();
    if (axis == index.size() || stride_of(node, lane, sources) == Dim(1)) return node;

    auto move_to_end = [&](Shape& dims) {
      std::rotate(&dims[axis], &dims[axis] + 1, &dims.back() + 1);
    };
    Shape shape = sources[node.source()].type.shape;
    move_to_end(shape);
    move_to_end(index);
    Index original = axis_symbols(shape.size());
    std::rotate(original.begin() + axis, original.end() - 1, original.end());
    args.push_back(rearranger.emit(b, shape, load(node.dtype(), 0, original), args[node.source()]));
    return load(node.dtype(), args.size() - 1, index);
  });
}

/// Lays constant columns out one after another, each in the order in which its rows are read.
std::optional<Exprs> pack_dot_products(BlockBuilder& b, Rearranger& rearranger,
                                       const ops::Compute& compute, const Target& target,
                                       Vars& args) {
  const Sources sources = sources_of(b, args);
  const auto dots = cpu::match_dot_products(compute, sources, target);
  if (!dots) return std::nullopt;
  const Expr& columns = load_in(dots->product.columns);
  const Dim& inner = dots->sum.bound()[dots->inner];
  if (stride_of(columns, inner, sources) == Dim(1)) return compute.values;

  Shape shape;
  Index read_at;
  Substitution unpacked;
  const auto add_axis = [&](const Dim& index, const Dim& extent) {
    if (!columns.uses(index)) return;
    unpacked[index.name()] = axis_symbol(std::ssize(shape));
    shape.push_back(extent);
    read_at.push_back(index);
  };
  for (size_t axis = 0; axis < compute.shape.size(); ++axis)
    add_axis(axis_symbol(axis), compute.shape[axis]);
  for (size_t k = 0; k < dots->sum.bound().size(); ++k) {
    if (k != dots->inner) add_axis(dots->sum.bound()[k], dots->sum.extents()[k]);
  }
  add_axis(inner, dots->sum.extents()[dots->inner]);
  if (!sources[columns.source()].constant || !static_shape(shape) || !columns.uses(inner) ||
      columns.symbols().size() != unpacked.size()) {
    return std::nullopt;
  }
  args.push_back(rearranger.emit(b, shape, substitute(columns, unpacked), args[columns.source()]));
  return replace(compute.values, [&](const Expr& node) {
    return node == columns ? load(node.dtype(), std::ssize(args) - 1, read_at) : Expr();
  });
}

/// The values of `compute`, with what they now read added to `args`.
Exprs pack(BlockBuilder& b, Rearranger& rearranger, const ops::Compute& compute,
           const Target& target, Vars& args) {
  if (!target.has_gpu()) {
    if (auto values = pack_dot_products(b, rearranger, compute, target, args)) return *values;
  }
  const Sources sources = sources_of(b, args);
  auto contraction = match_contraction(compute.shape, compute.values, sources);
  if (!contraction) {
    const Exprs values = pack_rare_columns(b, rearranger, compute, target, args);
    return align_constants(b, rearranger, {compute.shape, values}, args);
  }
  if (target.has_gpu()) {
    // A GPU reads any columns in place sooner than it would launch a kernel to pack them.
    if (!gpu::can_tile(*contraction) || !has_fixed_columns(*contraction, compute.shape, sources))
      return compute.values;
    const int64_t width = gpu::panel_width(contraction->columns[0].dtype(),
                                           *compute.shape[contraction->column_axis].constant());
    return pack_columns(b, rearranger, compute, *contraction, width, args);
  }
  const cpu::Tile tile =
      cpu::choose_tile(target, contraction->dtype(), compute.shape[contraction->column_axis]);
  if (!sources[contraction->columns[0].source()].constant &&
      cpu::has_tiled_columns(*contraction, compute.shape, sources, tile) &&
      !has_distant_rows(*contraction, compute.shape, sources) &&
      !(is_spread_out(*contraction, sources, tile.columns()) &&
        always_repays_packing(*contraction, compute.shape))) {
    return compute.values;
  }
  const Cond in_place = has_few_rows(*contraction, compute.shape, sources);
  if (in_place == Cond(true)) return compute.values;
  const Exprs values =
      pad_short_rows(b, compute.shape, order_depth(compute.values, *contraction, sources), args);
  contraction = match_contraction(compute.shape, values, sources_of(b, args));
  return pack_columns(b, rearranger, {compute.shape, values}, contraction.value(), tile.columns(),
                      args, in_place);
}

}  // namespace

Function pack_weights(const Function& function, const Target& target, Rearranger& rearranger) {
  const Function packed = rewrite<ops::Compute>(
      function, [&](BlockBuilder& b, const ops::Compute& compute, Vars args) -> Replacement {
        const Exprs values = pack(b, rearranger, compute, target, args);
        if (values == compute.values) return unchanged;
        return emit_compute(b, compute.shape, values, args);
      });
  return share_constants(packed);
}

}  // namespace supple
