#pragma once

#include <string>
#include <vector>

#include "ir/function.h"

namespace supple {

/// A tensor that lasts from one call to the next. Each function that has a parameter named `input`
/// reads it, and each that has a result named `output` gives its next value.
struct StateTensor {
  std::string input;
  std::string output;
  /// If it is not negative, calls append along this axis, which those parameters and results have
  /// first. The compiler sets it.
  int64_t growing_axis = -1;
};

/// Named functions that are compiled into one executable, where they share weights and memory.
struct Module {
  Module() = default;
  Module(Function function)  // NOLINT(google-explicit-constructor): a function is a module of one
      : functions{std::move(function)} {}

  /// Adds `function` under that name. Throws Error if the name is empty or taken.
  Module& add(const std::string& name, Function function);
  /// "main" also names a module's only function. Throws Error, listing them, if there is none.
  const Function& operator[](const std::string& name) const;

  std::vector<Function> functions;
  std::vector<StateTensor> state;
};

/// Null if the function has no parameter, or no result, of that name.
Var parameter_named(const Function& function, const std::string& name);
Var result_named(const Function& function, const std::string& name);

}  // namespace supple
