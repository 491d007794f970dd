#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <charconv>
#include <csignal>
#include <cstdio>

#include "tools/commands.h"

namespace supple::tools {
namespace {

constexpr int bad_input_status = 1;
constexpr int bad_usage_status = 2;

using Strings = std::vector<std::string>;

/// Adds an option that takes one NAME=VALUE each time that it is given.
void add_assignments(CLI::App& app, const std::string& flag, const std::string& form,
                     const std::string& help,
                     const std::function<bool(const std::string&, const std::string&)>& assign) {
  auto assign_all = [=](const Strings& arguments) {
    for (const std::string& argument : arguments) {
      // Names come from models, and may contain '='.
      size_t split = argument.rfind('=');
      if (split == std::string::npos ||
          !assign(argument.substr(0, split), argument.substr(split + 1))) {
        throw CLI::ValidationError(
            fmt::format("{} takes {}, once for each name, but got \"{}\"", flag, form, argument));
      }
    }
  };
  app.add_option_function<Strings>(flag, assign_all, help)
      ->type_name(form)
      ->allow_extra_args(false);
}

Strings split_at_commas(const std::string& list) {
  Strings items;
  for (char c : list) {
    if (items.empty()) items.emplace_back();
    if (c == ',') {
      items.emplace_back();
    } else {
      items.back() += c;
    }
  }
  return items;
}

/// Adds a subcommand that executes `command` once the whole command line has been parsed.
template <class Command>
CLI::App& add_command(CLI::App& app, const std::string& name, const std::string& help,
                      const Command& command) {
  return *app.add_subcommand(name, help)->callback([&command] { execute(command); });
}

void add_compile(CLI::App& parent, CompileCommand& command) {
  CLI::App& app =
      add_command(parent, "compile", "Compile a model once, for all its input shapes", command);
  app.add_option("MODEL", command.model, "An ONNX file, or text IR (.sir)")->required();
  app.add_option("-o,--output", command.output, "The executable to write")
      ->type_name("OUT.supple")
      ->required();
  app.add_option("--target", "What to compile for")->check(CLI::IsMember({"cpu"}));
  app.add_option("--cpu", command.cpu,
                 "LLVM's name for the processor, such as x86-64-v3; by default this one")
      ->type_name("NAME");
  add_assignments(
      app, "--shape", "INPUT=DIM,DIM,...", "Replace an input's shape, as in image=batch,3,h,w",
      [&](const std::string& name, const std::string& value) {
        Strings dims = split_at_commas(value);
        return std::ranges::count(dims, "") == 0 && command.shapes.emplace(name, dims).second;
      });
  app.add_flag("--time-passes", command.time_passes, "Print the time that each pass takes");
  app.add_flag("--dump-passes", command.dump_passes, "Print the IR after each pass");
}

void add_call_options(CLI::App& app, CallOptions& options) {
  app.add_option("FILE", options.executable, "A compiled model")->required();
  add_assignments(app, "--input", "NAME=X.npy", "An input",
                  [&](const std::string& name, const std::string& path) {
                    // The path may contain '=' too, so the model's names decide where to split.
                    options.input_files.push_back(name + "=" + path);
                    return !path.empty();
                  });
  app.add_option("--inputs", options.input_archive, "Inputs, under their names in the model")
      ->type_name("IN.npz");
  app.add_option("--threads", options.threads,
                 "How many threads compute; by default all usable CPUs")
      ->check(CLI::Range(0, 1024));
  app.add_flag("--profile", options.profile, "Print the time spent in each kernel");
}

void add_run(CLI::App& parent, RunCommand& command) {
  CLI::App& app = add_command(parent, "run", "Run a compiled model on NumPy files", command);
  add_call_options(app, command.call);
  app.add_option("-o,--output", command.output, "Gets the outputs, under their names in the model")
      ->type_name("OUT.npz")
      ->required();
}

void add_bench(CLI::App& parent, BenchCommand& command) {
  CLI::App& app = add_command(
      parent, "bench", "Time a compiled model; inputs that aren't given are random", command);
  add_call_options(app, command.call);
  add_assignments(app, "--size", "SYMBOL=SIZE",
                  "A symbol's size in the random inputs; by default 1",
                  [&](const std::string& name, const std::string& value) {
                    int64_t size = -1;
                    const char* end = value.data() + value.size();
                    return std::from_chars(value.data(), end, size).ptr == end && size >= 0 &&
                           command.sizes.emplace(name, size).second;
                  });
}

void add_inspect(CLI::App& parent, InspectCommand& command) {
  CLI::App& app = add_command(parent, "inspect", "Describe a compiled model", command);
  app.add_option("FILE", command.executable, "A compiled model")->required();
  app.add_flag("--json", command.json, "Print JSON");
}

int parse_and_execute(int argc, char** argv) {
  CompileCommand compile;
  RunCommand run;
  InspectCommand inspect;
  BenchCommand bench;
  const OperatorsCommand operators;
  CLI::App app("Compiles a neural network once, and runs it at every input shape.", "supple");
  app.set_version_flag("--version", "supple " SUPPLE_VERSION);
  // With a minimum of 1, a misspelt subcommand would be reported as a missing one.
  app.require_subcommand(0, 1);
  add_compile(app, compile);
  add_run(app, run);
  add_inspect(app, inspect);
  add_bench(app, bench);
  add_command(app, "operators", "List the ONNX operators and their limits, in Markdown", operators);
  try {
    app.parse(argc, argv);
    if (app.get_subcommands().empty())
      throw CLI::RequiredError("One of compile, run, inspect, bench and operators");
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    std::string subcommand =
        app.get_subcommands().empty() ? "" : app.get_subcommands()[0]->get_name() + " ";
    fmt::print(stderr, "error: {}\nnote: see `supple {}--help`\n", error.what(), subcommand);
    return bad_usage_status;
  }
  if (std::fflush(stdout) != 0) throw std::runtime_error("cannot write to the standard output");
  return 0;
}

}  // namespace
}  // namespace supple::tools

int main(int argc, char** argv) {
  // A limit on file sizes then gives an error, instead of killing the process during a write.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    return supple::tools::parse_and_execute(argc, argv);
  } catch (const std::bad_alloc&) {
    std::fputs("error: out of memory\n", stderr);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
  }
  return supple::tools::bad_input_status;
}
