#pragma once

#include <functional>
#include <string>
#include <vector>

#include "arith/analyzer.h"
#include "ir/expr.h"
#include "support/message.h"

namespace supple {

/// A tensor that a definition reads: an argument, or a stage that it tabulated earlier.
struct Operand : TensorType {
  /// Its number among the definition's sources: the arguments, and then the stages.
  int64_t source = 0;

  /// Loads one element.
  Expr operator()(Index index) const;
  /// Reads as if broadcast to `full`. `index` is a position in `full`.
  Expr broadcast_at(const Index& index, const Shape& full) const;
};

/// A condition on sizes. Each "{}" of the message takes one of `values` when it fails.
struct Requirement {
  Cond condition;
  std::string message;
  Shape values;
};

/// The message, with its values as far as they are known.
std::string describe(const Requirement& requirement);

/// What an operator means, for arguments of given types: conditions on their sizes, and stages that
/// each give a tensor element by element. Types, values, fusion and code all derive from this.
class Definition {
 public:
  /// One tensor, as an expression of its indices `_i0`, `_i1` and so on. A load's source numbers
  /// the arguments first, and then the earlier stages.
  struct Stage {
    Shape shape;
    Expr value;
  };
  using Element = std::function<Expr(const Index&)>;

  /// `fresh_size` names the sizes that only become known when the operator runs.
  Definition(std::vector<Type> arguments, Analyzer facts, std::function<Dim()> fresh_size = {});

  const Analyzer& facts() const { return facts_; }
  const std::vector<Type>& arguments() const { return arguments_; }
  /// The arguments, which must be `count` tensors, if a count is given.
  std::vector<Operand> operands(std::optional<size_t> count = {}) const;
  /// A new symbol, for a result's size that is only known once the operator has run.
  Dim fresh_size();

  /// Throws Error if the facts refute the condition, and leaves a run-time check if undecided.
  void require(const Cond& condition, std::string message, Shape values = {});
  /// Requires two sizes to be equal, and gives that size. The message is "`what` differ".
  Dim same_dim(const Dim& a, const Dim& b, const std::string& what);
  /// Broadcasts two shapes as NumPy does. A symbolic size broadcasts if it is 1 at run time.
  Shape broadcast(const Shape& a, const Shape& b);

  /// Adds a stage: the tensor of this shape whose value at each index is `element(index)`.
  Operand tabulate(const Shape& shape, const Element& element);
  /// Adds a stage that applies `element` to the `count` arguments, broadcast to one shape.
  Operand pointwise(size_t count, const std::function<Expr(const std::vector<Expr>&)>& element);
  /// Combines `element(index)` over all indices within `extents`.
  Expr reduce(Fn combiner, const Shape& extents, const Element& element);
  Expr sum(const Shape& extents, const Element& element) {
    return reduce(Fn::Add, extents, element);
  }
  /// Reduces several values together, and gives one result for each.
  std::vector<Expr> reduce(const Reducer& reducer, const Shape& extents,
                           const std::function<std::vector<Expr>(const Index&)>& elements);
  /// Gives `use(index)`, where the index is the value of `position`, as in a gather. It is checked
  /// against `extent` at run time, and counts from the end if it is negative.
  Expr lookup(const Expr& position, const Dim& extent, const std::function<Expr(const Dim&)>& use);

  void set_results(const std::vector<Operand>& results);
  void set_results(const Operand& result) { set_results(std::vector{result}); }
  /// For operators that the VM carries out itself, which have types but no stages.
  void set_results(std::vector<Type> types) { result_types_ = std::move(types); }

  const std::vector<Requirement>& requirements() const { return requirements_; }
  const std::vector<Stage>& stages() const { return stages_; }
  const std::vector<Type>& result_types() const { return result_types_; }
  /// For each result, its number as a source. Empty for an operator without stages.
  const std::vector<int64_t>& result_sources() const { return result_sources_; }
  const Shape& fresh_sizes() const { return fresh_sizes_; }

  /// A symbol for a reduction or lookup to bind.
  Dim fresh_index();

 private:
  Index fresh_indices(size_t count);

  std::vector<Type> arguments_;
  Analyzer facts_;
  std::function<Dim()> fresh_size_;
  Shape fresh_sizes_;
  int64_t indices_ = 0;
  std::vector<Requirement> requirements_;
  std::vector<Stage> stages_;
  std::vector<Type> result_types_;
  std::vector<int64_t> result_sources_;
};

}  // namespace supple
