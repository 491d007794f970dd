#pragma once

#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "ir/interpreter/cells.h"
#include "ir/interpreter/index_lanes.h"

/// Evaluates scalar expressions for many elements at once.
namespace supple::interpreter {

/// Which lanes matter: at least one. If it is empty, all do.
using Mask = std::span<const uint8_t>;

class ValueNode {
 public:
  ValueNode(const Scope& scope, int64_t lanes) : scope_(&scope), cells_(lanes) {}
  ValueNode(const ValueNode&) = delete;
  ValueNode& operator=(const ValueNode&) = delete;
  virtual ~ValueNode() = default;

  /// A cell per lane. Lanes outside the mask hold anything, and never fail.
  const Cell* value(Mask mask);

 protected:
  int64_t lanes() const { return std::ssize(cells_); }
  std::span<Cell> cells() { return cells_; }

 private:
  /// Gives `cells()`, or those of an operand.
  virtual const Cell* compute(Mask mask) = 0;

  const Scope* scope_;
  int64_t epoch_ = -1;
  std::vector<Cell> cells_;
  /// The lanes that `value_` is good for.
  std::vector<uint8_t> known_;
  const Cell* value_ = nullptr;
};

/// Turns expressions into nodes, within the open scopes of `indices`.
class ValueGraph {
 public:
  ValueGraph(IndexGraph& indices, const std::vector<Tensor>& sources, int64_t lanes)
      : indices_(indices), sources_(sources), lanes_(lanes) {}

  ValueNode& node(const Expr& expr);

 private:
  template <class Node, class... Args>
  Node& add(const Scope& scope, Args&&... args);
  ValueNode& make(const Expr& expr, const Scope& scope);
  ValueNode& make_load(const Expr& expr, const Scope& scope);
  ValueNode& make_reduce(const Expr& expr, const Scope& scope);
  std::vector<ValueNode*> nodes(std::span<const Expr> exprs);

  IndexGraph& indices_;
  const std::vector<Tensor>& sources_;
  int64_t lanes_;
  /// The scope of the combiners being made. It owns all of them, since any may use its variables.
  const Scope* combining_ = nullptr;
  std::vector<std::unique_ptr<ValueNode>> nodes_;
  std::unordered_map<const Scope*, std::unordered_map<Expr, ValueNode*>> made_;
};

}  // namespace supple::interpreter
