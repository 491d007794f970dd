#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "arith/dim.h"
#include "vm/vm.h"

namespace supple::tools {

/// What was called when times were taken.
struct MeasuredCall {
  std::string function;
  SymbolValues sizes;
};

/// Where one call spent its time.
struct CallProfile {
  MeasuredCall call;
  std::vector<KernelProfile> kernels;  ///< one for each of the program's
};

/// Prints the kernels that ran, slowest first. `profile` is of `runs` calls with the same inputs,
/// and `trace` of one.
void print_profile(const vm::Program& program, const std::vector<KernelProfile>& profile,
                   size_t runs, const std::vector<KernelEvent>& trace);

/// In the Trace Event Format, which chrome://tracing and Perfetto show.
void write_chrome_trace(const std::filesystem::path& path, const vm::Program& program,
                        const MeasuredCall& call, const std::vector<KernelEvent>& trace);

/// Adds up such a trace. Throws Error unless it is one of `program`.
CallProfile read_chrome_trace(const std::filesystem::path& path, const vm::Program& program);

}  // namespace supple::tools
