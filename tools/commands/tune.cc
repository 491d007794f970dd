#include <fmt/core.h>

#include <atomic>
#include <csignal>
#include <set>

#include "lowering/tuning/tuner.h"
#include "tools/commands/compile.h"
#include "tools/commands/inputs.h"
#include "vm/machine/inputs.h"

namespace supple::tools {
namespace {

std::atomic<bool> is_interrupted = false;

/// The first such signal asks the search to stop. A second ends the process.
void catch_interruptions() {
  struct sigaction action{};
  action.sa_handler = [](int) { is_interrupted = true; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
}

tuning::Samples samples_of(const TuneCommand& command, const Function& model,
                           const CompileOptions& options) {
  if (command.shapes_from.empty()) return tuning::sample_ranges(options.ranges, options.buckets);
  const std::vector<SymbolValues> calls = read_calls(command.shapes_from, model, options.ranges);
  if (calls.empty()) fail("{}: the log has no calls", command.shapes_from);
  return tuning::sample_calls(calls);
}

/// Makes up what the user has not given. An input that is given fixes its symbols.
class InputMaker {
 public:
  explicit InputMaker(const CallOptions& options) : options_(options) {}

  std::vector<Tensor> operator()(const vm::Program& program, SymbolValues sizes) {
    if (!given_) given_ = read_inputs(program.inputs, options_);
    std::set<std::string> fixed;
    for (const vm::Port& port : program.inputs) {
      if (!given_->contains(port.name)) continue;
      for (const vm::Axis& axis : port.axes) fixed.insert(axis.text);
    }
    std::erase_if(sizes, [&](const auto& size) { return fixed.contains(size.first); });

    std::map<std::string, Tensor> named = *given_;
    add_random_inputs(program, sizes, named);
    for (const auto& [name, input, axis] : vm::input_symbols(program.inputs)) {
      if (sizes.contains(name) || fixed.contains(name) || !warned_.insert(name).second) continue;
      warn(fmt::format("{0} is measured only at {1}; give --dim {0}=LOW..HIGH", name,
                       named.at(program.inputs[input].name).shape()[axis]));
    }
    return vm::order_inputs(program.inputs, named);
  }

 private:
  const CallOptions& options_;
  std::optional<std::map<std::string, Tensor>> given_;
  std::set<std::string> warned_;
};

}  // namespace

void execute(const TuneCommand& command) {
  const Function model = model_of(command.compile);
  const CompileOptions options = options_of(command.compile, model);
  const tuning::Samples samples = samples_of(command, model, options);
  catch_interruptions();
  tuning::tune(model, {.compile = options,
                       .samples = samples,
                       .make_inputs = InputMaker(command.call),
                       .file = command.compile.output,
                       .seconds = command.seconds,
                       .threads = command.call.threads,
                       .is_interrupted = [] { return is_interrupted.load(); },
                       .report =
                           [](const std::string& line) {
                             fmt::print("{}\n", line);
                             std::fflush(stdout);
                           },
                       .warn = warn});
}

}  // namespace supple::tools
