#pragma once

#include <cstdint>
#include <string>
#include <vector>

/// What an executable tells people about itself. None of it has a part in running it. Each size and
/// count is the text of a Dim.
namespace supple::vm {

/// A number of bytes: the largest of `choices`, or 0 without any. Each is in terms of the inputs'
/// symbols and the names of earlier formulas. Any other symbol depends on data.
struct Formula {
  std::string name;
  std::vector<std::string> choices;
};

/// Both are empty if they are not known.
struct CostFormulas {
  std::string operations;
  std::string bytes;
};

/// A node of the model as it was given, and the types of its results.
struct ModelNode {
  std::string origin;
  std::string types;
};

struct StepInput {
  int32_t step = 0;  ///< the earlier step that wrote it
  std::string type;
};

struct Step {
  /// A Block is a loop's body, an arm of a branch or a function. The values are stored: append
  /// only.
  enum class Kind : uint8_t { Input, Output, Work, Block };
  Kind kind = Kind::Work;
  std::string name;
  std::string detail;   ///< the type of an input or output, or a kernel's schedule
  std::string origin;   ///< the model's nodes that are fused in it
  int32_t parent = -1;  ///< the Block that it lies in, if any
  std::vector<StepInput> inputs;
};

struct ArenaBuffer {
  std::string type;
  int32_t slot = 0;
  std::string offset;
  std::string bytes;  ///< 0 in a branch that the sizes rule out
  /// It is live from the one to the other.
  int32_t first_step = 0;
  int32_t last_step = 0;
};

struct Outline {
  std::vector<ModelNode> nodes;
  std::vector<Step> steps;
  /// What the buffers' offsets refer to.
  std::vector<Formula> maxima;
  std::vector<ArenaBuffer> buffers;
  /// Of a whole call, where the inputs' sizes decide that.
  CostFormulas cost;
};

}  // namespace supple::vm
