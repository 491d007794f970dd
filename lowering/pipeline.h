#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ir/function.h"
#include "support/target.h"

namespace supple {

struct Pass {
  std::string name;
  std::function<Function(const Function&)> run;
};

/// The passes that take a model to kernels and planned memory.
std::vector<Pass> pipeline_for(const Target& target);

}  // namespace supple
