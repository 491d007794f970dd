#pragma once

#include <string>
#include <vector>

#include "ir/function.h"
#include "transforms/buckets.h"

namespace supple {

/// Tells whether what passes have made of a function is still that function.
class PassChecker {
 public:
  /// Interprets `original` at a few small sizes within `ranges`. Throws Error if it is ill formed,
  /// or refuses all inputs that are tried.
  PassChecker(const Function& original, const Ranges& ranges, const Buckets& buckets);

  /// Throws Error if `function` breaks a rule of the IR, or gives other results.
  void check(const Function& function);

 private:
  struct Sample {
    std::string label;
    std::vector<Datum> inputs;
    std::vector<Datum> results;
  };

  /// Gives the model's message if it refuses them, and else nothing.
  std::string try_sizes(const SymbolValues& sizes);
  void compare(const Sample& sample, const std::vector<Datum>& results) const;

  Function original_;
  bool is_random_ = false;
  std::vector<Sample> samples_;
  /// The last one that passed, and its text.
  Function last_;
  std::string last_text_;
};

/// Throws Error unless the two have the same inputs and outputs, by name, type and rank.
void check_same_signature(const Function& before, const Function& after);

}  // namespace supple
