// Element types, and the types of tensors, arrays and functions.

#include "ir/limits.h"
#include "ir/text.h"
#include "python/arrays.h"
#include "python/ir/bindings.h"
#include "python/ir/convert.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace supple::python {
namespace {

TensorType tensor_type(DType dtype, nb::handle sizes) {
  TensorType type{dtype, {}};
  for (const nb::object& size : items_of(sizes)) {
    type.shape.push_back(size.is_none()                  ? varying_size()
                         : nb::isinstance<nb::str>(size) ? parse_dim(to_text(size, "a size"))
                                                         : to_dim(size, "a size"));
    if (type.shape.back().constant().value_or(0) < 0)
      fail("a size can't be {}\nnote: name one that varies with ir.symbol", type.shape.back());
  }
  if (type.shape.size() > limits::rank) fail("a tensor may have {} axes", limits::rank);
  return type;
}

/// Types are compared by value, and print as in text IR.
template <class T>
nb::class_<T> type_class(nb::module_& module, const char* name, const char* doc) {
  return nb::class_<T>(module, name, doc)
      .def(
          "__eq__",
          [](const T& self, nb::handle other) {
            return instance_of<T>(other) != nullptr && self == *instance_of<T>(other);
          },
          nb::arg().none())
      .def("__hash__", [](const T& self) { return std::hash<std::string>{}(self.to_string()); })
      .def("__repr__", [](const T& self) { return to_str(self.to_string()); });
}

nb::tuple from_types(const std::vector<Type>& types) {
  nb::list list;
  for (const Type& type : types) list.append(from_type(type));
  return nb::tuple(list);
}

void define_element_types(nb::module_& module) {
  nb::class_<ElementType>(module, "DType", R"(An element type, such as `ir.f32`.

Calling it with sizes gives a `TensorType`, as in `ir.f32(n, 784)`. Wherever an element type is
wanted, its name or NumPy's type will do too, and it is equal to those. NumPy takes it as a dtype.)")
      .def("__call__",
           [](const ElementType& self, const nb::args& sizes) {
             const bool is_one_list = sizes.size() == 1 && is_sequence(sizes[0]);
             return tensor_type(self.dtype, is_one_list ? nb::handle(sizes[0]) : nb::handle(sizes));
           })
      .def(
          "__eq__",
          [](const ElementType& self, nb::handle other) {
            try {
              return self.dtype == to_dtype(other, "the operand");
            } catch (const Error&) {
              return false;
            }
          },
          nb::arg().none())
      .def("__hash__", [](const ElementType& self) { return static_cast<int>(self.dtype); })
      .def("__repr__", [](const ElementType& self) { return to_str(name_of(self.dtype)); })
      .def_prop_ro(
          "dtype",
          [](const ElementType& self) -> nb::object {
            return view_as_array(Tensor::zeros(self.dtype, {}), "dtype").attr("dtype");
          },
          "NumPy's dtype. That of bf16 needs the ml_dtypes package.")
      .def_prop_ro(
          "is_float", [](const ElementType& self) { return is_float(self.dtype); },
          "Whether it is f16, bf16, f32 or f64.");
  for (int number = 0; number <= static_cast<int>(DType::F64); ++number) {
    const auto dtype = static_cast<DType>(number);
    const std::string name(dtype == DType::Bool ? "bool_" : name_of(dtype));
    module.attr(name.c_str()) = ElementType{dtype};
  }
}

}  // namespace

void define_types(nb::module_& module) {
  define_element_types(module);
  type_class<TensorType>(module, "TensorType", R"(An element type and a shape.

A size is an integer, a `Dim`, or text such as "n" or "2*n". In the element of an `ArrayType`, and in
the signature of a closure, None stands for any size.)")
      .def(
          "__init__",
          [](TensorType* self, nb::handle dtype, nb::handle shape) {
            new (self) TensorType(tensor_type(to_dtype(dtype, "dtype"), shape));
          },
          "dtype"_a, "shape"_a)
      .def_prop_ro(
          "dtype", [](const TensorType& self) { return ElementType{self.dtype}; },
          "The element type.")
      .def_prop_ro(
          "shape", [](const TensorType& self) { return from_shape(self.shape); },
          "The size of each axis.");

  type_class<ArrayType>(module, "ArrayType", R"(The type of a tensor array.

Args:
    element: The type of its tensors.
    form: "array", or for an ONNX optional "optional" or "optional_list".
    length: Its length. By default it may have any.)")
      .def(
          "__init__",
          [](ArrayType* self, nb::handle element, nb::handle form, nb::handle length) {
            const std::optional<ArrayForm> known = array_form_named(to_text(form, "form"));
            if (!known) refuse("form", R"("array", "optional" or "optional_list")", form);
            new (self)
                ArrayType{to_instance<TensorType>(element, "element", "a tensor's type"),
                          length.is_none() ? varying_size() : to_dim(length, "length"), *known};
          },
          "element"_a, "form"_a = "array", "length"_a = nb::none())
      .def_prop_ro(
          "element",
          [](const ArrayType& self) {
            return self.element ? from_type(*self.element) : nb::none();
          },
          "The type of its tensors, or None until one is appended.")
      .def_prop_ro(
          "form", [](const ArrayType& self) { return to_str(name_of(self.form)); },
          "Whether it is an array or an optional.")
      .def_prop_ro(
          "length", [](const ArrayType& self) { return from_dim(self.length); },
          "The number of its tensors.");

  type_class<FunctionType>(module, "FunctionType",
                           "The type of a closure. `BlockBuilder.function_type` makes one.")
      .def_prop_ro(
          "parameters", [](const FunctionType& self) { return from_types(self.signature->params); },
          "The types that it takes.")
      .def_prop_ro(
          "results", [](const FunctionType& self) { return from_types(self.signature->results); },
          "The types that it gives.");
}

}  // namespace supple::python
