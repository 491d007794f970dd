// Finds an exported size that is held across several nodes: a constant that would be harmless, but
// for where the value that it meets came from.
//
//   m = ReduceMean(x, axes=[1])           e = Min(length, 8)
//   y = Mul(m, ones[1, 8, 1])             y = Slice(x, 0, e, axes=[1])
//
// Each node first adds to the history what its results stand for.

#include <algorithm>
#include <cmath>

#include "frontends/onnx/axes/held_size_rules.h"

namespace supple::onnx {
namespace {

using Literals = std::vector<std::set<int64_t>>;

/// Lists of bounds and coordinates are no longer than this.
constexpr int64_t longest_list = 8;

bool keeps_values(const Visit& visit) {
  return visit.is_one_of(
      {"Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"});
}

bool broadcasts(const Visit& visit) {
  return visit.is_one_of({"Add", "And", "Div", "Equal", "Greater", "GreaterOrEqual", "Less",
                          "LessOrEqual", "Max", "Mean", "Min", "Mod", "Mul", "Or", "Pow", "Sub",
                          "Sum", "Where", "Xor"});
}

const Size* along_its_axis(const Visit& visit) {
  return visit.varying(visit.attribute<int64_t>("axis", visit.node.op == "TopK" ? -1 : 0));
}

double product_of(const Sizes& sizes, bool only_varying) {
  double product = 1;
  for (const Size& size : sizes) {
    if (size.varies || !only_varying) product *= static_cast<double>(size.was);
  }
  return product;
}

void note_reductions(const Visit& visit) {
  History& history = visit.history;
  const Sizes& from = visit.inputs[0];
  if (visit.node.op == "ReduceSum" && product_of(from, true) > product_of(visit.output, true)) {
    history.sums.insert_or_assign(
        visit.results[0], History::Sum{product_of(from, false) / product_of(visit.output, false),
                                       *std::ranges::find_if(from, &Size::varies)});
  } else if (visit.is_one_of({"ArgMax", "ArgMin", "TopK"})) {
    if (const Size* axis = along_its_axis(visit))
      history.positions.insert_or_assign(visit.results.back(), *axis);
  } else if (keeps_values(visit)) {
    const auto pass_on = [&](auto& known) {
      if (const auto found = known.find(visit.arguments[0]); found != known.end())
        known.emplace(visit.results[0], found->second);
    };
    pass_on(history.sums);
    pass_on(history.positions);
  }
}

void note_single_entry(const Visit& visit) {
  const Sizes& from = visit.inputs[0];
  if (!visit.is_one_of({"Gather", "Slice"}) || !visit.is_folded(visit.results[0])) return;
  for (size_t i = 0; i < from.size() && from.size() == visit.output.size(); ++i) {
    if (from[i].was > 1 && visit.output[i].now == 1)
      visit.history.single_entries[visit.results[0]] = i;
  }
}

Literals literals_in(const Visit& visit, size_t position) {
  const Var value = visit.argument(position);
  if (!value || !value.is_tensor() || is_float(value.tensor().dtype)) return {{}};
  if (const std::optional<Tensor> known = visit.builder.constant_value(value)) {
    if (known->size() == 0 || known->size() > longest_list) return {{}};
    Literals each;
    for (int64_t i = 0; i < known->size(); ++i) each.push_back({known->integer_at(i)});
    return each;
  }
  const auto found = visit.history.literals.find(visit.node.inputs[position]);
  return found != visit.history.literals.end() ? found->second : Literals(1);
}

std::set<int64_t> merged(const Literals& literals) {
  std::set<int64_t> all;
  for (const std::set<int64_t>& some : literals) all.insert(some.begin(), some.end());
  return all;
}

/// A set for each of `count` elements.
Literals broadcast_literals(const Literals& literals, size_t count) {
  return literals.size() == count ? literals : Literals(count, merged(literals));
}

void note_literals(const Visit& visit) {
  const bool is_list = visit.output.size() == 1 && visit.output[0].now.constant() > 0 &&
                       visit.output[0].was <= longest_list;
  Literals all;
  if (visit.node.op == "Concat" && is_list) {
    for (size_t i = 0; i < visit.inputs.size(); ++i) {
      const size_t count = visit.inputs[i].empty() ? 0 : visit.inputs[i][0].was;
      std::ranges::copy(broadcast_literals(literals_in(visit, i), count), std::back_inserter(all));
    }
  } else if (keeps_values(visit)) {
    all = literals_in(visit, 0);
  } else if (broadcasts(visit) || visit.is_one_of({"Clip", "Not"})) {
    // A quotient or a remainder is the author's grouping, as in `t / 8 * 8`.
    if (visit.is_one_of({"Div", "Mod"})) return;
    all.resize(is_list ? visit.output[0].was : 1);
    for (size_t i = visit.node.op == "Where" ? 1 : 0; i < visit.inputs.size(); ++i) {
      const Literals each = broadcast_literals(literals_in(visit, i), all.size());
      for (size_t k = 0; k < all.size(); ++k) all[k].insert(each[k].begin(), each[k].end());
    }
  }
  if (!all.empty()) visit.history.literals[visit.node.outputs[0]] = all;
}

/// Whether `number` is the old size of the axis or of one that was merged into it.
bool is_size_of(const Visit& visit, int64_t number, const Size& axis) {
  const auto old = visit.history.old_sizes.find(number);
  return number == axis.was ||
         (old != visit.history.old_sizes.end() && exact_quotient(axis.now, old->second.now));
}

Finding among_literals(const Visit& visit, const std::set<int64_t>& numbers, const Size& axis) {
  for (const int64_t number : numbers) {
    if (number > 2 && (number == axis.was - 1 || is_size_of(visit, number, axis)))
      return visit.holds("its number", number, axis);
  }
  return std::nullopt;
}

/// `numbers` went into a bound or an index along an axis of the first input.
Finding along_axis(const Visit& visit, const std::set<int64_t>& numbers, int64_t axis) {
  if (const Size* varying = visit.varying(axis)) return among_literals(visit, numbers, *varying);
  const Sizes& sizes = visit.inputs[0];
  if (axis < 0) axis += std::ssize(sizes);
  if (axis < 0 || axis >= std::ssize(sizes) || !sizes[axis].depends_on_data()) return std::nullopt;
  // A size from data does not show which of the old ones it was.
  for (const auto& [was, old] : visit.history.old_sizes) {
    if (Finding held = among_literals(visit, numbers, old)) return held;
  }
  return std::nullopt;
}

Finding in_computed_bounds(const Visit& visit) {
  if (visit.node.op != "Slice" || visit.inputs.size() < 3 || visit.inputs[1].size() != 1) return {};
  const Shape axes = visit.list("axes", 3);
  const int64_t count = std::min(visit.inputs[1][0].was, longest_list);
  if (visit.argument(3) && std::ssize(axes) < count) return std::nullopt;
  for (const size_t position : {1, 2}) {
    const Literals bounds = broadcast_literals(literals_in(visit, position), count);
    for (int64_t i = 0; i < count; ++i) {
      const std::optional<int64_t> axis = axes.empty() ? i : axes[i].constant();
      if (Finding held = axis ? along_axis(visit, bounds[i], *axis) : std::nullopt) return held;
    }
  }
  return std::nullopt;
}

Finding in_computed_indices(const Visit& visit) {
  if (!visit.is_one_of({"Gather", "GatherElements", "ScatterElements"})) return std::nullopt;
  if (const Size* axis = along_its_axis(visit);
      axis != nullptr && !visit.is_folded(visit.argument(1)))
    visit.history.walked.push_back(*axis);
  return along_axis(visit, merged(literals_in(visit, 1)), visit.attribute<int64_t>("axis", 0));
}

/// A loop that walks along a varying axis until its counter reaches the old size.
Finding in_loop_limit(const Visit& visit) {
  if (visit.node.op != "Loop") return std::nullopt;
  std::set<int64_t> limits;
  if (const Var trips = visit.argument(0); trips && !visit.is_folded(trips))
    limits = merged(literals_in(visit, 0));
  const auto condition =
      visit.history.literals.find(visit.attribute<Subgraph>("body", {})->outputs[0].name);
  if (condition != visit.history.literals.end()) limits.merge(merged(condition->second));
  for (const Size& axis : visit.history.walked) {
    if (Finding held = among_literals(visit, limits, axis)) return held;
  }
  return std::nullopt;
}

/// A mean that is spelled out.
Finding in_divisor(const Visit& visit) {
  if (!visit.is_one_of({"Div", "Mul"})) return std::nullopt;
  for (const size_t side : {0, 1}) {
    const auto sum = visit.history.sums.find(visit.arguments[side]);
    const std::optional<Tensor> factor = visit.builder.constant_value(visit.arguments[1 - side]);
    if (sum == visit.history.sums.end() || !factor || factor->size() != 1) continue;
    const double divisor = visit.node.op == "Div" ? factor->float_at(0) : 1 / factor->float_at(0);
    const auto& [count, axis] = sum->second;
    if (std::abs(divisor / count - 1) < 1e-3)
      return visit.holds("its divisor", std::llround(count), axis);
  }
  return std::nullopt;
}

/// A position is split into coordinates, or is used along a fixed axis.
Finding in_use_of_position(const Visit& visit) {
  const bool is_index = visit.is_one_of({"Gather", "GatherElements", "Scatter", "ScatterElements"});
  const auto found = visit.history.positions.find(visit.argument(is_index ? 1 : 0));
  if (found == visit.history.positions.end()) return std::nullopt;
  const Size& axis = found->second;
  std::optional<int64_t> number;
  if (is_index && !visit.inputs[0].empty()) {
    const int64_t rank = std::ssize(visit.inputs[0]);
    number = visit.inputs[0][(visit.attribute<int64_t>("axis", 0) + rank) % rank].now.constant();
  } else if (visit.is_one_of({"Div", "Mod", "OneHot"})) {
    const std::optional<Tensor> known = visit.builder.constant_value(visit.arguments[1]);
    if (known && known->size() == 1 && !is_float(known->dtype())) number = known->integer_at(0);
  }
  if (!number || *number < 2 || !is_size_of(visit, *number, axis)) return std::nullopt;
  return visit.holds("its size", *number, axis);
}

/// What has lost a varying axis gets a fixed one of the old size back.
Finding in_regained_axis(const Visit& visit) {
  if (!broadcasts(visit) && !visit.is_one_of({"Expand", "Resize", "Tile", "Upsample"})) return {};
  std::vector<Sizes> sources;
  for (size_t i = 0; i < (broadcasts(visit) ? visit.inputs.size() : 1); ++i) {
    if (visit.history.affected.contains(visit.arguments[i]) ||
        std::ranges::any_of(visit.inputs[i], &Size::varies)) {
      sources.push_back(visit.inputs[i]);
    }
  }
  const Sizes& to = visit.output;
  for (size_t back = 1; back <= to.size() && !sources.empty(); ++back) {
    const Size& size = to[to.size() - back];
    const auto old = visit.history.old_sizes.find(size.was);
    if (size.now.constant() <= 1 || old == visit.history.old_sizes.end()) continue;
    const auto lacks_it = [&](const Sizes& from) {
      return from.size() < back || from[from.size() - back].old == 1;
    };
    // Where the varying axis is still there, an equal size is a width.
    const auto remains = [&](const Size& other) {
      const auto is_used = [&](const std::string& name) { return other.now.uses(name); };
      return other.varies &&
             (other.was == size.was || std::ranges::any_of(old->second.now.symbols(), is_used));
    };
    if (std::ranges::all_of(sources, lacks_it) && std::ranges::none_of(to, remains))
      return visit.holds("its result's size", size.was, old->second);
  }
  return std::nullopt;
}

/// A table of positions that was exported with one entry would be broadcast. A bias looks the same,
/// but has no such axis, or has its channels before it, or is shared by a leading axis of rows.
Finding in_single_entry(const Visit& visit) {
  for (size_t i = 0; i < visit.inputs.size() && broadcasts(visit); ++i) {
    const Sizes& table = visit.inputs[i];
    if (!visit.is_folded(visit.arguments[i]) || table.size() > visit.output.size()) continue;
    const auto cut = visit.history.single_entries.find(visit.arguments[i]);
    const size_t first_wide =
        std::ranges::find_if(table, [](const Size& size) { return size.was != 1; }) - table.begin();
    for (size_t at = 0; at < table.size(); ++at) {
      const Size& axis = visit.output[visit.output.size() - table.size() + at];
      if (!axis.varies || axis.old != 1 || table[at].now != 1) continue;
      const bool leads = std::ranges::any_of(axis.now.symbols(), [&](const std::string& name) {
        return visit.history.leading.contains(name);
      });
      if ((cut != visit.history.single_entries.end() && cut->second == at) ||
          (!leads && at < first_wide && first_wide < table.size())) {
        return visit.holds("its constant's extent", 1, axis);
      }
    }
  }
  return std::nullopt;
}

}  // namespace

Finding held_in_computation(const Visit& visit) {
  if (visit.inputs.empty() || !visit.results[0]) return std::nullopt;
  note_reductions(visit);
  note_single_entry(visit);
  note_literals(visit);
  for (const auto rule : {in_computed_bounds, in_computed_indices, in_loop_limit, in_divisor,
                          in_use_of_position, in_regained_axis, in_single_entry}) {
    if (Finding held = rule(visit)) return held;
  }
  return std::nullopt;
}

}  // namespace supple::onnx
