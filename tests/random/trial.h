#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "lowering/pipeline.h"
#include "tests/random/recipe.h"

namespace supple::testing {

/// A program, and how it is to be tried.
struct Trial {
  Recipe recipe;
  /// Of "cpu", "buckets", "cuda", "aarch64" and "foreign". The last is scheduled for a processor
  /// with other instructions, which the code for this one then emulates.
  std::vector<std::string> builds;
  std::vector<SymbolValues> sizes;
  Pipeline pipeline = Pipeline::standard();
  /// In place of the recipe's program.
  std::optional<Function> program = {};
};

/// Sizes that suit the seed, and the builds that can run here. The emulator is slow to start, so it
/// gets every eighth seed.
Trial usual_trial(uint64_t seed);

struct Outcome {
  /// Empty if all was well.
  std::string failure;
  /// Where it got to.
  std::string build;
  std::optional<size_t> size;
  /// At how many sizes the interpreter gave results, rather than an error.
  int64_t compared = 0;
};

/// Compares each build with the interpreter, in a process of its own, which may crash or hang.
Outcome attempt(const Trial& trial);

/// A trial of one build and at most one size that still fails, and from whose program no single
/// step can go.
Trial shrink(Trial trial);

}  // namespace supple::testing
