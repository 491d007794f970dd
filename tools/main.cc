#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <set>
#include <span>

#include "lowering/backends/registry.h"
#include "lowering/plugin.h"
#include "tools/commands/commands.h"
#include "tools/commands/flag_values.h"
#include "vm/version.h"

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

void add_offload(CLI::App& app, CompileCommand& command) {
  const auto choices = [] {
    return fmt::format("none, or some of {}", fmt::join(backend_names(), ","));
  };
  auto choose = [&command, choices](const std::string& list) {
    const Strings known = backend_names();
    command.offload = split_at_commas(list);
    auto is_known = [&](const std::string& name) { return std::ranges::count(known, name) > 0; };
    if (list == "none") {
      command.offload->clear();
    } else if (list.empty() || !std::ranges::all_of(*command.offload, is_known)) {
      throw CLI::ValidationError(
          fmt::format("--offload takes {}, but got \"{}\"", choices(), list));
    }
  };
  app.add_option_function<std::string>("--offload", choose,
                                       "Libraries to use in place of generated kernels: " +
                                           choices() + "; by default none on the CPU")
      ->type_name("NAME,NAME,...");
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
  add_offload(app, command);
  app.add_flag("--tf32", command.tf32,
               "Round the factors of large f32 products to TF32, for tensor cores")
      ->check([target](const std::string&) {
        return target->as<std::string>() == "cuda" ? "" : "it needs --target cuda";
      });
}

CLI::Option* add_model(CLI::App& app, CompileCommand& command) {
  return app
      .add_option("MODEL", command.models,
                  "An ONNX file or text IR (.sir), or FUNCTION=FILE for each of several")
      ->required();
}

void add_function(CLI::App& app, CompileCommand& command) {
  app.add_option("--function", command.function, "Which of several functions to use")
      ->type_name("NAME");
}

/// Options are handled in the order in which they were added, so this goes before those that may
/// name something of a plugin's.
void add_plugins(CLI::App& app) {
  auto load = [](const Strings& paths) { std::ranges::for_each(paths, load_plugin); };
  app.add_option_function<Strings>("--plugin", load, "Load passes and operators; may be repeated")
      ->type_name("FILE.so")
      ->check(unless_empty)
      ->allow_extra_args(false);
}

/// All that decides which kernels a model has. Without `dim_help`, --dim is left to the caller.
void add_model_options(CLI::App& app, CompileCommand& command, const std::string& dim_help) {
  add_plugins(app);
  add_target_options(app, command);
  app.add_option("--quantize", command.quantize,
                 "Round the weights of large products to this type, which changes the results")
      ->check(CLI::IsMember({"int8", "int4"}));
  add_assignments(
      app, "--shape", "INPUT=DIM,DIM,...", "Replace an input's shape, as in image=batch,3,h,w",
      [&](const std::string& name, const std::string& value) {
        Strings dims = split_at_commas(value);
        return std::ranges::count(dims, "") == 0 && command.shapes.emplace(name, dims).second;
      });
  app.add_flag("--trust-shape", command.trust_shapes,
               "Change a fixed size even where a constant seems to hold the old one")
      ->needs("--shape");
  add_map(app, "--state", "INPUT=OUTPUT",
          "Keep an input as state that an output feeds, as in 'past.*=present.*'",
          command.signature.state, [](const std::string& output) { return std::optional(output); });
  app.add_option("--output", command.signature.outputs,
                 "Compute only this output, or a part such as 'logits[:, -1]'; may be repeated")
      ->type_name("NAME")
      ->allow_extra_args(false);
  app.add_flag("--zero-masked", command.signature.zero_masked,
               "Give zeros at the positions that the model's mask hides, and skip their work");
  if (!dim_help.empty()) add_ranges(app, dim_help, command.ranges);
  add_buckets_options(app, command);
  add_map(app, "--size-hint", "SYMBOL=SIZE,...",
          "A symbol's usual sizes, for the cost models; others still run", command.size_hints,
          parse_sizes);
  app.add_option("--size-hints-from", command.hint_log, "Take the usual sizes from a --shape-log")
      ->type_name("FILE")
      ->check(unless_empty);
  app.add_option("--disable-pass", command.disabled_passes,
                 "Skip a pass; see `supple opt --list-passes`")
      ->type_name("NAME")
      ->delimiter(',')
      ->allow_extra_args(false);
  app.add_flag("--verify-each", command.verify_each,
               "Verify and interpret after each pass, and name one that breaks the program");
}

void add_tuning(CLI::App& app, CompileCommand& command) {
  app.add_option("--tuning", command.tuning,
                 "Use records that `supple tune` wrote; may be repeated")
      ->type_name("FILE")
      ->check(unless_empty)
      ->allow_extra_args(false);
}

void add_pass_reports(CLI::App& app, CompileCommand& command) {
  app.add_flag("--explain", command.explain, "Print which nodes each pass left alone, and why");
  app.add_flag("--time-passes", command.time_passes, "Print the time that each pass takes");
  app.add_flag("--dump-passes", command.dump_passes, "Print the IR after each pass");
}

void add_compile(CLI::App& parent, CompileCommand& command) {
  CLI::App& app =
      add_command(parent, "compile", "Compile a model once, for all its input shapes", command);
  app.footer(
      "Examples:\n"
      "  supple compile model.onnx -o model.supple\n"
      "  supple compile model.onnx -o model.supple --shape image=batch,3,h,w --cpu x86-64-v3\n"
      "  supple compile encode=a.onnx decode=b.onnx -o model.supple --state 'past.*=present.*'");
  add_model(app, command);
  app.add_option("-o", command.output, "The executable to write")
      ->type_name("OUT.supple")
      ->required();
  add_model_options(app, command, "Refuse other sizes of a symbol");
  app.add_flag("--prove", command.prove, "Prove memory safety for all sizes, and print a report");
  add_tuning(app, command);
  add_pass_reports(app, command);
}

void add_opt(CLI::App& parent, OptCommand& command) {
  CLI::App& app = add_command(parent, "opt", "Run chosen passes, and print the result", command);
  app.footer(
      "Examples:\n"
      "  supple opt model.onnx -o model.sir\n"
      "  supple opt model.sir --passes simplify-graph,expand-definitions,fuse\n"
      "  supple opt model.onnx --until schedule --verify-each\n"
      "  supple opt model.onnx --emit asm --cpu x86-64-v3");
  const CLI::Option* model = add_model(app, command.compile)->required(false);
  app.add_option("-o", command.compile.output,
                 "Write the result here, and large weights to a file beside it")
      ->type_name("OUT.sir")
      ->check(unless_empty);
  app.add_option("--passes", command.passes, "What to run, in order; `standard` is all of them")
      ->type_name("NAME,NAME,...")
      ->delimiter(',')
      ->allow_extra_args(false);
  app.add_option("--until", command.until, "First run the standard passes, up to and with this one")
      ->type_name("NAME");
  app.add_option("--emit", command.emit, "What to print; for code, the required passes run too")
      ->capture_default_str()
      ->check(CLI::IsMember({"ir", "llvm", "asm", "bytecode"}));
  app.add_flag("--list-passes", command.list_passes, "Print the standard passes, in their order");
  add_pass_reports(app, command.compile);
  add_model_options(app, command.compile, "Refuse other sizes of a symbol");
  add_tuning(app, command.compile);
  app.parse_complete_callback([model, &command] {
    if (model->empty() && !command.list_passes) throw CLI::RequiredError("MODEL");
  });
}

void add_inputs_and_threads(CLI::App& app, CallOptions& options) {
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
}

void add_device(CLI::App& app, CallOptions& options) {
  app.add_option("--device", options.device, "Which CUDA device runs a model for one; by default 0")
      ->check(CLI::NonNegativeNumber);
}

void add_sizes_and_device(CLI::App& app, CallOptions& options, const std::string& size_help) {
  add_map(app, "--size", "SYMBOL=SIZE", size_help, options.sizes, parse_size);
  add_device(app, options);
}

/// The file is an executable, or a model that is compiled first.
void add_file(CLI::App& app, CompileCommand& command, const std::string& dim_help) {
  const CLI::Option* file =
      app.add_option("FILE", command.models, "A compiled model, or one to compile (.onnx, .sir)")
          ->required()
          ->expected(1)
          ->allow_extra_args(false);
  add_function(app, command);
  const size_t before = app.get_options().size();
  add_model_options(app, command, dim_help);
  add_tuning(app, command);
  const std::vector<CLI::Option*> options = app.get_options();
  for (CLI::Option* option : std::span(options).subspan(before)) {
    // A plugin may also bring a library that a compiled model calls.
    if (option->check_name("--plugin")) continue;
    option->group("For a model that is not compiled yet")->check([file](const std::string&) {
      return file->empty() || is_model_name(file->results()[0])
                 ? ""
                 : "it applies only to an .onnx or .sir file";
    });
  }
}

void add_call_options(CLI::App& app, CallOptions& options) {
  add_inputs_and_threads(app, options);
  add_sizes_and_device(app, options, "A symbol's size in the random inputs; by default 1");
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
  app.add_option("--timeout", options.timeout, "Stop a call that takes longer")
      ->type_name("SECONDS")
      ->check([](const std::string& text) {
        return std::strtod(text.c_str(), nullptr) > 0 ? ""
                                                      : "expected seconds above 0, not " + text;
      });
  app.add_option("--shape-log", options.shape_log, "Append each call's sizes to this file")
      ->type_name("FILE")
      ->check(unless_empty);
  app.add_flag("--profile", options.profile, "Print each kernel's time, GFLOP/s and GB/s");
  app.add_option("--trace", options.trace, "Write the kernels of one call as a Chrome trace")
      ->type_name("OUT.json")
      ->check(unless_empty);
  app.add_flag("--mmap", options.model.mmap,
               "Map a compiled model's weights instead of reading them, to share them");
  add_file(app, options.model, "Refuse other sizes of a symbol");
}

void add_run(CLI::App& parent, RunCommand& command) {
  CLI::App& app = add_command(parent, "run", "Run a model on NumPy files", command);
  app.footer(
      "Examples:\n"
      "  supple run model.supple --input ids=ids.npy -o out.npz\n"
      "  supple run model.onnx --size batch=4 --size seq=17 -o out.npz");
  app.add_option("-o", command.output, "Gets the outputs, under their names in the model")
      ->type_name("OUT.npz")
      ->required();
  app.add_flag("--random", command.random, "Make up the inputs that aren't given, as --size does");
  add_call_options(app, command.call);
}

void add_bench(CLI::App& parent, BenchCommand& command) {
  CLI::App& app =
      add_command(parent, "bench", "Time a model; inputs that aren't given are random", command);
  app.footer("Example:\n  supple bench model.onnx --size batch=8 --size seq=128 --profile");
  add_call_options(app, command.call);
}

void add_verify(CLI::App& parent, VerifyCommand& command) {
  CLI::App& app =
      add_command(parent, "verify",
                  "Compare the compiled model with the interpreter, at random shapes", command);
  app.footer("Example:\n  supple verify model.onnx --dim seq=1..100 --size batch=2");
  add_model(app, command.call.model);
  add_function(app, command.call.model);
  app.add_option("--trials", command.trials, "How many sets of inputs to try")
      ->capture_default_str()
      ->check(CLI::Range(1, 1000000));
  app.add_option("--seed", command.seed, "Chooses the sizes and the inputs")->capture_default_str();
  app.add_option("--tolerance", command.tolerance,
                 "The error allowed, as a share of a tensor's largest value")
      ->capture_default_str()
      ->check([](const std::string& text) {
        return parse_real(text).value_or(-1) >= 0 ? "" : "it takes a number that is not negative";
      });
  add_inputs_and_threads(app, command.call);
  add_sizes_and_device(app, command.call, "Keep a symbol at this size");
  add_model_options(app, command.call.model, "Draw a symbol's sizes from this range");
  add_tuning(app, command.call.model);
}

void add_tune(CLI::App& parent, TuneCommand& command) {
  CLI::App& app = add_command(
      parent, "tune", "Measure the choices of a model's schedules, for compile --tuning", command);
  app.footer("Example:\n  supple tune model.onnx --dim batch=1..64 --time 60 -o model.tuning");
  add_model(app, command.compile);
  add_function(app, command.compile);
  app.add_option("-o", command.compile.output, "The records to write, or to go on from")
      ->type_name("FILE")
      ->check(unless_empty)
      ->required();
  app.add_option("--time", command.seconds, "About how long to take")
      ->type_name("SECONDS")
      ->capture_default_str()
      ->check([](const std::string& text) {
        const double seconds = parse_real(text).value_or(0);
        return seconds > 0 && std::isfinite(seconds) ? "" : "it takes a number of seconds above 0";
      });
  app.add_option("--shapes-from", command.shapes_from, "Measure at the sizes in a --shape-log")
      ->type_name("FILE")
      ->check(unless_empty);
  add_model_options(app, command.compile, "Measure over these sizes of a symbol");
  add_inputs_and_threads(app, command.call);
  add_device(app, command.call);
}

void add_inspect(CLI::App& parent, InspectCommand& command) {
  CLI::App& app = add_command(parent, "inspect", "Describe a compiled model", command);
  app.footer(
      "Examples:\n"
      "  supple inspect model.supple --size batch=8\n"
      "  supple inspect model.onnx --html -o model.html --profile --size batch=8");
  add_file(app, command.model, "");
  add_map(app, "--size", "SYMBOL=SIZE", "Evaluate the formulas, or profile, at this size",
          command.ranges, [](const std::string& text) {
            return parse_size(text) ? parse_range(text) : std::nullopt;
          });
  add_ranges(app, "Print the arena's most bytes over a range", command.ranges);
  CLI::Option* json = app.add_flag("--json", command.json, "Print JSON");
  CLI::Option* html = app.add_flag("--html", command.html,
                                   "Make a page of the graph, the remarks and the memory plan")
                          ->excludes(json);
  app.add_option("-o,PAGE", command.model.output, "Where to write that page")
      ->needs(html)
      ->check([](const std::string& path) {
        const bool is_model = is_model_name(path) || path.ends_with(".supple");
        return is_model ? "the page would take the place of a model" : unless_empty(path);
      });
  CLI::Option* profile = app.add_flag("--profile", command.call.profile,
                                      "Time the kernels, and colour them on the page")
                             ->needs(html);
  app.add_option("--profile-from", command.profile_from,
                 "Colour them by a --trace of `run` or `bench`")
      ->type_name("TRACE.json")
      ->check(unless_empty)
      ->needs(html)
      ->excludes(profile);
  const size_t before = app.get_options().size();
  add_inputs_and_threads(app, command.call);
  add_device(app, command.call);
  const std::vector<CLI::Option*> options = app.get_options();
  for (CLI::Option* option : std::span(options).subspan(before)) option->needs(profile);
}

int parse_and_execute(int argc, char** argv) {
  CompileCommand compile;
  OptCommand opt;
  RunCommand run;
  InspectCommand inspect;
  BenchCommand bench;
  VerifyCommand verify;
  TuneCommand tune;
  const OperatorsCommand operators;
  CLI::App app("Compiles a neural network once, and runs it at every input shape.", "supple");
  app.set_version_flag("--version", std::string("supple ") + version());
  app.footer(
      "To start:\n"
      "  supple bench model.onnx --size batch=8\n"
      "  supple compile model.onnx -o model.supple\n"
      "  supple run model.supple --input x=x.npy -o out.npz\n"
      "Each subcommand has its own --help.");
  // With a minimum of 1, a misspelt subcommand would be reported as a missing one.
  app.require_subcommand(0, 1);
  add_compile(app, compile);
  add_run(app, run);
  add_inspect(app, inspect);
  add_bench(app, bench);
  add_verify(app, verify);
  add_tune(app, tune);
  add_opt(app, opt);
  add_plugins(*add_command(app, "operators",
                           "List the ONNX operators and their limits, in Markdown", operators)
                   .footer(""));
  try {
    app.parse(argc, argv);
    if (app.get_subcommands().empty())
      throw CLI::RequiredError(
          "One of compile, run, inspect, bench, verify, tune, opt and operators");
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
  // By default oneDNN's threads spin for milliseconds, which is ruinous on cores that are shared.
  if (std::getenv("OMP_WAIT_POLICY") == nullptr) setenv("GOMP_SPINCOUNT", "1000", /*replace=*/0);
  try {
    return supple::tools::parse_and_execute(argc, argv);
  } catch (const std::bad_alloc&) {
    std::fputs("error: out of memory\n", stderr);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
  }
  return supple::tools::bad_input_status;
}
