// Python's Parameter.

#include "python/arrays.h"
#include "python/ir/operands.h"
#include "python/nn/bindings.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace supple::python {
namespace {

/// In the builder of the module that is being called.
nb::object value_of_parameter(const nb::object& self) {
  const Context::Use builder(context_of({self}));
  return builder.context()->wrap(to_value(builder, self));
}

nb::object copy_of_elements(const nn::Parameter& self) {
  return view_as_array(self.value().clone(), "parameter");
}

}  // namespace

void define_parameters(nb::module_& module) {
  nb::class_<nn::Parameter> type(module, "Parameter", nb::is_final(), R"(A weight of a module.

It stands in a formula as a value does. Within a module's `forward` it also has a value's methods,
as in `weight.T`. A trace makes it a constant or an input, and any other builder a constant.

Args:
    value: The initial elements, which it copies. An array keeps its type, and Python's floats
        become f32.)");
  define_arithmetic(type);
  type.def(
          "__init__",
          [](nn::Parameter* self, nb::handle value) {
            new (self) nn::Parameter(to_tensor(value, "a parameter's value"));
          },
          "value"_a.none())
      .def("__repr__",
           [](const nn::Parameter& self) {
             return to_str(fmt::format("<Parameter {}>", self.value()));
           })
      .def("__deepcopy__", [](const nn::Parameter& self,
                              nb::handle /*memo*/) { return nn::Parameter(self.value()); })
      .def("__array__", [](const nn::Parameter& self, const nb::args& /*dtype*/,
                           const nb::kwargs&) { return copy_of_elements(self); })
      .def(
          "__getitem__",
          [](const nb::object& self, nb::handle key) {
            return value_of_parameter(self).attr("__getitem__")(key);
          },
          nb::arg().none())
      .def("__iter__", [](const nb::object& self) { return nb::iter(value_of_parameter(self)); })
      .def("__getattr__",
           [](const nb::object& self, const nb::str& name) -> nb::object {
             if (name.c_str()[0] == '_' || !nb::hasattr(nb::type<Handle>(), name)) {
               throw nb::attribute_error(
                   fmt::format("a Parameter has no attribute '{}'", name.c_str()).c_str());
             }
             return value_of_parameter(self).attr(name);
           })
      .def_prop_ro(
          "shape",
          [](const nn::Parameter& self) { return from_shape(type_of(self.value()).shape); },
          "Its sizes.")
      .def_prop_ro(
          "ndim", [](const nn::Parameter& self) { return self.value().rank(); },
          "Its number of axes.")
      .def_prop_ro(
          "dtype", [](const nn::Parameter& self) { return ElementType{self.value().dtype()}; },
          "Its element type.")
      .def("numpy", copy_of_elements, "A copy of its elements.")
      .def(
          "set",
          [](const nn::Parameter& self, nb::handle value) {
            self.set(to_tensor(value, "the value"));
          },
          "value"_a.none(),
          "Copies in an array of the same type and shape. Functions that exist already don't "
          "change.");
}

}  // namespace supple::python
