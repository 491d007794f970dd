#pragma once

#include "python/ir/context.h"
#include "python/ir/convert.h"

/// The expression for one element of a compute.
namespace supple::python {

/// Python's `Expr`.
struct Element {
  /// An element with the type of `value`.
  static Element of(const Expr& value);

  DType dtype() const { return half.value_or(expr.dtype()); }

  /// Never a 16-bit float, whose literals and casts round, as those of tensors don't.
  Expr expr;
  /// The 16-bit type for which an f32 expression stands.
  std::optional<DType> half = {};
  /// Where its loads' sources are numbered. Null if it has no loads.
  ContextRef context = {};
  int64_t depth = 0;

  /// Takes in the context and the depth of a part of its expression.
  void include(const Element& part);
};

/// Whether `object` is a Dim, a Cond or an Expr that uses an index of a compute or a reduction.
bool uses_index(nanobind::handle object);
/// A number or a Dim takes `dtype`, if that is given. A value must be a scalar.
Element to_element(nanobind::handle object, std::optional<DType> dtype = {});
/// One position for each axis: an integer, a Dim or an integer element.
Element load_element(const Handle& tensor, const std::vector<nanobind::object>& index);

/// Emits tensors of that shape, whose elements use the axis symbols.
Vars emit_elements(const Context::Use& builder, const Shape& shape,
                   const std::vector<Element>& elements);
/// Emits a compute of any origin, once its loads can't leave their tensors.
Vars emit_checked(BlockBuilder& builder, const Op& compute, const Vars& args);
/// `BlockBuilder.compute`
nanobind::object compute(const Context::Use& builder, nanobind::handle shape,
                         nanobind::handle element);

}  // namespace supple::python
