#pragma once

#include <functional>
#include <string>
#include <vector>

#include "lowering/compile.h"
#include "support/target.h"

namespace supple {

struct Pass {
  std::string name;
  std::function<Function(const Function&)> run;
  /// Without it there would be no code, or the options would not be met.
  bool required = false;
};

/// The passes that take a model to kernels and planned memory.
std::vector<Pass> pipeline_for(const Target& target, const CompileOptions& options);

}  // namespace supple
