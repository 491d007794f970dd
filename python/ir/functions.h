#pragma once

#include "ir/module.h"
#include "python/ir/context.h"

namespace supple::python {

/// Python's `Binding`.
struct BindingHandle {
  ContextRef context;
  Binding binding;
};

/// From Python's `Function` or `Module`. Nothing for any other object.
std::optional<Module> as_module(nanobind::handle object);
/// A `Function` if there is just one and no state, and otherwise a `Module`.
nanobind::object from_module(const Module& module);

}  // namespace supple::python
