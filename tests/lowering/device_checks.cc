#include "tests/lowering/device_checks.h"

#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <regex>

#include "vm/format/program.h"

#ifdef SUPPLE_GPU_SIM
#include "tests/gpu_sim/simulator.h"
#endif

namespace supple::testing {

#ifdef SUPPLE_GPU_SIM

namespace {

namespace fs = std::filesystem;

/// Gives whether it succeeded, and what it printed.
std::pair<bool, std::string> run_shell(const std::string& command) {
  FILE* pipe = popen((command + " 2>&1").c_str(), "r");  // NOLINT(cert-env33-c): our own command
  if (pipe == nullptr) return {false, "cannot run " + command};
  std::string output;
  for (std::array<char, 4096> piece{}; fgets(piece.data(), piece.size(), pipe) != nullptr;) {
    output += piece.data();
  }
  return {pclose(pipe) == 0, output};
}

}  // namespace

::testing::AssertionResult passes_ptxas(const Executable& executable, Spills spills) {
  const fs::path folder = SUPPLE_PTXAS_CACHE;
  fs::create_directories(folder);
  const fs::path source = folder / fmt::format("{}.ptx", getpid());
  // Optimising takes most of the time, and only bears on spills.
  const char* flags = spills == Spills::Forbidden ? "-O3 -v" : "-O0";
  for (const std::string& module : executable.program().device_modules) {
    const fs::path passed =
        folder / fmt::format("{:016x}", std::hash<std::string>()(flags + module));
    if (exists(passed)) continue;
    std::ofstream(source) << module;
    for (const char* architecture : {"sm_80", "sm_90"}) {
      const auto [succeeded, output] =
          run_shell(fmt::format("'{}' {} -arch {} -o /dev/null '{}'", SUPPLE_PTXAS, flags,
                                architecture, source.string()));
      const bool uses_stack =
          std::regex_search(output, std::regex("[1-9][0-9]* bytes (spill|stack)"));
      if (!succeeded || uses_stack) {
        return ::testing::AssertionFailure()
               << "ptxas, for " << architecture << ", on " << source << ":\n"
               << output;
      }
    }
    fs::resize_file(source, 0);
    fs::rename(source, passed);
  }
  return ::testing::AssertionSuccess();
}

std::string take_device_fault() {
  std::string fault = sim_fault();
  sim_clear_fault();
  return fault;
}

#else

::testing::AssertionResult passes_ptxas(const Executable& executable, Spills /*spills*/) {
  return ::testing::AssertionResult(executable.program().device_modules.empty())
         << "there is no ptxas";
}

std::string take_device_fault() { return {}; }

#endif

}  // namespace supple::testing
