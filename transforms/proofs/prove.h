#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ir/function.h"

namespace supple {

struct ProofReport {
  int64_t proved = 0;
  /// Proved given a check at run time: these depend on indices that come from data.
  int64_t guarded = 0;
  /// A description of each obligation that is neither proved nor refuted.
  std::vector<std::string> unknown;

  /// "1234 obligations proved, 2 guarded at run time, 0 unknown", and a line for each unknown one.
  std::string to_string() const;
};

/// Shows, for all values of the symbols, that live buffers never overlap, that kernels stay within
/// their buffers, and that parallel iterations are free of data races.
/// `function` must be fully lowered. Throws Error, with the sizes that break it, if an obligation
/// is refuted.
ProofReport prove(const Function& function);

}  // namespace supple
