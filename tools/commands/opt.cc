#include <fmt/format.h>

#include <set>

#include "frontends/text_file.h"
#include "lowering/driver.h"
#include "lowering/list_code.h"
#include "support/host/file.h"
#include "tools/commands/compile.h"
#include "tools/reports/progress.h"

namespace supple::tools {
namespace {

void list_passes() {
  const Pipeline pipeline = Pipeline::standard();
  for (const Pass& pass : pipeline.passes())
    fmt::print("{:32} {}{}\n", pass.name, pass.summary, pass.required ? " (required)" : "");
}

/// The passes that the flags name. For code, the required ones follow, unless those have all run.
Pipeline pipeline_of(const OptCommand& command) {
  const Pipeline standard = Pipeline::standard();
  const bool makes_code = command.emit != "ir";
  std::vector<Pass> passes;
  const auto append = [&](const Pipeline& more) {
    passes.insert(passes.end(), more.passes().begin(), more.passes().end());
  };
  if (!command.until.empty()) append(standard.until(command.until));
  for (const std::string& name : command.passes)
    append(name == "standard" ? standard : Pipeline({standard[name]}));
  if (makes_code && passes.empty()) append(standard);
  const std::vector<Pass> chosen = passes;
  for (const Pass& pass : standard.passes()) {
    if (makes_code && pass.required && std::ranges::count(chosen, pass.name, &Pass::name) == 0)
      passes.push_back(pass);
  }
  return Pipeline(std::move(passes));
}

/// A flag that changes nothing would pass for one that makes no difference.
void warn_of_idle_flags(const OptCommand& command, const PassContext& context) {
  std::set<std::string> running;
  for (const Pass& pass : passes_for(context)) running.insert(pass.name);
  const CompileOptions& options = context.options;
  for (const std::string& name : command.passes) {
    if (name != "standard" && !running.contains(name) &&
        std::ranges::count(options.disabled_passes, name) == 0)
      warn(fmt::format("the pass {} does not apply to this target and these options", name));
  }
  const auto needs = [&](bool is_given, const char* flag, const char* pass) {
    if (is_given && !running.contains(pass))
      warn(fmt::format("{} does nothing without the pass {}", flag, pass));
  };
  if (running.empty() && options.on_remark)
    warn("--explain does nothing without --passes or --until");
  needs(!options.ranges.empty() && !options.verify_each, "--dim", "declare-ranges");
  needs(!options.buckets.sizes.empty(), "--buckets", "add-buckets");
  needs(options.offload && !options.offload->empty(), "--offload", "offload");
  needs(!options.quantize.empty(), "--quantize", "quantize-weights");
  needs(!options.tuning.empty(), "--tuning", "schedule");
}

std::string text_of(const Module& module, const Target& target, const std::string& form) {
  if (form == "ir") return to_text_and_weights(module).text;
  if (form == "bytecode") return list_bytecode(module, target);
  return list_kernels(module, target, form == "llvm" ? Listing::LlvmIr : Listing::Assembly);
}

}  // namespace

void execute(const OptCommand& command) {
  if (command.list_passes) return list_passes();
  const std::string& output = command.compile.output;
  if (command.emit != "ir" || !output.ends_with(".sir")) protect_model(command.compile, output);
  const Pipeline pipeline = pipeline_of(command);
  const Module model = model_of(command.compile);
  CompileOptions options = options_of(command.compile, model, stderr);
  options.pipeline = pipeline;
  const Target target = target_for(options);
  warn_of_idle_flags(command, {options, target, {}});

  const Module result = [&] {
    const Progress progress("running the passes");
    return optimize(model, options);
  }();
  if (!output.empty() && command.emit == "ir") return save_text(result, output);
  const std::string text = text_of(result, target, command.emit);
  output.empty() ? fmt::print("{}", text) : write_file(output, text);
}

}  // namespace supple::tools
