// Compiles one model with many sets of knob settings, running the passes before scheduling only
// once.

#include "lowering/tuning/builder.h"

#include <deque>

#include "ir/ops/memory.h"
#include "ir/text.h"
#include "lowering/passes.h"
#include "lowering/tuning/variants.h"
#include "vm/format/program.h"

namespace supple::tuning {

Sizes Site::sizes_at(const SymbolValues& inputs) const {
  Sizes sizes;
  // The tuner's made-up inputs have no padding to skip.
  for (const Dim& size : map_dims(symbols, with_wholes)) {
    const bool is_known = std::ranges::all_of(
        size.symbols(), [&](const std::string& name) { return inputs.contains(name); });
    sizes.push_back(is_known ? size.evaluate(inputs) : -1);
  }
  return sizes;
}

Builder::Builder(const Function& model, CompileOptions options)
    : options_(std::move(options)),
      target_(target_for(options_)),
      hints_(hints_for(model, options_)),
      unscheduled_(model) {
  check_tunable(target_);
  const PassContext context{options_, target_, {}, hints_};
  const std::vector<Pass> passes = passes_for(context);
  const auto scheduling = std::ranges::find(passes, "schedule", &Pass::name);
  if (scheduling == passes.end()) fail("the pipeline has no pass \"schedule\" to tune");
  unscheduled_ = run_passes(model, {passes.begin(), scheduling}, context);
  later_passes_.assign(scheduling + 1, passes.end());
}

Build Builder::build(const Rules& rules) {
  Function function = schedule_kernels(
      unscheduled_, target_, hints_, [&](const KernelKey& key, const std::string& name) {
        if (!kernels_.contains(name)) {
          const Structure structure = structure_of(key, target_);
          kernels_.emplace(name, Known{key, structure, schedule_rule(key, structure, {}, target_)});
        }
        const Known& known = kernels_.at(name);
        const auto rule = rules.find(known.structure.key);
        return rule == rules.end() ? known.usual
                                   : schedule_rule(key, known.structure, rule->second, target_);
      });
  for (const Pass& pass : later_passes_)
    function = pass.run(function, {options_, target_, {}, hints_});
  vm::Program program = emit_program(function, target_, options_);
  std::vector<std::optional<Site>> sites = find_sites(function, program);
  return {Executable(std::move(program)), std::move(sites)};
}

Search::Scheduled Builder::schedule(const RecordKey& key, const Settings& settings) const {
  const auto known = std::ranges::find(
      kernels_, key, [](const auto& entry) { return entry.second.structure.key; });
  Choices choices(settings);
  const loops::Kernel kernel = schedule_variant(known->second.key, target_, choices);
  return {digest(supple::to_text(kernel)), choices.knobs()};
}

std::vector<std::optional<Site>> Builder::find_sites(const Function& lowered,
                                                     const vm::Program& program) const {
  // The program lists each kernel's launches in the order of the function.
  std::map<std::string, std::deque<Site>> launches;
  for_each_binding(*lowered.body, [&](const Binding& binding) {
    const auto* launch = binding.op.as<ops::Launch>();
    if (launch == nullptr || !kernels_.contains(launch->kernel->name)) return;
    const Structure& structure = kernels_.at(launch->kernel->name).structure;
    Site& site = launches[launch->kernel->name].emplace_back(Site{structure.key});
    for (const size_t position : structure.symbols)
      site.symbols.push_back(launch->symbols.at(position));
  });
  std::vector<std::optional<Site>> sites(program.kernels.size());
  for (size_t i = 0; i < sites.size(); ++i) {
    std::deque<Site>& left = launches[program.kernels[i].symbol];
    if (left.empty()) continue;
    sites[i] = std::move(left.front());
    left.pop_front();
  }
  return sites;
}

}  // namespace supple::tuning
