#include <algorithm>
#include <set>
#include <unordered_map>

#include "ir/ops/indexing.h"
#include "ir/ops/memory.h"
#include "ir/rewriter.h"
#include "lowering/cpu/schedules.h"
#include "lowering/gpu/schedules.h"
#include "lowering/passes.h"
#include "transforms/dataflow.h"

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
  Placement placement;
  Shape symbols;

  bool operator==(const KernelKey& other) const {
    return compute == other.compute && placement == other.placement &&
           std::ranges::equal(sources, other.sources, [](const Source& a, const Source& b) {
             return a.type == b.type && a.constant == b.constant;
           });
  }
};

/// Also gives, in `values`, the graph's symbol for each of the key's.
KernelKey key_of(const Op& compute, Sources sources, const Placement& placement, Shape& values) {
  const SymbolNames own = compute.symbols();
  std::set<std::string> names(own.begin(), own.end());
  auto add_names = [&](const Shape& sizes) {
    for (const Dim& size : sizes) names.insert(size.symbols().begin(), size.symbols().end());
  };
  for (const Source& source : sources) add_names(source.type.shape);
  add_names(placement.whole);
  add_names(placement.start);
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
  return {compute.map_dims(rename),
          std::move(sources),
          {map_dims(placement.whole, rename), map_dims(placement.start, rename)},
          symbols};
}

loops::Kernel schedule_for_gpu(const KernelKey& key) {
  if (const auto* scan = key.compute.as<ops::Scan>()) return gpu::schedule_scan(*scan, key.sources);
  if (const auto* scatter = key.compute.as<ops::Scatter>())
    return gpu::schedule_scatter(*scatter, key.sources);
  return gpu::schedule_compute(*key.compute.as<ops::Compute>(), key.sources, key.placement);
}

loops::Kernel schedule_for_cpu(const KernelKey& key, const Target& target) {
  const auto& [op, sources, placement, symbols] = key;
  if (const auto* scan = op.as<ops::Scan>()) return cpu::schedule_scan(*scan, sources, target);
  if (const auto* scatter = op.as<ops::Scatter>())
    return cpu::schedule_scatter(*scatter, sources, target);
  const ops::Compute& compute = *op.as<ops::Compute>();
  if (auto contraction = match_contraction(compute.shape, compute.values, sources)) {
    const cpu::Tile tile = cpu::choose_tile(target, contraction->rows.dtype(),
                                            compute.shape[contraction->column_axis]);
    if (cpu::has_tiled_columns(*contraction, compute.shape, sources, tile)) {
      return cpu::schedule_contraction(compute, *contraction, sources, placement, target);
    }
  }
  return cpu::schedule_loop_nest(compute, sources, placement, target);
}

/// Each input that is read only at the element being written, paired with each output of its size.
std::vector<int64_t> find_overwritable(const ops::Compute& compute, const Sources& sources) {
  const Analyzer facts = within(compute.shape, {});
  const Dim own = flat_offset(axis_symbols(compute.shape.size()), compute.shape);
  std::vector<bool> is_safe(sources.size(), true);
  for (const Expr& read : nodes_of_kind(compute.values, Expr::Kind::Load)) {
    if (facts.simplify(offset_of(read, sources) - own) != 0) is_safe[read.source()] = false;
  }
  const Exprs reductions = nodes_of_kind(compute.values, Expr::Kind::Reduce);
  for (const Expr& read : nodes_of_kind(reductions, Expr::Kind::Load))
    is_safe[read.source()] = false;

  std::vector<int64_t> pairs;
  for (int64_t input = 0; input < sources.size(); ++input) {
    const TensorType& type = sources[input].type;
    for (int64_t output = 0; output < compute.values.size(); ++output) {
      if (is_safe[input] && !sources[input].constant &&
          size_of(type.dtype) == size_of(compute.values[output].dtype()) &&
          element_count(type.shape) == element_count(compute.shape)) {
        pairs.insert(pairs.end(), {input, std::ssize(sources) + output});
      }
    }
  }
  return pairs;
}

/// The kernel's further outputs are scratch.
Vars emit_call(BlockBuilder& b, const ops::CallKernel& kernel, const Vars& args, size_t count) {
  Vars results = b.emit_all(kernel, args);
  results.resize(count);
  return results;
}

class Scheduler {
 public:
  Scheduler(const Block& body, const Target& target) : target_(target) {
    const Dataflow flow(body);
    find_pieces(body, flow);
  }

  Replacement operator()(Rewriter& rewriter, const Call& call) {
    if (const auto* concat = call.op.as<ops::Concat>()) return join(rewriter, *concat, call);
    const auto* compute = call.op.as<ops::Compute>();
    if (compute == nullptr && !call.op.is<ops::Scan>() && !call.op.is<ops::Scatter>())
      return unchanged;
    const Vars& results = call.original.results;
    if (results.empty() || pieces_.contains(results[0])) return Vars(results.size());
    BlockBuilder& b = rewriter.builder();
    if (compute == nullptr)
      return emit_call(b, kernel_for(b, call.op, call.args, {}), call.args, results.size());

    const Sources sources = sources_of(b, call.args);
    if (auto view = as_view(*compute, sources)) {
      return b.emit_all(*view, {call.args[compute->values[0].source()]});
    }
    ops::CallKernel kernel = kernel_for(b, call.op, call.args, Placement::all_of(compute->shape));
    kernel.overwritable = find_overwritable(*compute, sources);
    return emit_call(b, kernel, call.args, results.size());
  }

 private:
  void find_pieces(const Block& block, const Dataflow& flow) {
    for (const Binding& binding : block.bindings) {
      for (const auto& inner : binding.blocks) find_pieces(*inner, flow);
      if (!binding.op.is<ops::Concat>()) continue;
      for (const Var& part : binding.args) {
        const Binding* maker = flow.producer(part);
        if (holds(block, maker) && maker->op.is<ops::Compute>() && maker->results.size() == 1 &&
            flow.is_used_once(part)) {
          pieces_[part] = maker;
        }
      }
    }
  }

  /// One kernel for each part, which writes its box of the result.
  Vars join(Rewriter& rewriter, const ops::Concat& concat, const Call& call) {
    BlockBuilder& b = rewriter.builder();
    const DimMap renamed = [&](const Dim& size) { return rewriter.map(size); };
    const TensorType& type = call.original.results[0].tensor();
    const int64_t axis = type.checked_axis(concat.axis);
    Placement placement = Placement::all_of(map_dims(type.shape, renamed));
    Vars joined;
    for (const Var& part : call.original.args) {
      const Shape shape = map_dims(part.tensor().shape, renamed);
      Op op = ops::Compute{shape, {load(type.dtype, 0, axis_symbols(shape.size()))}};
      Vars args{rewriter.map(part)};
      b.set_origin(call.original.origin);
      if (const auto piece = pieces_.find(part); piece != pieces_.end()) {
        op = rewriter.map(piece->second->op);
        args = rewriter.map(piece->second->args);
        b.set_origin(piece->second->origin);
      }
      ops::CallKernel kernel = kernel_for(b, op, args, placement);
      kernel.continues = !joined.empty();
      args.insert(args.end(), joined.begin(), joined.end());
      joined = emit_call(b, kernel, args, 1);
      placement.start[axis] = placement.start[axis] + shape[axis];
    }
    return joined;
  }

  ops::CallKernel kernel_for(const BlockBuilder& b, const Op& op, const Vars& args,
                             const Placement& placement) {
    Shape symbol_values;
    const KernelKey key = key_of(op, sources_of(b, args), placement, symbol_values);
    loops::KernelRef& shared = kernels_[key];
    if (!shared) {
      const bool on_host =
          !target_.has_gpu() || (op.is<ops::Compute>() && op.as<ops::Compute>()->on_host);
      loops::Kernel kernel = on_host ? schedule_for_cpu(key, target_) : schedule_for_gpu(key);
      kernel.name = fmt::format("kernel_{}", kernels_.size() - 1);
      kernel.symbols = key.symbols;
      shared = std::make_shared<const loops::Kernel>(std::move(kernel));
    }
    return {shared, symbol_values};
  }

  struct HashKey {
    size_t operator()(const KernelKey& key) const { return key.compute.hash(); }
  };

  const Target& target_;
  std::unordered_map<KernelKey, loops::KernelRef, HashKey> kernels_;
  /// The values that only a Concat uses, and the Computes that make them.
  std::unordered_map<Var, const Binding*> pieces_;
};

}  // namespace

Function bind_threads(const Function& function) {
  std::unordered_map<loops::KernelRef, loops::KernelRef> bound;
  return rewrite(function, [&](Rewriter& rewriter, const Call& call) -> Replacement {
    const auto* given = call.op.as<ops::CallKernel>();
    if (call.op.is<ops::Launch>() && !call.op.as<ops::Launch>()->kernel->is_for_gpu()) {
      fail("kernel {} is launched on memory that is laid out for a CPU\nnote: use call_kernel",
           call.op.as<ops::Launch>()->kernel->name);
    }
    if (given == nullptr || given->kernel->is_for_gpu()) return unchanged;
    ops::CallKernel kernel = *given;
    auto [entry, added] = bound.try_emplace(given->kernel);
    if (added)
      entry->second = std::make_shared<const loops::Kernel>(gpu::bind_threads(*given->kernel));
    kernel.kernel = entry->second;
    kernel.overwritable.clear();
    return emit_call(rewriter.builder(), kernel, call.args, call.original.results.size());
  });
}

Function schedule_kernels(const Function& function, const Target& target) {
  Scheduler scheduler(*function.body, target);
  return rewrite(function, std::ref(scheduler));
}

}  // namespace supple
