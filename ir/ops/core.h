#pragma once

#include "ir/op.h"

/// The operators that hold a graph together: values, checks, control flow and arrays.
namespace supple::ops {

struct Constant {
  static constexpr auto name = "constant";
  Tensor value;

  Attributes attributes() { return {{"value", &value}}; }
  std::vector<Type> infer(Definition& d) const;
};

/// A small integer or bool tensor whose elements are expressions.
struct ShapeValue {
  static constexpr auto name = "shape_value";
  Shape values;
  std::vector<int64_t> shape;
  DType dtype = DType::I64;

  Attributes attributes() { return {{"values", &values}, {"shape", &shape}, {"dtype", &dtype}}; }
  Operand define(Definition& d) const;
};

/// Fails unless the condition holds. Each "{}" of the message takes one of `values`.
struct Check {
  static constexpr auto name = "check";
  static constexpr Effect effect = Effect::Checks;
  Cond condition;
  std::string message;
  Shape values;

  Attributes attributes() {
    return {{"condition", &condition}, {"message", &message}, {"values", &values}};
  }
  std::vector<Type> infer(Definition& d) const;
};

/// An operator that a method of BlockBuilder makes, since it binds symbols or has blocks.
struct Structured {
  std::vector<Type> infer(Definition& d) const;
};

/// Gives the one symbol that its binding binds the value of its argument's only element.
struct ReadInteger : Structured {
  static constexpr auto name = "read_integer";
  /// If this is given, the symbol is a size, and the value is clamped to lie from 0 to this.
  Dim part_of = -1;

  bool is_part() const { return part_of != -1; }
  /// What is known of the symbol, where the argument has that type.
  Cond range(const Dim& integer, DType dtype) const;
  Attributes attributes() { return {{"part_of", &part_of}}; }
};

struct If : Structured {
  static constexpr auto name = "if";
  Cond condition;

  Attributes attributes() { return {{"condition", &condition}}; }
};

/// The arguments are the initial carried values. The body's results are the next ones, and then
/// the values to stack. A conditional loop also ends once its first carried value is false.
struct Loop : Structured {
  static constexpr auto name = "loop";
  /// The symbol that counts the iterations within the body.
  Dim index;
  Dim trips;
  bool conditional = false;

  Attributes attributes() { return {{"trips", &trips}, {"conditional", &conditional}}; }
};

/// A function value. Its one block is the body, whose last parameter is the function itself.
struct Lambda : Structured {
  static constexpr auto name = "lambda";
};

/// (function, arguments...)
struct Invoke {
  static constexpr auto name = "invoke";
  /// The body may check, or draw random numbers.
  static constexpr Effect effect = Effect::Checks;

  std::vector<Type> infer(Definition& d) const;
};

struct EmptyArray {
  static constexpr auto name = "empty_array";
  ArrayForm form = ArrayForm::List;
  /// With a rank of 0 or more, the elements' type is known from the start, with sizes that vary.
  int64_t rank = -1;
  DType dtype = DType::F32;

  Attributes attributes() { return {{"form", &form}, {"rank", &rank}, {"dtype", &dtype}}; }

  std::vector<Type> infer(Definition& d) const;
};

/// (array, element): a longer array, in amortised constant time. The old one is unchanged.
struct Append {
  static constexpr auto name = "append";

  std::vector<Type> infer(Definition& d) const;
};

/// (list, source): the list, and then `count` elements of the source from `start` on.
struct AppendRange {
  static constexpr auto name = "append_range";
  Dim start;
  Dim count;

  Attributes attributes() { return {{"start", &start}, {"count", &count}}; }
  std::vector<Type> infer(Definition& d) const;
};

/// (array): one element.
struct ReadArray {
  static constexpr auto name = "read_array";
  Dim index;

  Attributes attributes() { return {{"index", &index}}; }
  std::vector<Type> infer(Definition& d) const;
};

/// (array): the elements along a new first axis. They must have one shape. Sizes that vary by the
/// array's type are those of the first element, or 0 if there is none.
struct Stack {
  static constexpr auto name = "stack";

  std::vector<Type> infer(Definition& d) const;
};

/// Tensors of one shape, given element by element in terms of the axis symbols. The sources of
/// loads are the arguments. Lowering turns every operator into these, and fuses them.
struct Compute {
  static constexpr auto name = "compute";
  Shape shape;
  std::vector<Expr> values;
  /// It runs there, although the function is placed on a device.
  bool on_host = false;

  Attributes attributes() {
    return {{"shape", &shape}, {"values", &values}, {"on_host", &on_host}};
  }
  std::vector<Operand> define(Definition& d, const std::vector<Operand>& inputs) const;
};

}  // namespace supple::ops
