// Makes a pass of a user's schedule rule, which is offered each distinct compute as plain loops.
//
//   y = compute [n]: exp(x[i0])   =>   y = call_kernel(by_rule_0, symbols=[n], x)
//
// It applies where the rule returns a kernel, which is verified. The built-in schedules get the
// others.

#include "lowering/schedule_rule.h"

#include <unordered_map>

#include "ir/loops/counts.h"
#include "ir/loops/rewrite.h"
#include "ir/ops/memory.h"
#include "ir/rewriter.h"
#include "ir/verifier.h"
#include "lowering/kernels/kernel_key.h"

namespace supple {
namespace {

using Kind = loops::For::Kind;

loops::Kernel plain_loops(const KernelKey& key, const std::string& name) {
  const ops::Compute& compute = *key.compute.as<ops::Compute>();
  const Exprs values = flatten_loads(compute.values, key.sources);
  LoopBuilder b(key.sources, compute.shape, values, 1);
  // Nothing moves out of a parallel loop, so these stay directly within one another.
  b.nest(Kind::Parallel, "axis", compute.shape, [&](const Index& at) {
    b.store_outputs(flat_offset(at, compute.shape), substitute(values, at_index(at)));
  });
  loops::Kernel kernel = b.finish("", 0);
  int64_t axes = 0;
  int64_t reduced = 0;
  loops::edit_statements(kernel.body, [&](loops::Stmt& statement) {
    auto* loop = std::get_if<loops::For>(&statement);
    if (loop == nullptr) return;
    const Dim index = symbol(loop->kind == Kind::Parallel ? fmt::format("i{}", axes++)
                                                          : fmt::format("k{}", reduced++));
    // By way of a name that nothing has, since the builder's own may be the same as these.
    const Dim interim = symbol(index.name() + "'");
    loops::substitute(loop->body, {{loop->index.name(), interim}});
    loop->index = interim;
    loop->kind = Kind::Serial;
  });
  loops::edit_statements(kernel.body, [&](loops::Stmt& statement) {
    auto* loop = std::get_if<loops::For>(&statement);
    if (loop == nullptr) return;
    const std::string interim = loop->index.name();
    loop->index = symbol(interim.substr(0, interim.size() - 1));
    loops::substitute(loop->body, {{interim, loop->index}});
  });
  kernel.name = name;
  kernel.symbols = key.symbols;
  kernel.work = loops::estimate_work(kernel);
  kernel.cost = key.cost();
  return kernel;
}

Function apply_rule(const Function& function, const Target& target, const std::string& name,
                    const ScheduleRule& rule) {
  std::unordered_map<KernelKey, loops::KernelRef, KernelKey::Hash> kernels;
  int64_t made = 0;
  const auto ask = [&](const KernelKey& key) -> loops::KernelRef {
    const std::string kernel_name = fmt::format("by_rule_{}", made);
    const loops::KernelRef given = rule(
        {*key.compute.as<ops::Compute>(), target, [&] { return plain_loops(key, kernel_name); }});
    if (!given) return nullptr;
    ++made;
    verify(*given);
    loops::Kernel kernel = *given;
    kernel.work = loops::work_of(kernel);
    kernel.schedule = name;
    return std::make_shared<const loops::Kernel>(std::move(kernel));
  };
  return rewrite<ops::Compute>(
      function, [&](BlockBuilder& b, const ops::Compute& compute, const Vars& args) -> Replacement {
        if (compute.on_host || compute.values.empty()) return unchanged;
        Shape symbols;
        const KernelKey key =
            key_of(compute, sources_of(b, args), Placement::all_of(compute.shape), symbols);
        if (!kernels.contains(key)) {
          const std::string& origin = b.origin();
          kernels[key] = with_context(
              fmt::format("the rule \"{}\"{}{}", name, origin.empty() ? "" : ", for ", origin),
              [&] { return ask(key); });
        }
        if (!kernels[key]) return unchanged;
        return b.emit_all(ops::CallKernel{kernels[key], symbols}, args);
      });
}

}  // namespace

Pass schedule_rule(std::string name, ScheduleRule rule) {
  const Pass::Run run = [name, rule = std::move(rule)](const Function& function,
                                                       const PassContext& context) {
    return apply_rule(function, context.target, name, rule);
  };
  return {std::move(name), run, "Schedules computes by a rule"};
}

}  // namespace supple
