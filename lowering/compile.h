#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ir/function.h"
#include "transforms/buckets.h"
#include "transforms/proofs/prove.h"
#include "vm/executable.h"

namespace supple {

struct CompileOptions {
  /// "cpu" or "cuda".
  std::string target = "cpu";
  /// For CUDA, the oldest architecture that the result is to run on.
  std::string arch = "sm_80";
  /// LLVM's name for the processor, such as "x86-64-v3" or "znver3". Empty means this one, or for
  /// CUDA any of its kind.
  std::string cpu;
  /// Inputs outside these are refused.
  Ranges ranges;
  Buckets buckets;
  /// Fails the compile if memory safety is refuted for some sizes; see `prove`.
  bool prove = false;
  std::function<void(const ProofReport&)> on_proof;
  /// Passes to leave out, of those that only improve the result.
  std::vector<std::string> disabled_passes;
  /// Called after each pass with its name, its result and the seconds that it took.
  std::function<void(const std::string&, const Function&, double)> after_pass;
};

/// Compiles `function` once, for all values of its symbols.
Executable compile(const Function& function, const CompileOptions& options = {});

}  // namespace supple
