#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "ir/block_builder.h"
#include "ir/expr_rewrite.h"
#include "transforms/dataflow.h"

/// How a Compute reads its arguments: what layout, fusion and scheduling go by.
namespace supple {

/// What is known of a tensor that expressions load from.
struct Source {
  TensorType type;
  bool constant = false;
};
using Sources = std::vector<Source>;

Sources sources_of(const BlockBuilder& builder, const Vars& args);
Sources sources_of(const Dataflow& flow, const Vars& args);

/// Emits a Compute in a canonical form: simplified, with only the arguments that it reads, and
/// with single constants as literals. It relies on no fact, so it can move anywhere.
Vars emit_compute(BlockBuilder& builder, const Shape& shape, const Exprs& values, const Vars& args);

/// Emits the stages of a definition as Computes. Later passes know some operators by name, so it
/// emits `op` instead if that means the same on `args`.
Vars emit_stages(BlockBuilder& builder, const std::optional<Op>& op,
                 const std::vector<Definition::Stage>& stages,
                 const std::vector<int64_t>& result_sources, const Vars& args);

/// Every position in a block of that shape, in row-major order.
std::vector<std::vector<int64_t>> positions_in(const std::vector<int64_t>& block);

/// The last axis whose size is not 1.
std::optional<int64_t> innermost_axis(const Shape& shape);
/// The row-major position that a Load reads.
Dim offset_of(const Expr& load, const Sources& sources);
/// How far that moves with each step of `index`, if it moves evenly.
std::optional<Dim> stride_of(const Expr& load, const Dim& index, const Sources& sources);

/// How many neighbours along `index` read the same elements, as grouped heads do, or the weights
/// that share a scale.
int64_t group_size(const Exprs& loads, const Dim& index);

/// If `value`, over `shape`, copies a contiguous stretch of a source: the offset of its start.
std::optional<Dim> start_of_copy(const Shape& shape, const Expr& value, const Sources& sources);

/// Each node, with the extents of the loops that evaluate it when it stands as far out as it can.
std::vector<std::pair<Expr, Shape>> enclosing_loops(const Shape& shape, const Exprs& values);

}  // namespace supple
