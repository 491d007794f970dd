#pragma once

#include <nanobind/nanobind.h>

/// The module supple._compiler.ir, whose names supple.ir makes public.
namespace supple::python {

void define_sizes(nanobind::module_& module);
void define_types(nanobind::module_& module);
void define_elements(nanobind::module_& module);
void define_values(nanobind::module_& module);
void define_formulas(nanobind::module_& module);
void define_operators(nanobind::module_& module);
void define_builder(nanobind::module_& module);
void define_functions(nanobind::module_& module);
void define_extensions(nanobind::module_& module);

inline void define_ir(nanobind::module_ module) {
  // Classes and functions take their `__module__` from this name.
  const nanobind::object own_name = module.attr("__name__");
  module.attr("__name__") = "supple.ir";
  for (const auto define :
       {define_sizes, define_types, define_elements, define_values, define_formulas,
        define_operators, define_builder, define_functions, define_extensions})
    define(module);
  module.attr("__name__") = own_name;
}

}  // namespace supple::python
