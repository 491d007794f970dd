#include <fmt/format.h>

#include "ir/text.h"
#include "lowering/compile.h"
#include "tools/commands.h"
#include "tools/model_file.h"

namespace supple::tools {

void execute(const CompileCommand& command) {
  auto warn = [](const std::string& message) { fmt::print(stderr, "warning: {}\n", message); };
  Function function = read_model(command.model, {.shapes = command.shapes, .warn = warn});

  CompileOptions options;
  options.cpu = command.cpu;
  options.target = command.target;
  if (!command.arch.empty()) options.arch = command.arch;
  options.ranges = command.ranges;
  options.buckets = command.buckets;
  if (!command.shape_log.empty()) {
    choose_buckets_from(command.shape_log, command.bucket_count, function, options.ranges,
                        options.buckets);
    for (const auto& [name, sizes] : options.buckets.sizes) {
      fmt::print("chose --buckets {}={}\n", name, fmt::join(sizes, ","));
    }
  }
  options.prove = command.prove;
  options.on_proof = [](const ProofReport& report) { fmt::print("{}\n", report); };
  options.disabled_passes = command.disabled_passes;
  options.after_pass = [&](const std::string& pass, const Function& result, double seconds) {
    if (command.dump_passes) {
      fmt::print("// after {}\n{}\n", pass, to_text(result, {.most_elements = 16}));
    }
    if (command.time_passes) fmt::print("{:10.2f} ms  {}\n", seconds * 1e3, pass);
    std::fflush(stdout);
  };
  compile(function, options).save(command.output);
}

}  // namespace supple::tools
