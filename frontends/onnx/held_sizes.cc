// Finds a constant that holds the exported size of an axis, or a size that was derived from it.
//
//   x: [1, 3, 8, 8]  =>  [1, 3, h, w]
//   r = Reshape(x, [-1, 3, 64])        // the 64 stands where h * w belongs
//
// The model is converted twice: as exported, and with symbols for the sizes that change. That shows
// which axes vary at each node, and what they were. A constant counts only where it meets such an
// axis, so an equal number on another axis does not. Where a constant might be either a folded size
// or the author's own number, it counts.

#include "frontends/onnx/held_sizes.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "frontends/onnx/graph.h"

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

/// One size in both conversions.
struct Size {
  Dim now;
  Dim old;
  bool varies;
  /// The old size. Symbols that the exporter left free have an arbitrary value in it.
  int64_t was;
};
using Sizes = std::vector<Size>;

/// A node in both conversions.
struct Visit {
  const BlockBuilder& builder;
  const NodeRecord& node;
  const Vars& arguments;
  const Vars& results;
  std::vector<Sizes> inputs;
  /// Of the first result.
  Sizes output;

  Var argument(size_t position) const {
    return position < arguments.size() ? arguments[position] : Var();
  }

  template <class T>
  T attribute(const std::string& name, T fallback) const {
    const auto found = node.attributes.find(name);
    const T* value = found != node.attributes.end() ? std::get_if<T>(&found->second) : nullptr;
    return value != nullptr ? *value : fallback;
  }

  /// The attribute of that name, or the input that replaced it. Empty unless it is known.
  Shape list(const std::string& name, size_t position) const {
    if (const Var given = argument(position)) return builder.contents(given).value_or(Shape());
    const auto numbers = attribute<std::vector<int64_t>>(name, {});
    return {numbers.begin(), numbers.end()};
  }

  /// An axis of the first input, if it varies. A negative axis counts from the end.
  const Size* varying(int64_t axis) const {
    const Sizes& sizes = inputs[0];
    if (axis < 0) axis += std::ssize(sizes);
    return axis >= 0 && axis < std::ssize(sizes) && sizes[axis].varies ? &sizes[axis] : nullptr;
  }

  HeldSize holds(std::string_view what, int64_t number, const Size& size) const {
    return {&node, fmt::format("{} {} may come from the exported size {}", what, number, size.old),
            size.now};
  }
};

using Finding = std::optional<HeldSize>;

double product_of(const Sizes& sizes, bool only_varying) {
  double product = 1;
  for (const Size& size : sizes) {
    if (size.varies || !only_varying) product *= static_cast<double>(size.was);
  }
  return product;
}

/// An axis as a range of the digits of a row-major position: from the product of the old sizes
/// before it to that times its own. A Reshape regroups those digits.
struct Digits {
  const Size* size;
  double begin;
  double end;

  /// How many positions the two share. It is 1 if they only touch.
  double overlap(const Digits& other) const {
    return std::min(end, other.end) / std::max(begin, other.begin);
  }
};

std::vector<Digits> digits_of(const Sizes& sizes) {
  std::vector<Digits> all;
  for (const Size& size : sizes) {
    const double begin = all.empty() ? 1 : all.back().end;
    all.push_back({&size, begin, begin * static_cast<double>(size.was)});
  }
  return all;
}

class Search {
 public:
  Search(const Model& model, const std::vector<Type>& exported, const std::vector<Type>& freed)
      : model_(model) {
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
  using Rule = Finding (Search::*)(const Visit&);

  Vars watch(BlockBuilder& builder, const NodeRecord& node, const Vars& inputs,
             const ConvertNode& convert) {
    // A branch that the exported sizes do not take was not written for them.
    const auto old = exported_.find(&node);
    if (held_ || old == exported_.end()) return convert(inputs);
    const std::vector<Seen> now = look_at(builder, inputs);
    const Analyzer facts_before = builder.facts();
    Vars results = convert(inputs);
    if (held_ || results.empty() || node.outputs.empty() || old->second.outputs.empty())
      return results;

    Visit visit{builder, node, inputs, results};
    Sizes involved;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Seen& was = old->second.inputs[i];
      remember(visit.inputs.emplace_back(paired(now[i].sizes, was.sizes)));
      std::ranges::copy(visit.inputs.back(), std::back_inserter(involved));
      std::ranges::copy(paired(now[i].contents, was.contents), std::back_inserter(involved));
    }
    visit.output = paired(look_at(builder, {results[0]})[0].sizes, old->second.outputs[0].sizes);
    follow_values(visit);

    if (const Rule rule = rule_for(node.op)) held_ = (this->*rule)(visit);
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
      if (size.varies && size.old.constant()) old_sizes_.try_emplace(size.was, size);
    }
  }

  bool is_folded(const BlockBuilder& builder, const Var& value) const {
    return folded_.contains(value) || builder.constant_value(value);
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
      folded = folded && (!argument || is_folded(visit.builder, argument));
      affected = affected || affected_.contains(argument) ||
                 std::ranges::any_of(visit.inputs[i], &Size::varies);
    }
    for (const Var& result : visit.results) {
      if (result && folded) folded_.insert(result);
      if (result && affected) affected_.insert(result);
    }
    if (visit.results[0] && is_folded(visit.builder, visit.results[0]) &&
        std::ranges::count(model_.graph.outputs, visit.node.outputs[0], &Declaration::name) > 0) {
      folded_outputs_.emplace_back(&visit.node, visit.output);
    }
  }

  static Rule rule_for(const std::string& op) {
    static const std::map<std::string, Rule> rules{
        {"AveragePool", &Search::in_window},
        {"CenterCropPad", &Search::in_new_sizes},
        {"Concat", &Search::in_joined_constant},
        {"ConvTranspose", &Search::in_new_sizes},
        {"DFT", &Search::in_count},
        {"Div", &Search::in_divisor},
        {"Expand", &Search::in_repeats},
        {"GRU", &Search::in_lengths},
        {"Gather", &Search::in_indices},
        {"GatherElements", &Search::in_element_indices},
        {"GatherND", &Search::in_coordinates},
        {"GridSample", &Search::in_new_sizes},
        {"LSTM", &Search::in_lengths},
        {"LpPool", &Search::in_window},
        {"MaxPool", &Search::in_window},
        {"MaxUnpool", &Search::in_new_sizes},
        {"Mul", &Search::in_divisor},
        {"RNN", &Search::in_lengths},
        {"RandomNormal", &Search::in_random_shape},
        {"RandomUniform", &Search::in_random_shape},
        {"ReduceSum", &Search::note_sum},
        {"Reshape", &Search::in_target},
        {"Resize", &Search::in_new_sizes},
        {"ReverseSequence", &Search::in_lengths},
        {"Scatter", &Search::in_element_indices},
        {"ScatterElements", &Search::in_element_indices},
        {"ScatterND", &Search::in_coordinates},
        {"SequenceAt", &Search::in_indices},
        {"Slice", &Search::in_bounds},
        {"Split", &Search::in_parts},
        {"SplitToSequence", &Search::in_parts},
        {"Tile", &Search::in_repeats},
        {"TopK", &Search::in_count},
    };
    const auto found = rules.find(op);
    return found != rules.end() ? found->second : nullptr;
  }

  /// Whether a position could have been computed from the size of its axis, as T - 1 or T / 4.
  /// Those near the front, or counted a little way from the end, are the author's own.
  bool is_derived(int64_t position, const Size& axis) const {
    const int64_t size = axis.was;
    if (position < 0) {
      const bool is_half = position < -2 && position == -size / 2;
      return is_half || (position < -1 && position >= -size - 1 && position <= 1 - size);
    }
    if (position > 2 && (size % position == 0 || old_sizes_.contains(position))) return true;
    return position > 0 && position <= size &&
           (position >= size - 1 || position >= std::max<int64_t>(size / 2, 2));
  }

  /// A constant, or the last value of what a loop with a constant limit counts.
  static std::optional<int64_t> fixed_value(const Visit& visit, const Dim& value) {
    if (!std::ranges::all_of(value.symbols(), is_reserved_name)) return std::nullopt;
    return value.constant() ? value.constant() : visit.builder.facts().bounds(value).high;
  }

  /// A varying axis must stay in the sizes that are inferred or computed. The target may split a
  /// constant number of positions off its inner end, as it does to cut a signal into frames.
  Finding in_target(const Visit& visit) {
    const std::vector<Digits> from = digits_of(visit.inputs[0]);
    const std::vector<Digits> to = digits_of(visit.output);
    if (from.empty() || to.empty() || to.back().end == 0) return std::nullopt;
    for (const Digits& axis : from) {
      if (!axis.size->varies) continue;
      const bool stays_an_axis = std::ranges::any_of(to, [&](const Digits& part) {
        return part.size->varies && part.begin == axis.begin && part.end == axis.end;
      });
      for (const Digits& part : to) {
        if (part.size->varies || stays_an_axis) continue;
        const double shared = axis.overlap(part);
        const bool is_held = axis.size->was == 1
                                 ? part.size->was == 1 && part.begin == axis.begin
                                 : shared > 1 && (part.begin <= axis.begin ||
                                                  old_sizes_.contains(std::llround(shared)));
        if (!is_held) continue;
        HeldSize held = visit.holds("its target's size", part.size->was, *axis.size);
        if (to.size() == 2 && &part == to.data() && &axis == from.data() && part.size->was == 1 &&
            std::ranges::count(visit.inputs[0], true, &Size::varies) == 1) {
          held.flattens_to = visit.list("shape", 1);
        }
        return held;
      }
    }
    for (const Digits& part : to) {
      const auto feeds = [&](const Digits& axis) {
        const bool is_unit = axis.size->was == 1 || part.size->was == 1;
        return axis.size->varies && (is_unit ? axis.overlap(part) >= 1 : axis.overlap(part) > 1);
      };
      if (part.size->varies && std::ranges::none_of(from, feeds)) {
        return HeldSize{&visit.node, "its target moves the change of size to another axis",
                        part.size->now};
      }
    }
    return std::nullopt;
  }

  Finding in_bounds(const Visit& visit) {
    const Shape axes = visit.list("axes", 3);
    for (const Shape& bounds : {visit.list("starts", 1), visit.list("ends", 2)}) {
      for (int64_t i = 0; i < std::ssize(bounds); ++i) {
        const std::optional<int64_t> along = i < std::ssize(axes) ? axes[i].constant() : i;
        const Size* axis = along ? visit.varying(*along) : nullptr;
        const std::optional<int64_t> bound = fixed_value(visit, bounds[i]);
        if (axis != nullptr && bound && is_derived(*bound, *axis)) {
          return visit.holds("its bound", *bound, *axis);
        }
      }
    }
    return std::nullopt;
  }

  /// Every `step`th element of argument `position`, from `first` on, is an index along `axis`.
  Finding among_indices(const Visit& visit, size_t position, const Size* axis, int64_t first = 0,
                        int64_t step = 1) const {
    const Var indices = visit.argument(position);
    if (axis == nullptr || !indices) return std::nullopt;
    std::set<int64_t> numbers;
    if (const std::optional<Tensor> known = visit.builder.constant_value(indices)) {
      for (int64_t i = first; i < known->size(); i += step) numbers.insert(known->integer_at(i));
    } else if (const std::optional<Shape> contents = visit.builder.contents(indices)) {
      for (int64_t i = first; i < std::ssize(*contents); i += step) {
        if (const auto number = fixed_value(visit, (*contents)[i])) numbers.insert(*number);
      }
    } else if (folded_.contains(indices)) {
      return HeldSize{&visit.node,
                      fmt::format("its indices are fixed for the exported size {}", axis->old),
                      axis->now};
    }
    if (numbers.empty()) return std::nullopt;
    const int64_t last = *numbers.rbegin();
    const bool is_run = numbers.size() > 2 && last >= 0 && last < axis->was;
    if (last == axis->was - 1 || is_derived(last, *axis) || (is_run && is_derived(last + 1, *axis)))
      return visit.holds("its index", last, *axis);
    const int64_t lowest = *numbers.begin();
    if (lowest < 0 && is_derived(lowest, *axis)) return visit.holds("its index", lowest, *axis);
    return std::nullopt;
  }

  Finding in_indices(const Visit& visit) {
    return among_indices(visit, 1, visit.varying(visit.attribute<int64_t>("axis", 0)));
  }

  /// Along the other axes, the indices may be shorter than the data, and then leave the rest out.
  Finding in_element_indices(const Visit& visit) {
    const Size* indexed = visit.varying(visit.attribute<int64_t>("axis", 0));
    const Sizes& indices = visit.inputs[1];
    for (int64_t i = 0; i < std::ssize(indices); ++i) {
      const Size* axis = visit.varying(i);
      if (axis != nullptr && axis != indexed && !indices[i].varies && indices[i].old == axis->old)
        return visit.holds("its indices' extent", indices[i].was, *axis);
    }
    return among_indices(visit, 1, indexed);
  }

  Finding in_coordinates(const Visit& visit) {
    const int64_t count = visit.inputs[1].empty() ? 0 : visit.inputs[1].back().was;
    for (int64_t i = 0; i < count; ++i) {
      const Size* axis = visit.varying(visit.attribute<int64_t>("batch_dims", 0) + i);
      if (Finding held = among_indices(visit, 1, axis, i, count)) return held;
    }
    return std::nullopt;
  }

  Finding in_lengths(const Visit& visit) {
    const bool reverses = visit.node.op == "ReverseSequence";
    const Size* time =
        visit.varying(visit.attribute<int64_t>(reverses ? "time_axis" : "layout", 0));
    Finding held = among_indices(visit, reverses ? 1 : 4, time);
    if (held)
      held->reason = fmt::format("its lengths are fixed for the exported size {}", time->old);
    return held;
  }

  /// Sizes that are listed must add up, so `watch` finds those.
  Finding in_parts(const Visit& visit) {
    const Size* axis = visit.varying(visit.attribute<int64_t>("axis", 0));
    if (axis == nullptr) return std::nullopt;
    if (visit.node.op == "Split") {
      if (std::ssize(visit.results) != axis->was) return std::nullopt;
      return visit.holds("its number of parts", axis->was, *axis);
    }
    const Shape lengths = visit.list("split", 1);
    const int64_t length = lengths.size() == 1 ? lengths[0].constant().value_or(0) : 0;
    if (length < 2 || !is_derived(length, *axis)) return std::nullopt;
    return visit.holds("its length of a part", length, *axis);
  }

  /// Of a TopK that sorts a whole axis, or a DFT of one.
  Finding in_count(const Visit& visit) {
    Shape counts = visit.list("", 1);
    if (counts.empty()) counts = {visit.attribute<int64_t>("k", 0)};
    const Size* sorted = visit.varying(visit.attribute<int64_t>("axis", -1));
    for (const Size& axis : visit.inputs[0]) {
      const bool is_along = visit.node.op == "DFT" ? axis.varies : &axis == sorted;
      if (is_along && axis.was > 1 && counts[0] == axis.was)
        return visit.holds("its count", axis.was, axis);
    }
    return std::nullopt;
  }

  /// An axis that varies becomes one that does not.
  Finding in_new_sizes(const Visit& visit) {
    for (int64_t i = 0; i < std::ssize(visit.output); ++i) {
      const Size* axis = visit.varying(i);
      const int64_t size = visit.output[i].was;
      if (axis == nullptr || visit.output[i].varies || !visit.output[i].old.constant()) continue;
      const bool is_multiple =
          size > 1 && axis->was > 0 && (axis->was % size == 0 || 2 * size % axis->was == 0);
      const bool undoes_windows = visit.node.op == "ConvTranspose" || visit.node.op == "MaxUnpool";
      if (is_multiple || old_sizes_.contains(size) || undoes_windows)
        return visit.holds("its result's size", size, *axis);
    }
    return std::nullopt;
  }

  /// Exporters write global and adaptive pooling as windows that tile the axis.
  Finding in_window(const Visit& visit) {
    using Integers = std::vector<int64_t>;
    const auto window = visit.attribute<Integers>("kernel_shape", {});
    Integers strides = visit.attribute<Integers>("strides", {});
    strides.resize(window.size(), 1);
    for (size_t i = 0; i < window.size() && !visit.output.empty(); ++i) {
      const Size* axis = visit.varying(static_cast<int64_t>(2 + i));
      if (axis == nullptr) continue;
      const int64_t count = visit.output[2 + i].was;
      const bool spans = count == 1 || (count <= 3 && window[i] > 2 && strides[i] == window[i]);
      if (spans && window[i] * count == axis->was)
        return visit.holds("its window", window[i], *axis);
    }
    return std::nullopt;
  }

  /// What has lost a varying axis gets one of the old size back.
  Finding in_repeats(const Visit& visit) {
    if (!affected_.contains(visit.arguments[0])) return std::nullopt;
    const Sizes& from = visit.inputs[0];
    const Sizes& to = visit.output;
    for (size_t i = 0; i < to.size() && from.size() <= to.size(); ++i) {
      const size_t added = to.size() - from.size();
      const auto old = old_sizes_.find(to[i].was);
      const auto has_it = [&](const Size& size) { return size.varies && size.was == to[i].was; };
      if ((i < added || from[i - added].old == 1) && to[i].now.constant() > 1 &&
          old != old_sizes_.end() && std::ranges::none_of(to, has_it)) {
        return visit.holds("its target's size", to[i].was, old->second);
      }
    }
    return std::nullopt;
  }

  Finding in_joined_constant(const Visit& visit) {
    const int64_t given = visit.attribute<int64_t>("axis", 0);
    const size_t along = given < 0 ? given + std::ssize(visit.output) : given;
    for (const Sizes& varying : visit.inputs) {
      if (along >= varying.size() || !varying[along].varies || varying[along].was < 2) continue;
      for (size_t i = 0; i < visit.inputs.size(); ++i) {
        if (along < visit.inputs[i].size() && visit.inputs[i][along].now == varying[along].old &&
            is_folded(visit.builder, visit.arguments[i])) {
          return visit.holds("its constant's extent", varying[along].was, varying[along]);
        }
      }
    }
    return std::nullopt;
  }

  /// An axis of 1 would be broadcast, and so repeat its numbers.
  Finding in_random_shape(const Visit& visit) {
    const auto unit = old_sizes_.find(1);
    if (unit == old_sizes_.end() || std::ranges::count(visit.output, 1, &Size::was) == 0) return {};
    return visit.holds("its shape's size", 1, unit->second);
  }

  Finding note_sum(const Visit& visit) {
    const auto axis = std::ranges::find_if(visit.inputs[0], &Size::varies);
    if (product_of(visit.inputs[0], true) > product_of(visit.output, true)) {
      sums_.insert_or_assign(
          visit.results[0],
          Sum{product_of(visit.inputs[0], false) / product_of(visit.output, false), *axis});
    }
    return std::nullopt;
  }

  /// A mean that is spelled out.
  Finding in_divisor(const Visit& visit) {
    for (const size_t side : {0, 1}) {
      const auto sum = sums_.find(visit.arguments[side]);
      const std::optional<Tensor> factor = visit.builder.constant_value(visit.arguments[1 - side]);
      if (sum == sums_.end() || !factor || factor->size() != 1) continue;
      const double divisor = visit.node.op == "Div" ? factor->float_at(0) : 1 / factor->float_at(0);
      const auto& [count, axis] = sum->second;
      if (std::abs(divisor / count - 1) < 1e-3)
        return visit.holds("its divisor", std::llround(count), axis);
    }
    return std::nullopt;
  }

  Finding in_folded_outputs() const {
    for (const auto& [node, sizes] : folded_outputs_) {
      for (const Size& size : sizes) {
        const auto old = old_sizes_.find(size.was);
        if (old == old_sizes_.end()) continue;
        return HeldSize{node,
                        fmt::format("its result is a constant of the exported size {}", size.was),
                        old->second.now};
      }
    }
    return std::nullopt;
  }

  /// A sum along a varying axis, and how many terms it had.
  struct Sum {
    double count;
    Size axis;
  };

  const Model& model_;
  std::unordered_map<const NodeRecord*, SeenAtNode> exported_;
  /// The symbols for the sizes that change.
  std::set<std::string> changed_;
  /// The varying axes so far, by their exported sizes.
  std::map<int64_t, Size> old_sizes_;
  /// Values that come from constants alone.
  std::unordered_set<Var> folded_;
  /// Values that come from one with a varying axis.
  std::unordered_set<Var> affected_;
  std::unordered_map<Var, Sum> sums_;
  std::vector<std::pair<const NodeRecord*, Sizes>> folded_outputs_;
  Finding held_;
};

}  // namespace

SizeSearch find_held_size(const Model& model, const std::vector<Type>& exported,
                          const std::vector<Type>& freed) {
  return Search(model, exported, freed).run(freed);
}

}  // namespace supple::onnx
