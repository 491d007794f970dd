// Tries random programs, and prints each that fails, shrunk.

#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <chrono>

#include "frontends/text_file.h"
#include "ir/text.h"
#include "tests/lowering/compiled.h"
#include "tests/random/trial.h"

namespace supple::testing {
namespace {

void report_failure(const Trial& failed, const std::string& folder) {
  const Trial trial = shrink(failed);
  const Outcome outcome = attempt(trial);
  const Function function = make_program(trial.recipe).function;
  fmt::print("seed {}, build {}, at {}: {}\n{}\n", trial.recipe.seed, outcome.build,
             trial.sizes[outcome.size.value_or(0)], outcome.failure,
             to_text(function, {.most_elements = 4}));
  if (!folder.empty()) save_text(function, fmt::format("{}/{}.sir", folder, trial.recipe.seed));
}

/// Each trial's process then inherits LLVM's and the linker's tables, instead of filling them anew.
void warm_up() {
  const Function function = parse_function("fn main(x: f32[n]) {\n y = exp(x)\n return y\n}");
  for (const std::string& target : runnable_targets()) compile(function, options_for(target));
}

int run(int argc, char** argv) {
  uint64_t first = 0;
  uint64_t count = UINT64_MAX;
  double seconds = INFINITY;
  std::string folder;
  std::vector<std::string> builds;
  CLI::App app("Compares compiled random programs with the interpreter");
  app.add_option("--first", first, "The first seed");
  app.add_option("--count", count, "Stop after so many programs");
  app.add_option("--seconds", seconds, "Stop after so long");
  app.add_option("--save", folder, "Write the programs that fail to this folder")
      ->check(CLI::ExistingDirectory);
  app.add_option("--builds", builds, "Try each program in these, instead of the usual ones")
      ->delimiter(',')
      ->check(CLI::IsMember({"cpu", "buckets", "cuda", "aarch64", "foreign"}));
  CLI11_PARSE(app, argc, argv);
  warm_up();

  const auto elapsed = [start = std::chrono::steady_clock::now()] {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  uint64_t tried = 0;
  uint64_t compared = 0;
  uint64_t failed = 0;
  std::pair<double, uint64_t> slowest;
  for (; tried < count && elapsed() < seconds; ++tried) {
    Trial trial = usual_trial(first + tried);
    if (!builds.empty()) trial.builds = builds;
    const double before = elapsed();
    const Outcome outcome = attempt(trial);
    slowest = std::max(slowest, {elapsed() - before, first + tried});
    compared += outcome.compared > 0 ? 1 : 0;
    if (outcome.failure.empty()) continue;
    ++failed;
    report_failure(trial, folder);
    std::fflush(stdout);
  }
  fmt::print("{} programs from seed {}: {} gave results at some size, {} failed\n", tried, first,
             compared, failed);
  fmt::print("{:.0f} s in all; seed {} took the longest, {:.1f} s\n", elapsed(), slowest.second,
             slowest.first);
  // Programs that only ever fail their checks would prove nothing.
  return failed == 0 && compared > tried / 2 ? 0 : 1;
}

}  // namespace
}  // namespace supple::testing

int main(int argc, char** argv) { return supple::testing::run(argc, argv); }
