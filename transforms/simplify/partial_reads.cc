// Follows a choice of positions backwards through the operators' definitions.
//
//   y[b, s, n] = sum over k of x[b, s, k] * w[k, n]     some s of y need those s of x, and all of w
//   y[b, s] = x[b, s] + x[b, s + 1]                     they can't be followed
//
// An operator treats an axis's positions independently if that index appears only as a whole index
// of its loads. A reshape keeps row-major positions, so it is followed by those, even into an axis
// that merges the picked one with others.

#include "transforms/simplify/partial_reads.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <unordered_set>

#include "ir/expr_rewrite.h"
#include "ir/ops.h"
#include "ir/ops/quantization.h"
#include "transforms/analysis/access.h"

namespace supple {
namespace {

using Reads = std::vector<std::optional<Picked>>;

Dim count_between(const Shape& shape, size_t first, size_t end) {
  return element_count({shape.begin() + first, shape.begin() + end});
}

std::optional<Picked> through_reshape(const Shape& from, const Shape& to, Picked picked) {
  if (element_count(from) != element_count(to) || element_count(to) == 0) return std::nullopt;
  const Dim before = count_between(to, 0, picked.first) * picked.outer;
  const Dim after = count_between(to, picked.end, to.size()) * picked.inner;
  for (size_t axis = 0; axis <= from.size(); ++axis) {
    if (const auto outer = exact_quotient(before, count_between(from, 0, axis)))
      std::tie(picked.first, picked.outer) = std::pair(axis, *outer);
    const size_t end = from.size() - axis;
    if (const auto inner = exact_quotient(after, count_between(from, end, from.size())))
      std::tie(picked.end, picked.inner) = std::pair(end, *inner);
  }
  return picked.first < picked.end ? std::optional(picked) : std::nullopt;
}

/// Follows picked positions from the results of a definition to its arguments.
class StageFollower {
 public:
  explicit StageFollower(const Definition& definition) : definition_(definition) {
    for (const Type& argument : definition.arguments()) shapes_.push_back(sizes_of(argument));
    for (const Definition::Stage& stage : definition.stages()) shapes_.push_back(stage.shape);
    reads_.resize(shapes_.size());
    is_read_.resize(shapes_.size());
  }

  std::optional<Reads> run(const std::vector<Picked>& results) {
    for (size_t i = 0; i < results.size(); ++i) {
      if (!note(definition_.result_sources()[i], results[i])) return std::nullopt;
    }
    for (size_t stage = definition_.stages().size(); stage-- > 0;) {
      const size_t source = definition_.arguments().size() + stage;
      if (!follow(definition_.stages()[stage], reads_[source])) return std::nullopt;
    }
    return reads_;
  }

 private:
  /// False if the source is also read in another way.
  bool note(int64_t source, const std::optional<Picked>& picked) {
    if (is_read_[source]) return reads_[source] == picked;
    is_read_[source] = true;
    reads_[source] = picked;
    return true;
  }

  bool follow(const Definition::Stage& stage, const std::optional<Picked>& picked) {
    const auto is_picked = [&](const std::string& name) {
      for (size_t axis = picked ? picked->first : 0; picked && axis < picked->end; ++axis) {
        if (axis_symbol(axis).name() == name) return true;
      }
      return false;
    };
    const auto varies = [&](const Dim& dim) {
      return std::ranges::any_of(dim.symbols(), is_picked);
    };
    return std::ranges::all_of(post_order({stage.value}), [&](const Expr& node) {
      if (std::ranges::any_of(node.condition().symbols(), is_picked)) return false;
      const int64_t varying = std::ranges::count_if(node.index(), varies);
      if (node.kind() != Expr::Kind::Load) return varying == 0;
      // A single row has no index. It is picked whole or not at all, as any other then may be.
      const Shape& source = shapes_[node.source()];
      if (picked && picked->end == 1 && stage.shape[0] == 1 &&
          source.size() == stage.shape.size() && source[0] == 1)
        return note(node.source(), picked);
      if (varying == 0) return note(node.source(), std::nullopt);
      return follow_load(node, stage.shape, *picked, varying);
    });
  }

  bool follow_load(const Expr& read, const Shape& shape, const Picked& picked, int64_t varying) {
    const Index& index = read.index();
    const size_t last = std::ranges::find(index, axis_symbol(picked.end - 1)) - index.begin();
    const size_t axes = picked.end - picked.first;
    if (last == index.size() || last + 1 < axes) return false;
    Picked moved = picked;
    moved.first = last + 1 - axes;
    moved.end = last + 1;
    for (size_t i = 0; i < axes; ++i) {
      const Dim& size = shape[picked.first + i];
      if (shapes_[read.source()][moved.first + i] != size) return false;
      if (index[moved.first + i] == axis_symbol(picked.first + i)) {
        --varying;
      } else if (size != 1) {
        return false;
      }
    }
    return varying == 0 && note(read.source(), moved);
  }

  const Definition& definition_;
  std::vector<Shape> shapes_;
  Reads reads_;
  std::vector<bool> is_read_;
};

/// Nothing for an operator without stages, or one whose types rest on facts about the sizes.
std::optional<Definition> plain_definition(const Binding& binding) {
  std::optional<Definition> definition = stages_of(binding);
  for (size_t i = 0; definition && i < binding.results.size(); ++i) {
    if (definition->result_types()[i] != binding.results[i].type()) return std::nullopt;
  }
  return definition;
}

bool has_reduction(const Definition& definition) {
  return std::ranges::any_of(definition.stages(), [](const Definition::Stage& stage) {
    return !nodes_of_kind({stage.value}, Expr::Kind::Reduce).empty();
  });
}

Picked renamed(const Rewriter& rewriter, Picked picked) {
  for (Dim* size : {&picked.extent, &picked.outer, &picked.inner}) *size = rewriter.map(*size);
  return picked;
}

}  // namespace

Picked Picked::along(size_t choice, const Var& tensor, int64_t axis) {
  const size_t first = tensor.tensor().checked_axis(axis);
  return {choice, tensor.tensor().shape[first], first, first + 1};
}

Shape Picked::shape_of_part(Shape whole, const Dim& count) const {
  std::fill(whole.begin() + first, whole.begin() + end, 1);
  whole[end - 1] = outer * count * inner;
  return whole;
}

PartialReads::PartialReads(const Block& block, const Dataflow& flow, const Picker& picker,
                           const std::function<bool(const Binding&)>& is_goal)
    : flow_(flow) {
  std::unordered_map<Var, std::vector<Picked>> reads;
  const auto only_part = [&](const Var& value) -> std::optional<Picked> {
    const std::vector<Picked>& all = reads[value];
    const bool agree =
        !all.empty() && std::ranges::count(all, all[0]) == std::ssize(flow.users(value));
    return agree ? std::optional(all[0]) : std::nullopt;
  };
  std::unordered_set<const Binding*> worthwhile;
  for (const Binding& binding : block.bindings | std::views::reverse) {
    Passage passage;
    for (const Var& result : binding.results) {
      const std::optional<Picked> picked = only_part(result);
      if (picked && (passage.results.empty() || passage.results[0].choice == picked->choice))
        passage.results.push_back(*picked);
    }
    std::optional<Reads> sources;
    if (!passage.results.empty() && passage.results.size() == binding.results.size()) {
      if (is_goal && is_goal(binding)) {
        goals_.emplace(binding.results[0], passage.results[0]);
      } else if (binding.op.is<ops::Reshape>()) {
        if (auto moved = through_reshape(binding.args[0].tensor().shape,
                                         binding.results[0].tensor().shape, passage.results[0]))
          sources = Reads{moved};
      } else if (const std::optional<Definition> definition = plain_definition(binding)) {
        sources = StageFollower(*definition).run(passage.results);
        // A GEMM multiplies codes only if nothing but views lies between it and them.
        if (has_reduction(*definition) || binding.op.is<ops::Dequantize>())
          worthwhile.insert(&binding);
      }
    }
    for (size_t i = 0; i < binding.args.size(); ++i) {
      if (const auto picked = sources ? (*sources)[i] : picker(binding, i))
        reads[binding.args[i]].push_back(*picked);
    }
    if (!sources) continue;
    passage.sources = *sources;
    passages_.emplace(&binding, std::move(passage));
  }
  for (const Binding& binding : block.bindings) {
    const auto saves = [&](const Var& arg) {
      return is_computed_in_part(arg) || goals_.contains(arg);
    };
    if (!worthwhile.contains(&binding) && std::ranges::none_of(binding.args, saves))
      passages_.erase(&binding);
  }
}

bool PartialReads::is_computed_in_part(const Var& value) const {
  return passages_.contains(flow_.producer(value));
}

Var PartialReads::emit(Rewriter& rewriter, const Var& value, const Picked& picked, const Dim& count,
                       const Leaf& leaf, Parts& parts) const {
  const auto part_of = [&](const Var& whole, const Picked& wanted) {
    auto& known = parts[whole];
    const auto found = std::ranges::find(known, wanted, &std::pair<Picked, Var>::first);
    return found != known.end() ? found->second
                                : known.emplace_back(wanted, leaf(whole, wanted)).second;
  };
  const std::string origin = rewriter.builder().origin();
  // Addresses within a block are in program order.
  std::set<const Binding*> missing;
  for (Vars pending{value}; !pending.empty();) {
    const Var next = pending.back();
    pending.pop_back();
    if (!is_computed_in_part(next) || parts.contains(next)) continue;
    const Binding* maker = flow_.producer(next);
    if (!missing.insert(maker).second) continue;
    for (size_t i = 0; i < maker->args.size(); ++i) {
      if (passages_.at(maker).sources[i]) pending.push_back(maker->args[i]);
    }
  }
  for (const Binding* binding : missing) {
    const Passage& passage = passages_.at(binding);
    rewriter.builder().set_origin(binding->origin);
    Vars args = rewriter.map(binding->args);
    for (size_t i = 0; i < args.size(); ++i) {
      if (passage.sources[i]) args[i] = part_of(binding->args[i], *passage.sources[i]);
    }
    const Vars results = emit_in_part(rewriter, *binding, args, count);
    for (size_t i = 0; i < results.size(); ++i)
      parts[binding->results[i]].emplace_back(passage.results[i], results[i]);
  }
  rewriter.builder().set_origin(origin);
  return part_of(value, picked);
}

Vars PartialReads::emit_in_part(Rewriter& rewriter, const Binding& binding, const Vars& args,
                                const Dim& count) const {
  BlockBuilder& b = rewriter.builder();
  const Passage& passage = passages_.at(&binding);
  const DimMap rename = [&](const Dim& dim) { return b.facts().simplify(rewriter.map(dim)); };
  const auto shape_of = [&](const Shape& whole, const std::optional<Picked>& picked) {
    const Shape shape = map_dims(whole, rename);
    return picked ? renamed(rewriter, *picked).shape_of_part(shape, count) : shape;
  };
  if (binding.op.is<ops::Reshape>())
    return {b.emit(ops::Reshape{shape_of(binding.results[0].tensor().shape, passage.results[0])},
                   args)};

  const Definition whole = *plain_definition(binding);
  std::vector<Definition::Stage> stages;
  for (const auto& [shape, value] : whole.stages()) {
    stages.push_back({shape_of(shape, passage.sources[args.size() + stages.size()]),
                      map_dims({value}, rename)[0]});
  }
  return emit_stages(b, rewriter.map(binding.op), stages, whole.result_sources(), args);
}

Var PartialReads::pick(Rewriter& rewriter, const Var& old, const Picked& old_picked,
                       const Dim& count, const PickAlong& pick_along) {
  BlockBuilder& b = rewriter.builder();
  const Var whole = rewriter.map(old);
  const Picked picked = renamed(rewriter, old_picked);
  const Shape shape = b.shape_of(whole);
  Shape split(shape.begin(), shape.begin() + picked.first);
  if (picked.outer != 1) split.push_back(picked.outer);
  const int64_t axis = std::ssize(split);
  split.push_back(picked.extent);
  if (picked.inner != 1) split.push_back(picked.inner);
  split.insert(split.end(), shape.begin() + picked.end, shape.end());
  const Var part = pick_along(b.emit(ops::Reshape{split}, whole), axis);
  return b.emit(ops::Reshape{picked.shape_of_part(shape, count)}, part);
}

}  // namespace supple
