// Finds the box of a producer that one tile of its consumers reads, for staged kernels.

#include "lowering/cpu/stages/boxes.h"

#include <algorithm>
#include <map>

#include "ir/expr_rewrite.h"

namespace supple::cpu {
namespace {

using Ranges = std::map<std::string, Stretch>;

Ranges index_ranges(const Reader& reader) {
  Ranges ranges;
  for (size_t axis = 0; axis < reader.box.size(); ++axis) {
    ranges[axis_symbol(axis).name()] = reader.box[axis];
  }
  for (const Expr& node : post_order(reader.compute->values)) {
    for (size_t i = 0; i < node.bound().size(); ++i) {
      const auto [entry, added] =
          ranges.emplace(node.bound()[i].name(), Stretch::all_of(node.extents()[i]));
      if (!added) entry->second = Stretch::all_of(max(entry->second.count, node.extents()[i]));
    }
  }
  return ranges;
}

bool uses_any(const Dim& dim, const Ranges& ranges) {
  return std::ranges::any_of(dim.symbols(),
                             [&](const std::string& s) { return ranges.contains(s); });
}

/// The values of `index`, if it moves evenly with each index that has more than one.
std::optional<Stretch> stretch_of(const Dim& index, const Ranges& ranges) {
  Stretch found{0, 1, 1};
  Substitution lowest;
  for (const std::string& name : index.symbols()) {
    const auto entry = ranges.find(name);
    if (entry == ranges.end()) continue;
    const auto& [start, count, most] = entry->second;
    if (uses_any(count, ranges)) return std::nullopt;
    lowest[name] = start;
    if (count == 1) continue;
    const std::optional<Dim> slope = index.coefficient_of(name);
    if (!slope || slope->constant().value_or(0) <= 0) return std::nullopt;
    found.count = found.count + *slope * (count - 1);
    found.most = found.most + *slope * (most - 1);
  }
  found.start = index.substitute(lowest);
  return found;
}

std::optional<Stretch> join(const Stretch& a, const Stretch& b) {
  const std::optional<int64_t> apart = (b.start - a.start).constant();
  if (!apart) return std::nullopt;
  if (*apart < 0) return join(b, a);
  return Stretch{a.start, max(a.count, b.count + *apart), max(a.most, b.most + *apart)};
}

/// A window may reach into the padding.
Stretch clamped(const Stretch& wanted, const Dim& extent) {
  const Dim start = max(wanted.start, 0);
  const Dim end = min(wanted.start + wanted.count, extent);
  return {start, max(end - start, 0), max(wanted.most, 0)};
}

Stretch stretch_read(const std::vector<Reader>& readers, int64_t source, size_t axis,
                     const Dim& extent) {
  const Stretch whole = Stretch::all_of(extent);
  std::optional<Stretch> found;
  bool is_inside = true;
  for (const Reader& reader : readers) {
    const Ranges ranges = index_ranges(reader);
    for (const Expr& read : nodes_of_kind(reader.compute->values, Expr::Kind::Load)) {
      if (read.source() != source) continue;
      const Dim& index = read.index()[axis];
      const Index axes = axis_symbols(reader.box.size());
      bool is_narrowed = false;
      bool is_own_axis = false;
      for (size_t i = 0; i < axes.size(); ++i) {
        const Dim& size = reader.compute->shape[i];
        is_narrowed |= index.uses(axes[i].name()) && reader.box[i] != Stretch::all_of(size);
        is_own_axis |= index == axes[i] && size == extent;
      }
      const auto own = is_narrowed ? stretch_of(index, ranges) : std::nullopt;
      found = own && found ? join(*found, *own) : own;
      if (!found) return whole;
      is_inside &= is_own_axis;
    }
  }
  if (!found) return whole;
  return is_inside ? *found : clamped(*found, extent);
}

}  // namespace

Shape counts_of(const Box& box) {
  Shape counts;
  for (const Stretch& stretch : box) counts.push_back(stretch.count);
  return counts;
}

Shape bounds_of(const Box& box) {
  Shape bounds;
  for (const Stretch& stretch : box) bounds.push_back(stretch.most);
  return bounds;
}

Box box_read(const std::vector<Reader>& readers, int64_t source, const Shape& shape) {
  Box box;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    box.push_back(stretch_read(readers, source, axis, shape[axis]));
  }
  return box;
}

}  // namespace supple::cpu
