#pragma once

#include <optional>
#include <string>
#include <vector>

#include "lowering/compile.h"
#include "vm/vm.h"

/// Compares compiled code with the interpreter.
namespace supple::tools {

struct Comparison {
  /// How the two differ; empty if they don't.
  std::string difference;
  /// The interpreter's message, if both refuse the inputs.
  std::string refusal;
  /// The largest error of a float, as a share of its tensor's largest finite magnitude.
  double error = 0;
  /// Which output differs, if one does.
  std::optional<size_t> output;
};

/// Floats agree up to an error of `tolerance`, or of their type's rounding. All else must be equal.
Comparison compare(const Function& model, VM& compiled, const std::vector<Tensor>& inputs,
                   double tolerance);

struct Culprit {
  std::string origin;
  std::string difference;
};

/// For inputs at which they differ: a node up to which the model agrees, and with which it doesn't.
/// It compiles a few of the model's beginnings, each with all that the rest needs as its results.
std::optional<Culprit> find_culprit(const Function& model, const CompileOptions& options,
                                    const VMOptions& vm_options, const std::vector<Tensor>& inputs,
                                    double tolerance);

}  // namespace supple::tools
