#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/function.h"
#include "transforms/buckets.h"
#include "transforms/checking/rounding_noise.h"

namespace supple {

/// Checks that a function still gives its original results after a pass.
class PassChecker {
 public:
  /// Interprets `original` at a few small sizes within `ranges`. Throws Error if it is ill formed,
  /// or refuses all inputs that are tried.
  PassChecker(const Function& original, const Ranges& ranges, const Buckets& buckets);

  /// Throws Error if `function` breaks a rule of the IR, or gives other results.
  void check(const Function& function);
  /// Makes `function` the original, after a pass that changes the results on purpose. Throws Error
  /// if it breaks a rule of the IR, or fails on the inputs.
  void adopt(const Function& function);

 private:
  struct Sample {
    std::string label;
    std::vector<Datum> inputs;
    std::vector<Datum> results;
    std::optional<RoundingNoise> noise;
  };

  /// Adds a sample at these sizes. Gives the model's error if it refuses them, or an empty string.
  std::string try_sizes(const SymbolValues& sizes);
  void compare(Sample& sample, const std::vector<Datum>& results) const;

  Function original_;
  bool is_random_ = false;
  std::vector<Sample> samples_;
  /// The last function that passed the check, and its text.
  Function last_;
  std::string last_text_;
};

/// Throws Error unless the two have the same inputs and outputs, by name, type and rank.
void check_same_signature(const Function& before, const Function& after);

}  // namespace supple
