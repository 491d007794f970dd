#pragma once

#include <functional>

#include "frontends/value.h"
#include "python/ir/context.h"
#include "python/ir/convert.h"

/// Applies the formulas of frontends/value.h to Python's objects, be they tensors or elements.
namespace supple::python {

using frontends::ValueLike;
using Operands = std::vector<ValueLike>;
using Formula = std::function<Value(BlockBuilder&, const Operands&)>;

/// From a Python or NumPy number.
ValueLike to_number(nanobind::handle number);
/// From a value, a parameter, an array, a number, a Dim, a Cond, or an Expr without indices.
ValueLike to_operand(const Context::Use& builder, nanobind::handle object);
/// The same. A number or a Dim becomes bool, i64 or f32.
Value to_value(const Context::Use& builder, nanobind::handle object);
/// From one such object, or a list of them.
Vars to_vars(const Context::Use& builder, nanobind::handle objects);

/// The context of the first value among them, or for a parameter that of the module being called.
/// Null if there is neither.
ContextRef context_of(const std::vector<nanobind::object>& objects);
/// Whether a formula on these gives an element, and not a tensor.
bool are_elements(const std::vector<nanobind::object>& objects);

struct Typing {
  /// Numbers and sizes take the type of the operands from this one on.
  size_t first_typed = 0;
  /// Where there are only numbers and sizes, they are f32 even if all are integers.
  bool needs_floats = false;
};
/// Gives a Value, or an Expr.
nanobind::object apply_formula(const Formula& formula, const std::vector<nanobind::object>& objects,
                               const Typing& typing = {});
/// Under a Cond, only the chosen element is evaluated, and two sizes give a size.
nanobind::object choose(nanobind::handle condition, nanobind::handle if_true,
                        nanobind::handle if_false);

/// Gives the class of values, or that of elements, Python's operators.
void define_arithmetic(nanobind::handle type);

}  // namespace supple::python
