#include <algorithm>
#include <set>
#include <unordered_map>

#include "ir/ops/memory.h"
#include "ir/rewriter.h"
#include "lowering/cpu/schedules.h"
#include "lowering/passes.h"

namespace supple {
namespace {

/// The view that a Compute is, if it copies one stretch of its argument in order.
std::optional<ops::View> as_view(const ops::Compute& compute, const Sources& sources) {
  const Expr& value = compute.values[0];
  if (compute.values.size() > 1 || value.kind() != Expr::Kind::Load) return std::nullopt;
  const Index axes = axis_symbols(compute.shape.size());
  const Dim start = within(compute.shape, {})
                        .simplify(offset_of(value, sources) - flat_offset(axes, compute.shape));
  if (std::ranges::any_of(axes, [&](const Dim& axis) { return start.uses(axis.name()); }))
    return {};
  return ops::View{value.dtype(), compute.shape, start * size_of(value.dtype())};
}

/// A Compute and its arguments, with symbols that are named by their position alone.
struct KernelKey {
  Op compute;
  Sources sources;
  Shape symbols;

  bool operator==(const KernelKey& other) const {
    return compute == other.compute &&
           std::ranges::equal(sources, other.sources, [](const Source& a, const Source& b) {
             return a.type == b.type && a.constant == b.constant;
           });
  }
};

/// Also gives, in `values`, the graph's symbol for each of the key's.
KernelKey key_of(const Op& compute, Sources sources, Shape& values) {
  const SymbolNames own = compute.symbols();
  std::set<std::string> names(own.begin(), own.end());
  for (const Source& source : sources) {
    for (const Dim& size : source.type.shape) {
      names.insert(size.symbols().begin(), size.symbols().end());
    }
  }
  Shape symbols;
  Substitution renaming;
  for (const std::string& name : names) {
    symbols.push_back(
        symbol(fmt::format("{}p{}", name.starts_with('$') ? "$" : "", values.size())));
    renaming[name] = symbols.back();
    values.push_back(symbol(name));
  }
  const DimMap rename = [&](const Dim& dim) { return dim.substitute(renaming); };
  for (Source& source : sources) source.type.shape = map_dims(source.type.shape, rename);
  return {compute.map_dims(rename), std::move(sources), symbols};
}

loops::Kernel schedule(const Op& op, const Sources& sources, const Target& target) {
  if (const auto* scan = op.as<ops::Scan>()) return cpu::schedule_scan(*scan, sources, target);
  if (const auto* scatter = op.as<ops::Scatter>())
    return cpu::schedule_scatter(*scatter, sources, target);
  const ops::Compute& compute = *op.as<ops::Compute>();
  if (auto contraction = match_contraction(compute.shape, compute.values, sources)) {
    const cpu::Tile tile = cpu::choose_tile(target, contraction->rows.dtype(),
                                            compute.shape[contraction->column_axis]);
    if (cpu::has_tiled_columns(*contraction, compute.shape, sources, tile)) {
      return cpu::schedule_contraction(compute, *contraction, sources, target);
    }
  }
  return cpu::schedule_loop_nest(compute, sources, target);
}

}  // namespace

Function schedule_kernels(const Function& function, const Target& target) {
  auto hash = [](const KernelKey& key) { return key.compute.hash(); };
  std::unordered_map<KernelKey, loops::KernelRef, decltype(hash)> kernels;
  return rewrite(function, [&](Rewriter& rewriter, const Call& call) -> Replacement {
    const auto* compute = call.op.as<ops::Compute>();
    if (compute == nullptr && !call.op.is<ops::Scan>() && !call.op.is<ops::Scatter>())
      return unchanged;
    if (call.original.results.empty()) return Vars();
    BlockBuilder& b = rewriter.builder();
    const Vars& args = call.args;
    const Sources sources = sources_of(b, args);
    if (auto view = compute != nullptr ? as_view(*compute, sources) : std::nullopt) {
      return b.emit_all(*view, {args[compute->values[0].source()]});
    }
    Shape symbol_values;
    const KernelKey key = key_of(call.op, sources, symbol_values);
    loops::KernelRef& shared = kernels[key];
    if (!shared) {
      loops::Kernel kernel = schedule(key.compute, key.sources, target);
      kernel.name = fmt::format("kernel_{}", kernels.size() - 1);
      kernel.symbols = key.symbols;
      shared = std::make_shared<const loops::Kernel>(std::move(kernel));
    }
    return b.emit_all(ops::CallKernel{shared, symbol_values}, args);
  });
}

}  // namespace supple
