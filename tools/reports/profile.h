#pragma once

#include <filesystem>
#include <vector>

#include "vm/vm.h"

namespace supple::tools {

/// Prints the kernels that ran, slowest first. `profile` is of `runs` calls with the same inputs,
/// and `trace` of one.
void print_profile(const vm::Program& program, const std::vector<KernelProfile>& profile,
                   size_t runs, const std::vector<KernelEvent>& trace);

/// In the Trace Event Format, which chrome://tracing and Perfetto show.
void write_chrome_trace(const std::filesystem::path& path, const vm::Program& program,
                        const std::vector<KernelEvent>& trace);

}  // namespace supple::tools
