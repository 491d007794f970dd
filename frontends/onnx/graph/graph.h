#pragma once

#include <functional>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "frontends/onnx/model.h"
#include "frontends/onnx/model/sub_byte.h"
#include "ir/block_builder.h"

namespace supple::onnx {

/// Throws one Error that lists every operator without a converter, in subgraphs too.
void refuse_unsupported_operators(const Model& model);

/// Converts one node for these inputs. A result that its converter does not give is null.
using ConvertNode = std::function<Vars(const Vars& inputs)>;
/// Runs in place of each node's conversion, in subgraphs too. It must let `convert`'s Errors pass.
using NodeHook = std::function<Vars(BlockBuilder& builder, const NodeRecord& node,
                                    const Vars& inputs, const ConvertNode& convert)>;

/// The main graph, which is normalized, for inputs of these types. All other types are inferred.
Function convert_model(const Model& model, const std::vector<Type>& inputs,
                       const NodeHook& hook = {});

/// Emits a graph's nodes in order, and knows the value of each name.
///
/// A converter may ask a question that only the run can answer: which branch an If takes, or
/// whether Squeeze meets a size of 1. That node is then converted once for each answer, and so are
/// those after it, until the values that are still needed have the same ranks in both cases. A copy
/// of this class converts one case.
class GraphConverter {
 public:
  /// What all the copies have in common.
  struct Shared {
    BlockBuilder builder;
    /// For each output that its converter does not give, the error for using it.
    std::unordered_map<std::string, std::string> missing;
    /// The Error on its way is a limit of Supple's, so it does not show that a case is impossible.
    bool refused = false;
    NodeHook hook;
    UnpackedConstants unpacked_constants;
  };

  explicit GraphConverter(Shared& shared) : shared_(&shared) {}

  BlockBuilder& builder() const { return shared_->builder; }
  UnpackedConstants& unpacked_constants() const { return shared_->unpacked_constants; }
  /// The outputs of a graph, which sees the values so far.
  Vars call(const Graph& graph, const Vars& inputs) const;
  /// Puts a graph without inputs in the place of the current node, whose outputs it defines.
  void continue_with(const Graph& graph);

  /// The only element of a tensor. Each is read once, so a node that is converted again asks the
  /// same questions.
  Dim read_integer(const Var& value);
  Cond read_condition(const Var& value);
  /// Whether the condition holds. If that is open, this throws an Error that the converter must let
  /// pass, and the node is converted again for each answer. Should the ranks never agree after
  /// that, the model is refused; but if `or_require` is given, the condition is checked at run time
  /// instead, with that message.
  bool decide(const Cond& condition, const std::string& or_require = "");
  /// Throws an Error for a limit of Supple's, which never becomes a check at run time.
  [[noreturn]] void refuse(const std::string& message) const;

 private:
  struct Question {
    Cond condition;
    std::string or_require;
  };
  /// A value whose rank differs between the cases of a question.
  struct OpenRank {
    std::string name;
    Cond condition;
    /// How many nodes were pending when the question came up.
    size_t asked_at;
  };
  struct Attempt;

  void enter(const Graph& graph);
  /// Converts nodes until `rest` are pending, unless some rank is open there.
  std::optional<OpenRank> run(size_t rest);
  void convert(const NodeRecord& record);
  Var value_named(const std::string& name) const;

  // These are in cases.cc.
  std::optional<OpenRank> split(const Question& question, size_t rest);
  Attempt try_cases(const Cond& condition, size_t rest);
  std::vector<std::string> live_names(size_t rest) const;
  void require(const Cond& condition, const std::string& message);

  Shared* shared_;
  const Graph* graph_ = nullptr;
  /// The next node is the last.
  std::vector<const NodeRecord*> pending_;
  std::unordered_map<std::string, Var> values_;
  std::unordered_map<Var, Dim> integers_;
  /// The conditions that hold in this case.
  std::vector<Cond> answers_;
  /// How many of them have kept a rank open past their own node.
  int open_ranks_ = 0;
  /// What the current node has asked for.
  std::optional<Question> question_;
  const Graph* continuation_ = nullptr;
};

}  // namespace supple::onnx
