#include "ir/text.h"
#include "lowering/compile.h"
#include "tools/commands.h"
#include "tools/model_file.h"

namespace supple::tools {

void execute(const CompileCommand& command) {
  auto warn = [](const std::string& message) { fmt::print(stderr, "warning: {}\n", message); };
  Function function = read_model(command.model, {.shapes = command.shapes, .warn = warn});

  auto report = [&](const std::string& pass, const Function& result, double seconds) {
    if (command.dump_passes) {
      fmt::print("// after {}\n{}\n", pass, to_text(result, {.most_elements = 16}));
    }
    if (command.time_passes) fmt::print("{:10.2f} ms  {}\n", seconds * 1e3, pass);
    std::fflush(stdout);
  };
  compile(function, {.cpu = command.cpu, .after_pass = report}).save(command.output);
}

}  // namespace supple::tools
