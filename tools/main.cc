#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdio>
#include <set>

#include "tools/commands.h"
#include "tools/flag_values.h"

namespace supple::tools {
namespace {

constexpr int bad_input_status = 1;
constexpr int bad_usage_status = 2;

using Strings = std::vector<std::string>;

/// Adds an option that takes one NAME=VALUE each time that it is given.
CLI::Option* add_assignments(
    CLI::App& app, const std::string& flag, const std::string& form, const std::string& help,
    const std::function<bool(const std::string&, const std::string&)>& assign) {
  auto assign_all = [=](const Strings& arguments) {
    std::set<std::string> names;
    for (const std::string& argument : arguments) {
      // Names come from models, and may contain '='.
      size_t split = argument.rfind('=');
      const std::string name = argument.substr(0, split);
      const bool is_repeated = !names.insert(name).second;
      if (split != std::string::npos && assign(name, argument.substr(split + 1))) continue;
      throw CLI::ValidationError(
          is_repeated ? fmt::format("{} is given twice for \"{}\"", flag, name)
                      : fmt::format("{} takes {}, but got \"{}\"", flag, form, argument));
    }
  };
  return app.add_option_function<Strings>(flag, assign_all, help)
      ->type_name(form)
      ->allow_extra_args(false);
}

/// The same, for values that `parse` reads and that go into the map `values`.
template <class Map, class Parser>
CLI::Option* add_map(CLI::App& app, const std::string& flag, const std::string& form,
                     const std::string& help, Map& values, Parser parse) {
  return add_assignments(app, flag, form, help,
                         [&values, parse](const std::string& name, const std::string& text) {
                           const auto value = parse(text);
                           return value && values.emplace(name, *value).second;
                         });
}

void add_ranges(CLI::App& app, const std::string& help, Ranges& ranges) {
  add_map(app, "--dim", "SYMBOL=LOW..HIGH", help + ", as in batch=1..64, 1.., ..64 or 8", ranges,
          parse_range);
}

std::string unless_empty(const std::string& path) {
  return path.empty() ? "the path is empty" : "";
}

/// Adds a subcommand that executes `command` once the whole command line has been parsed.
template <class Command>
CLI::App& add_command(CLI::App& app, const std::string& name, const std::string& help,
                      const Command& command) {
  return *app.add_subcommand(name, help)->callback([&command] { execute(command); });
}

void add_buckets_options(CLI::App& app, CompileCommand& command) {
  Buckets& buckets = command.buckets;
  CLI::Option* given = add_map(app, "--buckets", "SYMBOL=SIZE,SIZE,...",
                               "Add a variant for each of these sizes", buckets.sizes, parse_sizes);
  CLI::Option* chosen =
      app.add_option("--buckets-from", command.shape_log, "Choose the buckets from a --shape-log")
          ->type_name("FILE")
          ->check(unless_empty)
          ->excludes(given);
  app.add_option("--bucket-count", command.bucket_count, "How many to choose for each symbol")
      ->capture_default_str()
      ->check(CLI::Range(int64_t{1}, most_variants))
      ->needs(chosen);
  CLI::Option* pad =
      app.add_flag("--pad", buckets.pad, "Pad inputs to the next bucket, and trim the outputs");
  add_map(app, "--pad-value", "INPUT=NUMBER", "What pads an input; by default 0",
          buckets.pad_values, parse_real)
      ->needs(pad);
  app.add_flag("--trust-padding", buckets.trust_padding,
               "Pad even if that may change the results, as for a model that masks it")
      ->needs(pad);
  pad->check([given, chosen](const std::string&) {
    return given->empty() && chosen->empty() ? "it needs --buckets or --buckets-from" : "";
  });
}

void add_target_options(CLI::App& app, CompileCommand& command) {
  const CLI::Option* target = app.add_option("--target", command.target, "What to compile for")
                                  ->capture_default_str()
                                  ->check(CLI::IsMember({"cpu", "cuda"}));
  app.add_option("--cpu", command.cpu,
                 "LLVM's name for the processor, such as x86-64-v3; by default this one")
      ->type_name("NAME");
  app.add_option("--arch", command.arch, "The oldest GPU to run on; by default sm_80")
      ->type_name("sm_NN")
      ->check([target](const std::string& name) -> std::string {
        if (target->as<std::string>() != "cuda") return "it needs --target cuda";
        return name.empty() ? "the name is empty" : "";
      });
  app.add_option("--offload", "Which libraries compute in place of generated kernels")
      ->default_str("none")
      ->check(CLI::IsMember({"none"}));
}

void add_compile(CLI::App& parent, CompileCommand& command) {
  CLI::App& app =
      add_command(parent, "compile", "Compile a model once, for all its input shapes", command);
  app.add_option("MODEL", command.model, "An ONNX file, or text IR (.sir)")->required();
  app.add_option("-o,--output", command.output, "The executable to write")
      ->type_name("OUT.supple")
      ->required();
  add_target_options(app, command);
  add_assignments(
      app, "--shape", "INPUT=DIM,DIM,...", "Replace an input's shape, as in image=batch,3,h,w",
      [&](const std::string& name, const std::string& value) {
        Strings dims = split_at_commas(value);
        return std::ranges::count(dims, "") == 0 && command.shapes.emplace(name, dims).second;
      });
  add_ranges(app, "Refuse other sizes of a symbol", command.ranges);
  add_buckets_options(app, command);
  app.add_flag("--prove", command.prove, "Prove memory safety for all sizes, and print a report");
  app.add_option("--disable-pass", command.disabled_passes, "Skip a pass; see --time-passes")
      ->type_name("NAME")
      ->allow_extra_args(false);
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
  app.add_option("--device", options.device, "Which CUDA device runs a model for one; by default 0")
      ->check(CLI::NonNegativeNumber);
  auto set_limit = [&options](const std::string& text) {
    const std::optional<int64_t> bytes = parse_bytes(text);
    if (bytes.value_or(0) == 0) {
      throw CLI::ValidationError(fmt::format(
          "--memory-limit takes bytes above 0, such as 4096 or 512M, but got \"{}\"", text));
    }
    options.memory_limit = *bytes;
  };
  app.add_option_function<std::string>("--memory-limit", set_limit,
                                       "Refuse a call that needs more; K, M or G may follow")
      ->type_name("BYTES");
  app.add_option("--shape-log", options.shape_log, "Append each call's sizes to this file")
      ->type_name("FILE")
      ->check(unless_empty);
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
  add_map(app, "--size", "SYMBOL=SIZE", "A symbol's size in the random inputs; by default 1",
          command.sizes, parse_size);
}

void add_inspect(CLI::App& parent, InspectCommand& command) {
  CLI::App& app = add_command(parent, "inspect", "Describe a compiled model", command);
  app.add_option("FILE", command.executable, "A compiled model")->required();
  add_map(
      app, "--size", "SYMBOL=SIZE", "Print the arena's bytes at this size", command.ranges,
      [](const std::string& text) { return parse_size(text) ? parse_range(text) : std::nullopt; });
  add_ranges(app, "Print the arena's most bytes over a range", command.ranges);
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
