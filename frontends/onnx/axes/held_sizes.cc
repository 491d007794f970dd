// Finds a constant that holds the exported size of an axis, or a size that was derived from it.
//
//   x: [1, 3, 8, 8]  =>  [1, 3, h, w]
//   r = Reshape(x, [-1, 3, 64])        // the 64 stands where h * w belongs
//
// The model is converted twice: as exported, and with symbols for the sizes that change. That shows
// which axes vary at each node, and what they were. A constant counts only where it meets such an
// axis, so an equal number on another axis does not. A node holds a size if its checks allow no
// other, or by a rule for its operator.

#include "frontends/onnx/axes/held_sizes.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "frontends/onnx/axes/held_size_rules.h"
#include "frontends/onnx/graph/graph.h"

namespace supple::onnx {
namespace {

/// What a conversion knows of a value. An array's one size is its length.
struct Seen {
  Shape sizes;
  Shape contents;
};

struct SeenAtNode {
  std::vector<Seen> inputs;
  std::vector<Seen> outputs;
};

std::vector<Seen> look_at(const BlockBuilder& builder, const Vars& values) {
  std::vector<Seen> all;
  for (const Var& value : values) {
    Seen& seen = all.emplace_back();
    if (!value) continue;
    seen.sizes = map_dims(sizes_of(value.type()),
                          [&](const Dim& size) { return builder.facts().simplify(size); });
    seen.contents = builder.contents(value).value_or(Shape());
  }
  return all;
}

class Search {
 public:
  Search(const Model& model, const std::vector<Type>& exported, const std::vector<Type>& freed,
         const std::vector<FollowedAxis>& followed)
      : model_(model), followed_(followed) {
    with_context("at its exported sizes", [&] {
      convert_model(model, exported,
                    [&](BlockBuilder& builder, const NodeRecord& node, const Vars& inputs,
                        const ConvertNode& convert) {
                      std::vector<Seen> before = look_at(builder, inputs);
                      Vars results = convert(inputs);
                      exported_[&node] = {std::move(before), look_at(builder, results)};
                      return results;
                    });
    });
    for (size_t i = 0; i < freed.size(); ++i) {
      const Shape now = sizes_of(freed[i]);
      const Shape old = sizes_of(exported[i]);
      for (size_t axis = 0; axis < now.size(); ++axis) {
        if (now[axis] != old[axis]) changed_.insert(now[axis].name());
      }
      if (!now.empty() && now[0] != old[0]) history_.leading.insert(now[0].name());
      remember(paired(now, old));
    }
  }

  SizeSearch run(const std::vector<Type>& freed) {
    std::optional<Function> function;
    try {
      function = convert_model(model_, freed, std::bind_front(&Search::watch, this));
    } catch (const Error&) {
      if (!held_) throw;
    }
    if (!held_) held_ = in_folded_outputs();
    return {held_, held_ ? std::nullopt : function};
  }

 private:
  Vars watch(BlockBuilder& builder, const NodeRecord& node, Vars inputs,
             const ConvertNode& convert) {
    for (const FollowedAxis& axis : followed_) inputs = with_rows(builder, node, inputs, axis);
    // A branch that the exported sizes do not take was not written for them.
    const auto old = exported_.find(&node);
    if (held_ || old == exported_.end()) return convert(inputs);
    const std::vector<Seen> now = look_at(builder, inputs);
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): the node adds to the facts
    const Analyzer facts_before = builder.facts();
    Vars results = convert(inputs);
    if (held_ || results.empty() || node.outputs.empty() || old->second.outputs.empty())
      return results;

    Visit visit{builder, node, inputs, results, history_};
    Sizes involved;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Seen& was = old->second.inputs[i];
      remember(visit.inputs.emplace_back(paired(now[i].sizes, was.sizes)));
      std::ranges::copy(visit.inputs.back(), std::back_inserter(involved));
      std::ranges::copy(paired(now[i].contents, was.contents), std::back_inserter(involved));
    }
    visit.output = paired(look_at(builder, {results[0]})[0].sizes, old->second.outputs[0].sizes);
    follow_values(visit);

    held_ = held_by_operator(visit);
    if (!held_) held_ = held_in_computation(visit);
    for (const Size& size : involved) {
      if (held_ || !size.varies) continue;
      // A size of 1 would be broadcast.
      const Cond is_stuck = eq(size.now, size.old) || le(size.now, 1);
      if (builder.facts().proves(is_stuck) && !facts_before.proves(is_stuck)) {
        held_ = {&node, fmt::format("it works only at the exported size {}", size.old), size.now};
      }
    }
    return results;
  }

  /// Empty if the ranks differ, as they may after a Squeeze without axes.
  Sizes paired(const Shape& now, const Shape& old) const {
    constexpr int64_t arbitrary = 60;
    Sizes sizes;
    for (size_t i = 0; i < now.size() && now.size() == old.size(); ++i) {
      const auto is_changed = [&](const std::string& name) { return changed_.contains(name); };
      // Symbols for data have other names in each conversion, and a float scale hides a size in
      // one.
      const bool varies = now[i] != old[i] &&
                          std::ranges::none_of(old[i].symbols(), is_reserved_name) &&
                          (old[i].constant() ? !now[i].constant()
                                             : std::ranges::any_of(now[i].symbols(), is_changed));
      SymbolValues values;
      for (const std::string& name : old[i].symbols()) values[name] = arbitrary;
      sizes.push_back({now[i], old[i], varies, old[i].evaluate(values)});
    }
    return sizes;
  }

  void remember(const Sizes& sizes) {
    for (const Size& size : sizes) {
      if (size.varies && size.old.constant()) history_.old_sizes.try_emplace(size.was, size);
    }
  }

  void follow_values(const Visit& visit) {
    const auto is_subgraph = [](const auto& attribute) {
      return std::holds_alternative<Subgraph>(attribute.second);
    };
    bool folded =
        !visit.arguments.empty() && std::ranges::none_of(visit.node.attributes, is_subgraph);
    bool affected = false;
    for (size_t i = 0; i < visit.arguments.size(); ++i) {
      const Var& argument = visit.arguments[i];
      folded = folded && (!argument || visit.is_folded(argument));
      affected = affected || history_.affected.contains(argument) ||
                 std::ranges::any_of(visit.inputs[i], &Size::varies);
    }
    const bool measures = visit.node.op == "Shape" || visit.node.op == "Size";
    for (const Var& result : visit.results) {
      if (result && folded) history_.folded.insert(result);
      if (result && affected && !measures) history_.affected.insert(result);
    }
    if (!affected && visit.results[0] && visit.is_folded(visit.results[0]) &&
        std::ranges::count(model_.graph.outputs, visit.node.outputs[0], &Declaration::name) > 0) {
      folded_outputs_.emplace_back(&visit.node, visit.output);
    }
  }

  Finding in_folded_outputs() const {
    for (const auto& [node, sizes] : folded_outputs_) {
      for (const Size& size : sizes) {
        const auto old = history_.old_sizes.find(size.was);
        if (old == history_.old_sizes.end()) continue;
        return HeldSize{node,
                        fmt::format("its result is a constant of the exported size {}", size.was),
                        old->second.now};
      }
    }
    return std::nullopt;
  }

  const Model& model_;
  const std::vector<FollowedAxis>& followed_;
  std::unordered_map<const NodeRecord*, SeenAtNode> exported_;
  /// The symbols for the sizes that change.
  std::set<std::string> changed_;
  std::vector<std::pair<const NodeRecord*, Sizes>> folded_outputs_;
  History history_;
  Finding held_;
};

}  // namespace

SizeSearch find_held_size(const Model& model, const std::vector<Type>& exported,
                          const std::vector<Type>& freed,
                          const std::vector<FollowedAxis>& followed) {
  return Search(model, exported, freed, followed).run(freed);
}

}  // namespace supple::onnx
