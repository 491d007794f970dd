#pragma once

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "frontends/onnx/axes/held_sizes.h"
#include "ir/block_builder.h"

namespace supple::onnx {

/// One size in both conversions: as exported, and with symbols for the sizes that change.
struct Size {
  Dim now;
  Dim old;
  bool varies;
  /// The old size. Symbols that the exporter left free have an arbitrary value in it.
  int64_t was;

  bool depends_on_data() const { return std::ranges::any_of(now.symbols(), is_reserved_name); }
};
using Sizes = std::vector<Size>;

/// What the nodes so far have shown.
struct History {
  /// A sum along a varying axis, and how many terms it had.
  struct Sum {
    double count;
    Size axis;
  };

  /// The varying axes, by their exported sizes.
  std::map<int64_t, Size> old_sizes;
  /// The symbols of the inputs' leading axes that change.
  std::set<std::string> leading;
  /// Values that come from constants alone.
  std::unordered_set<Var> folded;
  /// Values that come from the elements of one with a varying axis.
  std::unordered_set<Var> affected;
  std::unordered_map<Var, Sum> sums;
  /// Positions along a varying axis, as ArgMax gives them.
  std::unordered_map<Var, Size> positions;
  /// Constants that were cut from a longer table, and the axis of which one entry was taken.
  std::unordered_map<Var, size_t> single_entries;
  /// For integers that are computed at run time, the numbers that went into each element. A single
  /// set stands for all the elements.
  std::map<std::string, std::vector<std::set<int64_t>>> literals;
  /// The varying axes that are indexed by such integers.
  Sizes walked;
};

/// A node in both conversions.
struct Visit {
  const BlockBuilder& builder;
  const NodeRecord& node;
  const Vars& arguments;
  const Vars& results;
  History& history;
  std::vector<Sizes> inputs;
  /// Of the first result.
  Sizes output;

  bool is_one_of(std::initializer_list<std::string_view> operators) const {
    return std::ranges::count(operators, node.op) > 0;
  }

  Var argument(size_t position) const {
    return position < arguments.size() ? arguments[position] : Var();
  }

  bool is_folded(const Var& value) const {
    return history.folded.contains(value) || builder.constant_value(value);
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

/// A constant of the node that holds an exported size, although the node would run at other sizes.
Finding held_by_operator(const Visit& visit);
/// The same, where it takes earlier nodes to see that. It adds this one to the history.
Finding held_in_computation(const Visit& visit);

}  // namespace supple::onnx
