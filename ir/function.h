#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "ir/op.h"

namespace supple {

/// An SSA value: a cheap handle that is compared by identity, not by name. The default one is null.
class Var {
 public:
  Var() = default;
  Var(std::string name, Type type)
      : node_(std::make_shared<const Node>(Node{std::move(name), std::move(type)})) {}
  explicit operator bool() const { return node_ != nullptr; }

  /// A function's parameters have unique names. Other values may have any name, or none.
  const std::string& name() const { return node_->name; }
  const Type& type() const { return node_->type; }
  bool is_tensor() const { return std::holds_alternative<TensorType>(type()); }
  /// Throws Error for an array.
  const TensorType& tensor() const;

  size_t hash() const { return std::hash<const void*>{}(node_.get()); }
  bool operator==(const Var&) const = default;

 private:
  struct Node {
    std::string name;
    Type type;
  };
  std::shared_ptr<const Node> node_;
};
using Vars = std::vector<Var>;

struct Block;

/// `results = op(args)`.
struct Binding {
  Vars results;
  Op op;
  Vars args;
  /// The two branches of an If, or the body of a Loop or a Lambda.
  std::vector<std::shared_ptr<const Block>> blocks;
  /// The symbols that get their values here, such as a size that depends on data. Each is a size of
  /// one of the results, except for the symbol of a ReadInteger.
  Shape binds;
  /// Where in the model this comes from, such as `node "fc1" (Gemm)`.
  std::string origin;
};

/// Bindings in program order. They may use the values and symbols of enclosing blocks.
struct Block {
  Vars params;
  /// The symbols that get their values on entry. Each is one of the parameters' sizes.
  Shape binds;
  std::vector<Binding> bindings;
  Vars results;
};

/// A whole model, as a graph. It is immutable and cheap to copy, and only a BlockBuilder makes one.
struct Function {
  std::string name;
  std::shared_ptr<const Block> body;
  std::vector<std::string> result_names;
};

/// Calls `visit` on each binding in program order, and after each on those nested in its blocks.
void for_each_binding(const Block& block, const std::function<void(const Binding&)>& visit);
/// Calls `visit` on each use of a value by `binding`: its arguments, and all within its blocks.
void for_each_use(const Binding& binding, const std::function<void(const Var&)>& visit);

/// Finds values for `symbols` by matching the shapes of `declared` against those of `actual`, axis
/// by axis. For example, f32[n, 4] against f32[2*m, 4] gives n = 2*m.
Substitution match_sizes(const Shape& symbols, const Vars& declared, const Vars& actual);

}  // namespace supple

template <>
struct std::hash<supple::Var> {
  size_t operator()(const supple::Var& var) const { return var.hash(); }
};
