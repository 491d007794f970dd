#pragma once

#include <functional>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "arith/analyzer.h"
#include "ir/function.h"

namespace supple {

/// Builds a function, and infers each type as it goes. Each condition that an operator puts on its
/// sizes is either proved, or refuted, which throws Error, or emitted as a run-time check. It is a
/// fact from then on.
class BlockBuilder {
 public:
  using BranchBody = std::function<Vars()>;
  /// Takes the iteration's number and the carried values. It gives their next values, and after
  /// them any values to be stacked. It may be called more than once, until the types settle.
  using LoopBody = std::function<Vars(const Dim& index, const Vars& carried)>;

  explicit BlockBuilder(std::string name = "main");
  BlockBuilder(const BlockBuilder&) = default;
  BlockBuilder(BlockBuilder&&) = default;
  BlockBuilder& operator=(const BlockBuilder&) = default;
  BlockBuilder& operator=(BlockBuilder&&) = default;
  virtual ~BlockBuilder() = default;

  /// Adds an input. Each symbol must be the whole size of some input's axis, as `n` is and `2*n` is
  /// not, since that is where a call gets its value.
  Var parameter(const std::string& name, const TensorType& type);
  /// Adds an array input. Its length is a new symbol, and its elements' sizes are constants or
  /// `varying_size()`.
  Var parameter(const std::string& name, const ArrayType& type);
  Var constant(Tensor value);
  /// Emits these sizes as an i64 vector.
  Var shape_value(const Shape& values);
  /// Emits a size as an i64 scalar.
  Var integer(const Dim& value);

  /// Emits an operator with one result. It simplifies as it goes: an operator that changes nothing
  /// gives back its argument, and one on small known integers may give a constant.
  template <class... Args>
  Var emit(const Op& op, const Var& first, const Args&... rest) {
    return emit(op, Vars{first, rest...});
  }
  Var emit(const Op& op, const Vars& args = {});
  /// For an operator with no result, or several.
  Vars emit_all(const Op& op, const Vars& args);
  /// Emits a one-off operator: each stage that `define` tabulates from `args` becomes a Compute.
  Var compute(const Vars& args,
              const std::function<Operand(Definition&, const std::vector<Operand>&)>& define);

  /// Requires `condition`, at run time unless it is proved. Each "{}" of the message takes one of
  /// `values`.
  void check(const Cond& condition, const std::string& message, const Shape& values = {});
  /// Checks `value` against `pattern`. A symbol that is new there names that size from then on.
  Var match_shape(const Var& value, const Shape& pattern);
  /// The only element of an integer or bool tensor, as an expression.
  Dim read_integer(const Var& value);
  /// The same, clamped to lie from 0 to `whole`: how much of an axis some data selects. Cost models
  /// take it to be as large as `whole`, if that is a symbol or a number.
  Dim read_part(const Var& value, const Dim& whole);
  Cond read_condition(const Var& value) { return ne(read_integer(value), 0); }

  /// Emits a branch. Where a result's size differs between the two sides, it becomes an expression
  /// or a fresh symbol. If the facts decide the condition, only that side is built.
  Vars if_else(const Cond& condition, const BranchBody& if_true, const BranchBody& if_false);
  /// Emits a counted loop. It gives the last carried values, and then each stacked value with a new
  /// first axis of size `trips`.
  /// A carried size that changes becomes a fresh symbol. `later`, if given, has a type that each
  /// carried value is known to take, so that the body is never typed for the initial one alone.
  Vars loop(const Dim& trips, const Vars& initial, const LoopBody& body,
            const std::vector<Type>& later = {});
  /// Emits a loop that runs while its first carried value, a bool scalar, is true, and at most
  /// `most_trips` times. It stacks nothing.
  Vars loop_while(const Vars& initial, const LoopBody& body, const Dim& most_trips = INT64_MAX,
                  const std::vector<Type>& later = {});

  /// Emits a closure, whose body may use whatever is in scope. A new symbol in `params` takes its
  /// value from each call's arguments. One that is only in `results` is a size that is not known
  /// until the call returns. `body` gets the function itself, to recurse, and the parameters.
  Var lambda(const std::vector<Type>& params, const std::vector<Type>& results,
             const std::function<Vars(const Var& self, const Vars& params)>& body);
  /// The type of such a function, for a parameter or result of another.
  FunctionType function_type(const std::vector<Type>& params,
                             const std::vector<Type>& results) const;
  Vars invoke(const Var& function, Vars args);

  /// Runs `attempt`. If that throws Error, undoes all that it emitted, and rethrows.
  void transaction(const std::function<void()>& attempt);

  /// Results are tensors or arrays. Without names they are "output", or "output_0", "output_1" and
  /// so on.
  Function finish(const Vars& results, std::vector<std::string> names = {});

  /// What is known about sizes here, from checks, branch conditions and loop ranges.
  const Analyzer& facts() const { return scopes_.back().facts; }
  /// `dim` without the names that `match_shape` gave, and simplified. Throws Error if it uses a
  /// symbol that has no value here.
  Dim resolve(const Dim& dim) const;
  /// Throws Error unless each value is of this block, or of one around it.
  void expect_in_scope(const Vars& values) const;
  /// The tensor's type, with its sizes simplified by the facts so far.
  TensorType type_of(const Var& tensor) const;
  Shape shape_of(const Var& tensor) const { return type_of(tensor).shape; }
  /// The requirements, stages and result types that `op` would have here. It emits nothing.
  Definition define(const Op& op, const Vars& args) const;
  /// The binding that defines a value of the new function. Null for a parameter of the function or
  /// of a loop's body.
  const Binding* producer(const Var& value) const;
  /// The producer, if it is a T.
  template <Operator T>
  const Binding* producer(const Var& value) const {
    const Binding* binding = producer(value);
    return binding != nullptr && binding->op.is<T>() ? binding : nullptr;
  }
  /// The tensor, if the producer is a Constant.
  std::optional<Tensor> constant_value(const Var& value) const;
  /// The elements of a small integer or bool tensor in row-major order, if they are known.
  std::optional<Shape> contents(const Var& value) const;

  /// Says where in the model the next bindings come from. Their run-time checks name it.
  void set_origin(std::string origin) { origin_ = std::move(origin); }
  const std::string& origin() const { return origin_; }

 private:
  struct Scope {
    Block block;
    Analyzer facts;
    std::unordered_set<Var> values;
    std::unordered_set<std::string> symbols;
    /// The names that `match_shape` gave to sizes. They never reach the IR.
    Substitution aliases;
  };
  /// Keeps a scope open while it lives, so that an Error leaves the builder usable.
  class Nested {
   public:
    explicit Nested(BlockBuilder& builder);
    ~Nested();
    Nested(const Nested&) = delete;
    Nested& operator=(const Nested&) = delete;
    Scope close(Vars results);

   private:
    BlockBuilder& builder_;
    size_t depth_;
  };

  Dim fresh_symbol(std::string_view prefix);
  Dim read(const Var& value, const Dim& part_of);
  void declare(const Dim& symbol);
  bool in_scope(const Dim& dim) const;
  Op resolve(const Op& op) const;
  Type simplify(const Type& type) const;
  Definition define(const Op& op, const Vars& args, std::function<Dim()> fresh_size) const;
  Vars append(Binding binding, const std::vector<Type>& types);
  Var add_parameter(const std::string& name, const Type& type);
  void append_check(Requirement requirement);
  std::optional<Var> fold(const Op& op, const Definition& definition, const Vars& args);
  Type join(const Cond& condition, const Scope& if_true, const Scope& if_false, size_t result,
            Shape& binds);
  ArrayType join_elements(const ArrayType& a, const ArrayType& b, const Analyzer& facts) const;
  bool widen(Type& carried, const Type& next, const Analyzer& facts, Shape& binds);
  Vars build_loop(const Dim& trips, bool conditional, const Vars& initial, const LoopBody& body,
                  const std::vector<Type>& later);

  std::string name_;
  std::string origin_;
  std::vector<Scope> scopes_;
  std::unordered_map<Var, Binding> producers_;
  int64_t fresh_symbols_ = 0;
};

}  // namespace supple
