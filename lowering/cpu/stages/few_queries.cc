// Runs the stages of attention one after another where there are only a few queries.
//
// A tile of queries and one head is then too little work: the heads that share keys would each read
// them, and threads could share only the heads. Apart, each product streams its keys once on all
// threads, and the scores are small enough to stay in the cache.

#include "lowering/cpu/stages/few_queries.h"

#include "lowering/cpu/few_rows/few_rows.h"
#include "lowering/cpu/stages/key_windows.h"

namespace supple::cpu {
namespace {

JoinedStages with_stages(JoinedStages joined, const std::vector<ops::Compute>& stages) {
  joined.op = ops::Staged::of(stages, joined.op.tile, joined.op.stored);
  return joined;
}

Dim read_extreme(BlockBuilder& b, Fn extreme, const Var& bounds, const Dim& less,
                 const Dim& whole) {
  const Shape shape = b.shape_of(bounds);
  Index at;
  for (size_t axis = 0; axis < shape.size(); ++axis) at.push_back(bound_symbol(std::ssize(at)));
  const Expr value = reduce(simple_reducer(extreme, DType::I64), at, shape,
                            {load(DType::I64, 0, at) - index_value(less)});
  return b.read_part(emit_compute(b, {}, {value}, {bounds})[0], whole);
}

/// The scores and their softmax then start at the range's first key.
void narrow_stages(std::vector<ops::Compute>& stages, int64_t first_stage, const KeyRange& keys) {
  const KeyAxes axes = find_key_axes(stages, first_stage).value();
  for (size_t stage = 0; stage < stages.size(); ++stage) {
    auto& [shape, values, on_host] = stages[stage];
    values = within_keys(values, first_stage, axes, keys.first, keys.count);
    if (stage < axes.size()) {
      const Dim own = axis_symbol(static_cast<int64_t>(axes[stage]));
      shape[axes[stage]] = keys.count;
      values = substitute(values, {{own.name(), own + keys.first}});
    }
    values = transform(values, [&](const Expr& node) {
      if (node.kind() != Expr::Kind::Load || node.source() < first_stage) return node;
      Index index = node.index();
      Dim& key = index[axes[node.source() - first_stage]];
      key = key - keys.first;
      return load(node.dtype(), node.source(), index);
    });
  }
}

}  // namespace

std::optional<FewQueries> FewQueries::find(const JoinedStages& attention, const Dataflow& flow) {
  std::vector<ops::Compute> few = attention.op.stages();
  std::vector<ops::Compute> many = few;
  const std::optional<Forms> scores = split_forms(few[0]);
  if (scores) few[0] = scores->if_true;
  const std::optional<FewRows> dots = match_few_rows(few[0], sources_of(flow, attention.args));
  if (!dots || dots->kind != FewRows::Kind::Dots || (scores && scores->condition != dots->are_few))
    return std::nullopt;
  // In self-attention, few queries have few keys.
  const Shape& shape = few[0].shape;
  if (std::ranges::any_of(dots->row_axes,
                          [&](int64_t axis) { return shape[axis] == shape[dots->column_axis]; })) {
    return std::nullopt;
  }
  if (scores) many[0] = scores->if_false;
  return FewQueries{dots->are_few, with_stages(attention, few), with_stages(attention, many)};
}

std::optional<KeyRange> KeyRange::read(Rewriter& rewriter, const JoinedStages& attention,
                                       const Vars& windows) {
  if (windows.empty()) return std::nullopt;
  const std::vector<ops::Compute> stages = attention.op.stages();
  const std::optional<KeyAxes> axes = find_key_axes(stages, std::ssize(attention.args));
  if (!axes) return std::nullopt;
  BlockBuilder& b = rewriter.builder();
  const Dim keys = rewriter.map(stages[0].shape[(*axes)[0]]);
  const Dim first = read_extreme(b, Fn::Min, windows[0], 0, keys);
  return KeyRange{first, read_extreme(b, Fn::Max, windows[1], first, keys - first)};
}

Vars emit_apart(Rewriter& rewriter, const JoinedStages& joined,
                const std::optional<KeyRange>& keys) {
  std::vector<ops::Compute> stages = rewriter.map(Op(joined.op)).as<ops::Staged>()->stages();
  Vars sources = rewriter.map(joined.args);
  if (keys) narrow_stages(stages, std::ssize(sources), *keys);
  Vars results;
  auto origin = joined.origins.begin();
  for (const ops::Compute& stage : stages) {
    rewriter.builder().set_origin(*origin++);
    results = emit_compute(rewriter.builder(), stage.shape, stage.values, sources);
    sources.push_back(results[0]);
  }
  return results;
}

}  // namespace supple::cpu
