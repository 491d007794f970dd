// Where each operator can hold an exported size without failing at another. Where a constant might
// be either a folded size or the author's own number, it counts.

#include "frontends/onnx/axes/held_size_rules.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

namespace supple::onnx {
namespace {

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

/// Whether `part` could be `size` over a usual number of parts or a usual stride, rounded either
/// way. A small number is likelier the author's own, unless it is one of a few equal parts.
bool is_fraction(int64_t part, int64_t size) {
  if (part > 2 && size % part == 0 && size / part <= 8) return true;
  return std::ranges::any_of(std::array<int64_t, 6>{2, 3, 4, 8, 16, 32}, [&](int64_t parts) {
    const bool is_rounded = part == size / parts || part == (size + parts - 1) / parts;
    return part > 4 && (part * parts == size || (is_rounded && part > parts));
  });
}

/// Whether a position could have been computed from the size of its axis, as T - 1 or T / 4.
/// Those near the front, or counted a little way from the end, are the author's own.
bool is_derived(const Visit& visit, int64_t position, const Size& axis) {
  const int64_t size = axis.was;
  if (position < 0) {
    if (position < -size - 1) return false;
    const bool is_half = position < -2 && position == -size / 2;
    return is_half || is_fraction(-position, size) || (position < -1 && position <= 1 - size);
  }
  if (position > 2 && visit.history.old_sizes.contains(position)) return true;
  return position > 0 && position <= size &&
         (position >= size - 1 || position >= std::max<int64_t>(size / 2, 2) ||
          is_fraction(position, size));
}

/// A constant, or the last value of what a loop with a constant limit counts.
std::optional<int64_t> fixed_value(const Visit& visit, const Dim& value) {
  if (!std::ranges::all_of(value.symbols(), is_reserved_name)) return std::nullopt;
  return value.constant() ? value.constant() : visit.builder.facts().bounds(value).high;
}

/// Whether the fixed sizes of `to` take only a constant factor from the axis, as the 12 heads from
/// `12 * batch`.
bool takes_a_factor(const Visit& visit, const Digits& axis, const std::vector<Digits>& to) {
  double taken = 1;
  for (const Digits& part : to) {
    if (!part.size->varies) taken *= std::max(axis.overlap(part), 1.0);
  }
  const int64_t factor = std::llround(taken);
  if (factor == 1 || !exact_quotient(axis.size->now, factor)) return false;
  // The number may as well be the old size of another factor.
  const auto other = visit.history.old_sizes.find(factor);
  return other == visit.history.old_sizes.end() || exact_quotient(other->second.now, factor) ||
         !exact_quotient(axis.size->now, other->second.now);
}

/// Whether `part`, which takes `shared` positions from the axis, is a frame of the author's. The
/// side of a square, or one of a few parts, is likelier computed from the axis's size.
bool is_frame(const Visit& visit, const Digits& part, const Digits& axis, int64_t shared) {
  const std::map<int64_t, Size>& old_sizes = visit.history.old_sizes;
  const int64_t frames = axis.size->was / shared;
  return part.begin > axis.begin && !old_sizes.contains(shared) &&
         !old_sizes.contains(part.size->was) && (shared == 2 || (frames > 4 && frames != shared));
}

/// Sizes from data leave no digits to compare, so any number that no fixed axis explains counts.
Finding in_target_from_data(const Visit& visit) {
  const Sizes& from = visit.inputs[0];
  for (const Size& part : visit.output) {
    const auto axis = std::ranges::find(from, part.now, &Size::old);
    if (part.now.constant() > 1 && axis != from.end() &&
        std::ranges::count(from, part.now, &Size::now) == 0) {
      return visit.holds("its target's size", part.was, *axis);
    }
  }
  return std::nullopt;
}

/// A varying axis must stay in the sizes that are inferred or computed. The target may split a
/// constant number of positions off its inner end, as it does to cut a signal into frames.
Finding in_target(const Visit& visit) {
  if (std::ranges::any_of(visit.output, &Size::depends_on_data)) {
    if (Finding held = in_target_from_data(visit)) return held;
  }
  const std::vector<Digits> from = digits_of(visit.inputs[0]);
  const std::vector<Digits> to = digits_of(visit.output);
  if (from.empty() || to.empty() || to.back().end <= 0 || from.back().end <= 0) return std::nullopt;
  for (const Digits& axis : from) {
    if (!axis.size->varies || takes_a_factor(visit, axis, to)) continue;
    const auto is_in_its_place = [&](const Digits& other) {
      return other.size->varies && other.begin == axis.begin && other.end == axis.end;
    };
    const bool stays_an_axis =
        std::ranges::count_if(to, is_in_its_place) == std::ranges::count_if(from, is_in_its_place);
    for (const Digits& part : to) {
      if (part.size->varies || stays_an_axis) continue;
      const int64_t shared = std::llround(std::ceil(axis.overlap(part)));
      const bool is_held = axis.size->was == 1 ? part.size->was == 1 && part.begin == axis.begin
                                               : shared > 1 && !is_frame(visit, part, axis, shared);
      if (is_held) return visit.holds("its target's size", part.size->was, *axis.size);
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
      if (axis != nullptr && bound && is_derived(visit, *bound, *axis)) {
        return visit.holds("its bound", *bound, *axis);
      }
    }
  }
  return std::nullopt;
}

/// Every `step`th element of argument `position`, from `first` on, is an index along `axis`.
Finding among_indices(const Visit& visit, size_t position, const Size* axis, int64_t first = 0,
                      int64_t step = 1) {
  const Var indices = visit.argument(position);
  if (axis == nullptr || !indices) return std::nullopt;
  std::set<int64_t> numbers;
  if (const std::optional<Tensor> known = visit.builder.constant_value(indices)) {
    for (int64_t i = first; i < known->size(); i += step) numbers.insert(known->integer_at(i));
  } else if (const std::optional<Shape> contents = visit.builder.contents(indices)) {
    for (int64_t i = first; i < std::ssize(*contents); i += step) {
      if (const auto number = fixed_value(visit, (*contents)[i])) numbers.insert(*number);
    }
  } else if (visit.history.folded.contains(indices)) {
    return HeldSize{&visit.node,
                    fmt::format("its indices are fixed for the exported size {}", axis->old),
                    axis->now};
  }
  if (numbers.empty()) return std::nullopt;
  const int64_t last = *numbers.rbegin();
  const bool is_run = numbers.size() > 2 && last >= 0 && last < axis->was;
  if (last == axis->was - 1 || is_derived(visit, last, *axis) ||
      (is_run && is_derived(visit, last + 1, *axis)))
    return visit.holds("its index", last, *axis);
  const int64_t lowest = *numbers.begin();
  if (lowest < 0 && is_derived(visit, lowest, *axis))
    return visit.holds("its index", lowest, *axis);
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
  const Size* time = visit.varying(visit.attribute<int64_t>(reverses ? "time_axis" : "layout", 0));
  Finding held = among_indices(visit, reverses ? 1 : 4, time);
  if (held) held->reason = fmt::format("its lengths are fixed for the exported size {}", time->old);
  return held;
}

/// Sizes that are listed must add up, so the node's check shows those.
Finding in_parts(const Visit& visit) {
  const Size* axis = visit.varying(visit.attribute<int64_t>("axis", 0));
  if (axis == nullptr) return std::nullopt;
  if (visit.node.op == "Split") {
    if (std::ssize(visit.results) != axis->was) return std::nullopt;
    return visit.holds("its number of parts", axis->was, *axis);
  }
  const Shape lengths = visit.list("split", 1);
  const int64_t length = lengths.size() == 1 ? lengths[0].constant().value_or(0) : 0;
  if (length < 2 || !is_derived(visit, length, *axis)) return std::nullopt;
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
    const bool is_part = size == 1 ? axis->was == 1 : is_fraction(size, axis->was);
    const bool undoes_windows = visit.node.op == "ConvTranspose" || visit.node.op == "MaxUnpool";
    if (is_multiple || is_part || visit.history.old_sizes.contains(size) || undoes_windows)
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
    if (spans && window[i] * count == axis->was) return visit.holds("its window", window[i], *axis);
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
          visit.is_folded(visit.arguments[i])) {
        return visit.holds("its constant's extent", varying[along].was, varying[along]);
      }
    }
  }
  return std::nullopt;
}

/// An axis of 1 would be broadcast, and so repeat its numbers.
Finding in_random_shape(const Visit& visit) {
  const auto unit = visit.history.old_sizes.find(1);
  if (unit == visit.history.old_sizes.end() || std::ranges::count(visit.output, 1, &Size::was) == 0)
    return {};
  return visit.holds("its shape's size", 1, unit->second);
}

/// A mask may be shorter than the keys, and then leaves the rest out.
Finding in_mask(const Visit& visit) {
  if (!visit.argument(3) || visit.inputs[3].empty() || visit.inputs[1].size() < 3) return {};
  const Size& keys = visit.inputs[1].end()[-2];
  if (!keys.varies || keys.was < 2 || visit.inputs[3].back().now != keys.old) return std::nullopt;
  return visit.holds("its mask's extent", keys.was, keys);
}

/// A condition may be shorter than its axis, and then leaves the rest out.
Finding in_condition(const Visit& visit) {
  if (!visit.is_folded(visit.arguments[1]) || visit.inputs[1].size() != 1) return std::nullopt;
  const auto varying = std::ranges::find_if(visit.inputs[0], &Size::varies);
  const Size* axis = varying != visit.inputs[0].end() ? &*varying : nullptr;
  if (visit.node.attributes.contains("axis"))
    axis = visit.varying(visit.attribute<int64_t>("axis", 0));
  if (axis == nullptr) return std::nullopt;
  return visit.holds("its condition's extent", visit.inputs[1][0].was, *axis);
}

}  // namespace

Finding held_by_operator(const Visit& visit) {
  static const std::map<std::string, Finding (*)(const Visit&)> rules{
      {"Attention", in_mask},
      {"AveragePool", in_window},
      {"CenterCropPad", in_new_sizes},
      {"Compress", in_condition},
      {"Concat", in_joined_constant},
      {"ConvTranspose", in_new_sizes},
      {"DFT", in_count},
      {"DynamicSlice", in_bounds},
      {"GRU", in_lengths},
      {"Gather", in_indices},
      {"GatherElements", in_element_indices},
      {"GatherND", in_coordinates},
      {"GridSample", in_new_sizes},
      {"LSTM", in_lengths},
      {"LpPool", in_window},
      {"MaxPool", in_window},
      {"MaxUnpool", in_new_sizes},
      {"RNN", in_lengths},
      {"RandomNormal", in_random_shape},
      {"RandomUniform", in_random_shape},
      {"Reshape", in_target},
      {"Resize", in_new_sizes},
      {"ReverseSequence", in_lengths},
      {"Scatter", in_element_indices},
      {"ScatterElements", in_element_indices},
      {"ScatterND", in_coordinates},
      {"SequenceAt", in_indices},
      {"Slice", in_bounds},
      {"Split", in_parts},
      {"SplitToSequence", in_parts},
      {"TopK", in_count},
      {"com.microsoft.GridSample", in_new_sizes},
  };
  const auto found = rules.find(visit.node.op);
  return found != rules.end() ? found->second(visit) : std::nullopt;
}

}  // namespace supple::onnx
