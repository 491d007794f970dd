// Moves a slice or an index back through the operators that treat its positions independently, so
// that the other positions are never computed.
//
//   h = norm(matmul(x, w))            r = slice(x, axis=1, start=0, count=1)
//   y = take(h, axis=1, index=0)  =>  y = reshape(norm(matmul(r, w)))
//
// It stops at a tensor of which something else reads other positions. In a transformer it passes
// the last layer's queries, and stops before its keys and values. Only chains that hold a reduction
// move, since fusion already drops the unread elements of the others.

#include <algorithm>
#include <memory>
#include <ranges>

#include "ir/ops.h"
#include "transforms/analysis/access.h"
#include "transforms/passes.h"
#include "transforms/simplify/partial_reads.h"

namespace supple {
namespace {

/// The positions of a Slice, or else those of a Gather's `indices`.
struct Positions {
  Dim start;
  Dim count;
  int64_t step = 1;
  Var indices;

  bool operator==(const Positions&) const = default;
};

/// With the axis that they are on.
std::optional<std::pair<Positions, int64_t>> positions_of(const Binding& binding) {
  if (const auto* slice = binding.op.as<ops::Slice>())
    return {{{slice->start, slice->count, slice->step}, slice->axis}};
  if (const auto* take = binding.op.as<ops::Take>()) return {{{take->index, 1}, take->axis}};
  const auto* gather = binding.op.as<ops::Gather>();
  if (gather == nullptr) return std::nullopt;
  const Var& indices = binding.args[1];
  return {{{0, element_count(indices.tensor().shape), 1, indices}, gather->axis}};
}

/// A Compute that looks up whole rows of one argument, as `h[arange(batch), last]` does, as a
/// Gather from that argument with its first axes merged.
Replacement as_gather_of_rows(BlockBuilder& b, const ops::Compute& compute, const Vars& args) {
  Exprs lookups;
  Expr read = compute.values[0];
  for (; read.kind() == Expr::Kind::Lookup; read = read.operands()[1]) lookups.push_back(read);
  if (compute.values.size() > 1 || lookups.empty() || read.kind() != Expr::Kind::Load ||
      !is_float(read.dtype()) || compute.shape.empty() || read.index().size() < 2) {
    return unchanged;
  }
  const Var& data = args[read.source()];
  Shape rows = b.shape_of(data);
  const Dim width = rows.back();
  const Dim column = axis_symbol(std::ssize(compute.shape) - 1);
  if (read.index().back() != column || compute.shape.back() != width) return unchanged;
  rows.pop_back();
  Expr position = index_value(flat_offset({read.index().begin(), read.index().end() - 1}, rows));
  for (const Expr& outer : lookups | std::views::reverse)
    position = lookup(outer.bound()[0], outer.operands()[0], outer.extents()[0], position);
  if (position.uses(column)) return unchanged;
  const Var positions =
      emit_compute(b, {compute.shape.begin(), compute.shape.end() - 1}, {position}, args)[0];
  return Vars{
      b.emit(ops::Gather{}, b.emit(ops::Reshape{{element_count(rows), width}}, data), positions)};
}

class SliceHoister {
 public:
  explicit SliceHoister(const Block& body) : flow_(body) { plan(body, {}); }

  bool is_needed() const { return !roots_.empty(); }

  Replacement operator()(Rewriter& rewriter, const Call& call) {
    const auto root = roots_.find(&call.original);
    if (root == roots_.end()) return unchanged;
    BlockBuilder& b = rewriter.builder();
    const auto& [reads, picked] = root->second;
    // The original stays for its checks, and gives the shape.
    const Shape shape = b.shape_of(rewriter.copy(call)[0]);
    const Positions& positions = choices_[picked.choice];
    const Dim count = b.facts().simplify(rewriter.map(positions.count));
    const auto pick_along = [&](const Var& tensor, int64_t axis) {
      if (!positions.indices)
        return b.emit(ops::Slice{axis, rewriter.map(positions.start), count, positions.step},
                      tensor);
      const Var indices = b.emit(ops::Reshape{{count}}, rewriter.map(positions.indices));
      return b.emit(ops::Gather{axis}, tensor, indices);
    };
    const auto leaf = [&](const Var& old, const Picked& wanted) {
      return PartialReads::pick(rewriter, old, wanted, count, pick_along);
    };
    // Other roots may repeat some of this, which CSE then merges.
    PartialReads::Parts parts;
    const Var part = reads->emit(rewriter, call.original.args[0], picked, count, leaf, parts);
    return Vars{b.emit(ops::Reshape{shape}, part)};
  }

 private:
  void plan(const Block& block, Analyzer facts) {
    for (const Binding& binding : block.bindings) {
      if (const auto* check = binding.op.as<ops::Check>()) facts.assume(check->condition);
      if (const auto* read = binding.op.as<ops::ReadInteger>())
        facts.assume(read->range(binding.binds[0], binding.args[0].tensor().dtype));
      for (const auto& inner : binding.blocks) plan(*inner, facts);
    }
    std::vector<std::pair<const Binding*, Picked>> found;
    const auto picker = [&](const Binding& binding, size_t arg) {
      std::optional<Picked> picked = arg == 0 ? picked_by(binding, facts) : std::nullopt;
      if (picked) found.emplace_back(&binding, *picked);
      return picked;
    };
    const auto reads = std::make_shared<const PartialReads>(block, flow_, picker);
    for (const auto& [binding, picked] : found) {
      if (reads->is_computed_in_part(binding->args[0]))
        roots_.emplace(binding, std::pair(reads, picked));
    }
  }

  std::optional<Picked> picked_by(const Binding& binding, const Analyzer& facts) {
    const auto found = positions_of(binding);
    if (!found || flow_.constant(binding.args[0]) != nullptr) return std::nullopt;
    const auto& [positions, axis] = *found;
    const size_t choice = std::ranges::find(choices_, positions) - choices_.begin();
    const Picked picked = Picked::along(choice, binding.args[0], axis);
    // Indices may repeat, and outnumber the positions.
    const bool is_fewer = !positions.indices || positions.count == 1 ||
                          facts.proves(le(positions.count, picked.extent));
    if (positions.count == picked.extent || picked.extent == 1 || !is_fewer) return std::nullopt;
    if (choice == choices_.size()) choices_.push_back(positions);
    return picked;
  }

  Dataflow flow_;
  std::vector<Positions> choices_;
  std::unordered_map<const Binding*, std::pair<std::shared_ptr<const PartialReads>, Picked>> roots_;
};

Function hoist_once(const Function& original) {
  bool has_lookups = false;
  for_each_binding(*original.body, [&](const Binding& binding) {
    const auto* compute = binding.op.as<ops::Compute>();
    has_lookups |= compute != nullptr && compute->values[0].kind() == Expr::Kind::Lookup &&
                   is_float(compute->values[0].dtype());
  });
  const Function function =
      has_lookups ? rewrite<ops::Compute>(original, as_gather_of_rows) : original;
  SliceHoister hoister(*function.body);
  if (!hoister.is_needed()) return original;
  const Function hoisted = eliminate_dead_code(rewrite(function, std::ref(hoister)));
  return eliminate_dead_code(simplify_graph(eliminate_common_subexpressions(hoisted)));
}

}  // namespace

Function hoist_slices(const Function& function) {
  // A round moves one choice of positions through each tensor, and an index may have several.
  constexpr int most_rounds = 3;
  Function result = function;
  for (int round = 0; round < most_rounds; ++round) {
    const Function before = std::exchange(result, hoist_once(result));
    if (result.body == before.body) break;
  }
  return result;
}

}  // namespace supple
