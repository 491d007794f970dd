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

/// Builds a function, and infers each type as it goes. What an operator needs of its sizes is
/// proved, refuted with an Error, or left as a check for run time, and is a fact from then on.
class BlockBuilder {
 public:
  using BranchBody = std::function<Vars()>;
  /// Takes the iteration's number and the carried values. It gives their next values, and after
  /// them any values to be stacked. It may be called more than once, until the types settle.
  using LoopBody = std::function<Vars(const Dim& index, const Vars& carried)>;

  explicit BlockBuilder(std::string name = "main");

  /// Each symbol must be a whole size of some parameter, which gives it its value.
  Var parameter(const std::string& name, const TensorType& type);
  /// Its length is a new symbol, and its elements' sizes are constants or `varying_size()`.
  Var parameter(const std::string& name, const ArrayType& type);
  Var constant(Tensor value);
  /// The i64 vector of these integers.
  Var shape_value(const Shape& values);
  /// The i64 scalar.
  Var integer(const Dim& value);

  /// The result may be an argument, or a constant, where that is all that the operator comes to.
  template <class... Args>
  Var emit(const Op& op, const Var& first, const Args&... rest) {
    return emit(op, Vars{first, rest...});
  }
  Var emit(const Op& op, const Vars& args = {});
  /// For an operator with no result, or several.
  Vars emit_all(const Op& op, const Vars& args);
  /// Emits an operator that has no name: the stages that `define` tabulates from `args`.
  Var compute(const Vars& args,
              const std::function<Operand(Definition&, const std::vector<Operand>&)>& define);

  /// Each "{}" of the message takes one of `values`.
  void check(const Cond& condition, const std::string& message, const Shape& values = {});
  /// Checks `value` against `pattern`. A symbol that is new there names that size from then on.
  Var match_shape(const Var& value, const Shape& pattern);
  /// The only element of an integer or bool tensor, as an expression.
  Dim read_integer(const Var& value);
  Cond read_condition(const Var& value) { return ne(read_integer(value), 0); }

  /// Where the branches' sizes differ, the results have an expression or a fresh symbol. If the
  /// condition is decidable, only its branch is built.
  Vars if_else(const Cond& condition, const BranchBody& if_true, const BranchBody& if_false);
  /// Gives the last carried values, then each stacked value with a new first axis of size `trips`.
  /// A carried size that changes becomes a fresh symbol.
  Vars loop(const Dim& trips, const Vars& initial, const LoopBody& body);
  /// Also stops before an iteration where the first carried value, a bool scalar, is false. It
  /// stacks nothing.
  Vars loop_while(const Vars& initial, const LoopBody& body, const Dim& most_trips = INT64_MAX);

  /// A function value, whose body may use whatever is in scope. A symbol that is not in scope
  /// stands, in `params`, for any size that an argument has there; and in `results` alone, for a
  /// size that only the call will show. `body` gets the function itself, to recurse, and the
  /// parameters.
  Var lambda(const std::vector<Type>& params, const std::vector<Type>& results,
             const std::function<Vars(const Var& self, const Vars& params)>& body);
  /// The type of such a function, for a parameter or result of another.
  FunctionType function_type(const std::vector<Type>& params,
                             const std::vector<Type>& results) const;
  Vars invoke(const Var& function, Vars args);

  /// Runs `attempt`. If that throws Error, all that it emitted is undone, and the Error goes on.
  void transaction(const std::function<void()>& attempt);

  /// Results are tensors or arrays. Without names they are "output", or "output_0", "output_1" and
  /// so on.
  Function finish(const Vars& results, std::vector<std::string> names = {});

  const Analyzer& facts() const { return scopes_.back().facts; }
  /// The type in the light of the facts so far.
  TensorType type_of(const Var& tensor) const;
  Shape shape_of(const Var& tensor) const { return type_of(tensor).shape; }
  /// What `op` would mean here. It emits nothing.
  Definition define(const Op& op, const Vars& args) const;
  /// Null for a parameter of the function or of a loop's body.
  const Binding* producer(const Var& value) const;
  /// The producer, if it is a T.
  template <Operator T>
  const Binding* producer(const Var& value) const {
    const Binding* binding = producer(value);
    return binding != nullptr && binding->op.is<T>() ? binding : nullptr;
  }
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

  Dim fresh_symbol(const char* prefix);
  void declare(const Dim& symbol);
  bool in_scope(const Dim& dim) const;
  /// `dim` without aliases, simplified. Throws Error if it uses a symbol that has no value here.
  Dim resolve(const Dim& dim) const;
  Op resolve(const Op& op) const;
  void expect_in_scope(const Vars& values) const;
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
  Vars build_loop(const Dim& trips, bool conditional, const Vars& initial, const LoopBody& body);

  std::string name_;
  std::string origin_;
  std::vector<Scope> scopes_;
  std::unordered_map<Var, Binding> producers_;
  int64_t fresh_symbols_ = 0;
};

}  // namespace supple
