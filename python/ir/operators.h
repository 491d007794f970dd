#pragma once

#include "python/ir/context.h"

namespace supple::python {

/// Python's `Operator`. Its attributes are the defaults of a call.
struct OperatorHandle {
  Op op;
};

/// From an Operator, or its name.
Op to_operator(nanobind::handle object);
nanobind::dict attributes_of(const Op& op);
/// Gives one value, or a tuple if the operator has several results or none.
nanobind::object emit_operator(const Context::Use& builder, const Op& op,
                               const nanobind::args& operands, const nanobind::kwargs& attributes);

}  // namespace supple::python
