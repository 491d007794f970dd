// Inlines producers into their consumers, so that tensors between them are never stored.
//
//   p = matmul(x, w)
//   q = add(p, bias)    =>   y = compute: max(sum(k, x[i0, k] * w[k, i1]) + bias[i1], 0)
//   y = relu(q)
//
// It walks each block backwards, and offers each compute to its first consumer. A producer that
// others need too becomes a further output of that kernel. One that only re-indexes a tensor, or a
// mask that depends on positions alone, is repeated in every consumer. fusion_rules.cc says where
// it applies. It costs larger kernels, and at most a cheap operation done three times.

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>

#include "ir/ops/core.h"
#include "ir/rewriter.h"
#include "transforms/analysis/contractions.h"
#include "transforms/fusion/fusion_rules.h"
#include "transforms/passes.h"

namespace supple {
namespace {

/// Computes that become one. It runs where the last of them stood.
struct Group {
  Tabulation kernel;
  /// The source that each value is.
  std::vector<int64_t> outputs;
  /// The positions of the bindings that it does the work of.
  std::set<size_t> members;
};

struct FusionPlan {
  /// The old value that each source is.
  Vars values;
  Sources sources;
  /// For the binding where a group stands. Other Computes are dropped.
  std::unordered_map<const Binding*, std::pair<Group, std::string>> groups;
};

/// Plans one block from its end, so that each Compute is offered to readers that are complete.
class BlockPlanner {
 public:
  BlockPlanner(const Block& block, FusionPlan& plan, std::unordered_map<Var, int64_t>& ids,
               int64_t& bound_symbols, const SizeHints& hints, const Remarks& remarks)
      : block_(block),
        plan_(plan),
        ids_(ids),
        bound_symbols_(bound_symbols),
        hints_(hints),
        remarks_(remarks) {}

  void run() {
    find_formulas();
    for (const Var& result : block_.results) pinned_at_[result] = block_.bindings.size();
    for (size_t position = block_.bindings.size(); position-- > 0;) {
      const Binding& binding = block_.bindings[position];
      if (binding.op.is<ops::Compute>()) {
        place(position, group_of(position));
      } else {
        for_each_use(binding, [&](const Var& used) { pinned_at_[used] = position; });
      }
    }
    for (auto& [position, group] : groups_) {
      std::string origin = origin_of(group);
      explain(position, group, origin);
      plan_.groups.emplace(&block_.bindings[position], std::pair(std::move(group), origin));
    }
  }

 private:
  /// Why a producer was kept out of a consumer.
  struct Obstacle {
    std::string_view reason;
    bool consumer_reduces = false;
  };

  void note_obstacle(const Group& producer, size_t reader, std::string_view reason) {
    if (!remarks_.wanted()) return;
    // The stages of one node are not each other's producers to a user.
    const std::string& origin = block_.bindings[*producer.members.rbegin()].origin;
    const auto is_same_node = [&](size_t member) {
      return block_.bindings[member].origin == origin;
    };
    if (!origin.empty() && std::ranges::any_of(groups_.at(reader).members, is_same_node)) return;
    const Exprs reductions = nodes_of_kind(groups_.at(reader).kernel.values, Expr::Kind::Reduce);
    obstacles_[*producer.members.begin()] = {reason, !reductions.empty()};
  }

  /// Nobody expects a GEMM to join the next reduction, and views and tiny tensors cost nothing.
  void explain(size_t position, const Group& group, const std::string& origin) const {
    constexpr double tiny = 64;
    const auto found = obstacles_.find(position);
    if (found == obstacles_.end()) return;
    const Shape& shape = group.kernel.shape;
    const Exprs& values = group.kernel.values;
    const bool multiplies = match_contraction(shape, values, plan_.sources).has_value() ||
                            find_gemm(shape, values).has_value();
    const bool is_view =
        values.size() == 1 && start_of_copy(shape, values[0], plan_.sources).has_value();
    if ((multiplies && found->second.consumer_reduces) || is_view || hints_.nominal(shape) < tiny)
      return;
    remarks_.declined(origin.empty() ? node_name_of(block_.bindings[position]) : origin,
                      found->second.reason);
  }

  Exprs values_of(const Binding& binding) const {
    return transform(binding.op.as<ops::Compute>()->values, [&](const Expr& node) {
      if (node.kind() != Expr::Kind::Load) return node;
      return load(node.dtype(), ids_.at(binding.args[node.source()]), node.index());
    });
  }

  /// This alone goes forwards, since a mask's last step does not show that it reads no data.
  void find_formulas() {
    for (const Binding& binding : block_.bindings) {
      if (!binding.op.is<ops::Compute>() || binding.results.size() != 1) continue;
      const Expr value = replace(values_of(binding), [&](const Expr& node) {
        const bool is_known = node.kind() == Expr::Kind::Load && formulas_.contains(node.source());
        return is_known ? substitute(formulas_.at(node.source()), at_index(node.index())) : Expr();
      })[0];
      if (is_formula_of_positions(value, plan_.sources))
        formulas_.emplace(ids_.at(binding.results[0]), value);
    }
  }

  Group group_of(size_t position) {
    const Binding& binding = block_.bindings[position];
    const ops::Compute& compute = *binding.op.as<ops::Compute>();
    const auto formula = formulas_.find(ids_.at(binding.results[0]));
    const bool is_mask = formula != formulas_.end() && is_free(formula->second, plan_.sources);
    Exprs values = is_mask ? Exprs{formula->second} : values_of(binding);
    // Inlining must not capture another Compute's indices.
    values = rename_bound(values, [&] { return symbol(fmt::format("_r{}", bound_symbols_++)); });
    Group group{{compute.shape, values}, {}, {position}};
    for (const Var& result : binding.results) group.outputs.push_back(ids_.at(result));
    return group;
  }

  void place(size_t position, const Group& producer) {
    if (producer.outputs.size() == 1) {
      const int64_t source = producer.outputs[0];
      if (is_free(producer.kernel.values[0], plan_.sources)) {
        for (const size_t reader : std::set(readers_[source])) absorb(reader, producer, false);
      } else if (!readers_[source].empty()) {
        merge_readers(source);
        const size_t first = *readers_[source].begin();
        const bool shared = readers_[source].size() > 1 || is_pinned(source);
        if (!shared || can_also_output(first, producer)) {
          if (absorb(first, producer, shared)) return;
        } else {
          note_obstacle(
              producer, first,
              readers_[source].size() > 1
                  ? "it has several consumers, and the first can't store it for the others"
                  : "it must also be in memory, as an output or for another operator");
        }
      }
      if (readers_[source].empty() && !is_pinned(source)) return;
    }
    set_group(position, producer);
  }

  bool absorb(size_t reader, const Group& producer, bool also_output) {
    Group group = groups_.at(reader);
    const int64_t source = producer.outputs[0];
    if (also_output) {
      const Expr& value = producer.kernel.values[0];
      group.kernel.values.push_back(own_element(source, value.dtype(), group.kernel.shape));
      group.outputs.push_back(source);
    }
    auto fused = inline_producer(producer.kernel, source, group.kernel, plan_.sources, hints_);
    if (const auto* reason = std::get_if<std::string_view>(&fused)) {
      note_obstacle(producer, reader, *reason);
      return false;
    }
    group.kernel.values = std::get<Exprs>(std::move(fused));
    if (!is_free(producer.kernel.values[0], plan_.sources))
      group.members.insert(*producer.members.begin());
    set_group(reader, group);
    return true;
  }

  static Expr own_element(int64_t source, DType dtype, const Shape& shape) {
    return simplify({load(dtype, source, axis_symbols(shape.size()))}, within(shape, {}))[0];
  }

  /// Whether the group at `reader` can write the producer's result, in time for its other users.
  bool can_also_output(size_t reader, const Group& producer) {
    const Tabulation& kernel = groups_.at(reader).kernel;
    const int64_t source = producer.outputs[0];
    if (kernel.shape != producer.kernel.shape || pinned_at(source) < reader) return false;
    return std::ranges::all_of(
        nodes_of_kind(kernel.values, Expr::Kind::Load), [&](const Expr& read) {
          return read.source() != source || read == own_element(source, read.dtype(), kernel.shape);
        });
  }

  /// Joins pointwise readers of one shape into the last of them, so that `source` can join too.
  void merge_readers(int64_t source) {
    const std::set<size_t> readers = readers_[source];
    const size_t last = *readers.rbegin();
    for (const size_t reader : readers) {
      const Group& early = groups_.at(reader);
      Group merged = groups_.at(last);
      const bool can_wait = std::ranges::all_of(early.outputs, [&](int64_t output) {
        return pinned_at(output) > last &&
               (readers_[output].empty() || *readers_[output].begin() > last);
      });
      if (reader == last || !can_wait || early.kernel.shape != merged.kernel.shape) continue;
      Exprs& values = merged.kernel.values;
      values.insert(values.end(), early.kernel.values.begin(), early.kernel.values.end());
      if (!is_small_and_pointwise(values)) continue;
      merged.outputs.insert(merged.outputs.end(), early.outputs.begin(), early.outputs.end());
      merged.members.insert(early.members.begin(), early.members.end());
      erase_group(reader);
      set_group(last, merged);
    }
  }

  void set_group(size_t position, const Group& group) {
    erase_group(position);
    for (const Expr& read : nodes_of_kind(group.kernel.values, Expr::Kind::Load)) {
      readers_[read.source()].insert(position);
    }
    groups_.emplace(position, group);
  }

  void erase_group(size_t position) {
    auto found = groups_.find(position);
    if (found == groups_.end()) return;
    for (const Expr& read : nodes_of_kind(found->second.kernel.values, Expr::Kind::Load)) {
      readers_[read.source()].erase(position);
    }
    groups_.erase(found);
  }

  size_t pinned_at(int64_t source) const {
    auto found = pinned_at_.find(plan_.values[source]);
    return found == pinned_at_.end() ? SIZE_MAX : found->second;
  }
  bool is_pinned(int64_t source) const { return pinned_at(source) != SIZE_MAX; }

  std::string origin_of(const Group& group) const {
    std::vector<std::string> seen;
    std::string text;
    for (const size_t member : group.members) {
      const std::string& origin = block_.bindings[member].origin;
      if (origin.empty() || std::ranges::count(seen, origin) > 0) continue;
      text += (seen.empty() ? "" : ", ") + origin;
      seen.push_back(origin);
    }
    return text;
  }

  const Block& block_;
  FusionPlan& plan_;
  std::unordered_map<Var, int64_t>& ids_;
  int64_t& bound_symbols_;
  const SizeHints& hints_;
  const Remarks& remarks_;
  std::map<size_t, Group> groups_;
  /// By the producer's position.
  std::map<size_t, Obstacle> obstacles_;
  /// The sources that depend on positions alone, in terms of those.
  std::unordered_map<int64_t, Expr> formulas_;
  /// The groups that load from each source.
  std::unordered_map<int64_t, std::set<size_t>> readers_;
  /// The first position where something other than a Compute needs a value in memory.
  std::unordered_map<Var, size_t> pinned_at_;
};

FusionPlan plan_fusion(const Function& function, const SizeHints& hints, const Remarks& remarks) {
  FusionPlan plan;
  std::unordered_map<Var, int64_t> ids;
  auto number = [&](const Vars& values, bool constant) {
    for (const Var& value : values) {
      if (!value.is_tensor()) continue;
      ids[value] = static_cast<int64_t>(plan.values.size());
      plan.values.push_back(value);
      plan.sources.push_back({value.tensor(), constant});
    }
  };
  std::vector<const Block*> blocks{function.body.get()};
  for_each_binding(*function.body, [&](const Binding& binding) {
    number(binding.results, binding.op.is<ops::Constant>());
    for (const auto& block : binding.blocks) blocks.push_back(block.get());
  });
  for (const Block* block : blocks) number(block->params, false);
  int64_t bound_symbols = 0;
  for (const Block* block : blocks)
    BlockPlanner(*block, plan, ids, bound_symbols, hints, remarks).run();
  return plan;
}

}  // namespace

Function fuse(const Function& function, const SizeHints& hints, const Remarks& remarks) {
  const FusionPlan plan =
      plan_fusion(function, hints, remarks.with_outcome("is not fused into its consumer"));
  return rewrite(function, [&](Rewriter& rewriter, const Call& call) -> Replacement {
    if (!call.op.is<ops::Compute>()) return unchanged;
    auto found = plan.groups.find(&call.original);
    if (found == plan.groups.end()) return Vars(call.original.results.size());
    const auto& [group, origin] = found->second;

    Vars args;
    const DimMap renamed = [&](const Dim& dim) { return rewriter.map(dim); };
    const Exprs values = transform(map_dims(group.kernel.values, renamed), [&](const Expr& node) {
      if (node.kind() != Expr::Kind::Load) return node;
      args.push_back(rewriter.map(plan.values[node.source()]));
      return load(node.dtype(), static_cast<int64_t>(args.size()) - 1, node.index());
    });
    rewriter.builder().set_origin(origin);
    const Vars results =
        emit_compute(rewriter.builder(), map_dims(group.kernel.shape, renamed), values, args);
    for (size_t i = 0; i < results.size(); ++i) {
      rewriter.bind(plan.values[group.outputs[i]], results[i]);
    }
    return rewriter.map(call.original.results);
  });
}

}  // namespace supple
