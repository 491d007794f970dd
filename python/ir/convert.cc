#include "python/ir/convert.h"

#include <nanobind/stl/string.h>

#include <algorithm>

#include "arith/measures.h"
#include "ir/limits.h"
#include "python/arrays.h"
#include "python/gil.h"

namespace nb = nanobind;

namespace supple::python {
namespace {

nb::object from_numpy(const char* name) { return nb::module_::import_("numpy").attr(name); }

void expect_few_parts(const Dim& dim) {
  if (arith::count_parts(dim, limits::size_parts) == limits::size_parts)
    fail("the expression for a size has over {} parts", limits::size_parts);
}

/// What NumPy makes of `object`, or null if it refuses.
nb::object unless_refused(const std::function<nb::object()>& convert) {
  try {
    return convert();
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError) && !error.matches(PyExc_ValueError)) throw;
    return {};
  }
}

}  // namespace

void refuse(std::string_view what, std::string_view wanted, nb::handle given) {
  const std::string shown = nb::repr(given).c_str();
  const bool is_brief = shown.size() <= 60 && shown.find('\n') == std::string::npos;
  fail("{} must be {}, not {}", what, wanted, is_brief ? shown : nb::inst_name(given).c_str());
}

nb::object as_number(nb::handle object) {
  nb::object plain = nb::borrow(object);
  if (nb::isinstance(object, from_numpy("generic"))) plain = object.attr("item")();
  return PyLong_Check(plain.ptr()) || PyFloat_Check(plain.ptr()) ? plain : nb::object();
}

bool is_sequence(nb::handle object) {
  return PyList_Check(object.ptr()) || PyTuple_Check(object.ptr()) || PyRange_Check(object.ptr());
}

std::vector<nb::object> items_of(nb::handle object) {
  if (!is_sequence(object)) return {nb::borrow(object)};
  std::vector<nb::object> items;
  for (const nb::handle item : object) items.push_back(nb::borrow(item));
  return items;
}

bool to_bool(nb::handle object, std::string_view what) {
  const nb::object number = as_number(object);
  if (!number || !PyBool_Check(number.ptr())) refuse(what, "True or False", object);
  return number.is(Py_True);
}

int64_t to_integer(nb::handle object, std::string_view what) {
  const nb::object number = as_number(object);
  if (!number || !PyLong_Check(number.ptr())) refuse(what, "an integer", object);
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(number.ptr(), &overflow);
  if (overflow != 0) fail("{} does not fit 64 bits", what);
  return value;
}

std::vector<int64_t> to_integers(nb::handle object, std::string_view what) {
  std::vector<int64_t> integers;
  for (const nb::object& item : items_of(object)) integers.push_back(to_integer(item, what));
  return integers;
}

double to_double(nb::handle object, std::string_view what) {
  double value = 0;
  const nb::object number = as_number(object);
  if (!number || !nb::try_cast(number, value)) refuse(what, "a number", object);
  return value;
}

std::string to_text(nb::handle object, std::string_view what) {
  std::string text;
  if (!nb::try_cast(object, text)) refuse(what, "a string", object);
  return text;
}

bool is_dim(nb::handle object) {
  if (instance_of<Size>(object) != nullptr) return true;
  const nb::object number = as_number(object);
  return number && PyLong_Check(number.ptr());
}

Dim to_dim(nb::handle object, std::string_view what) {
  if (const Size* size = instance_of<Size>(object)) return size->dim;
  if (!is_dim(object)) refuse(what, "an integer or a Dim", object);
  return to_integer(object, what);
}

Shape to_shape(nb::handle object, std::string_view what) {
  Shape shape;
  for (const nb::object& item : items_of(object)) shape.push_back(to_dim(item, what));
  return shape;
}

Cond to_cond(nb::handle object, std::string_view what) {
  if (const Condition* condition = instance_of<Condition>(object)) return condition->cond;
  const nb::object number = as_number(object);
  if (!number || !PyBool_Check(number.ptr())) refuse(what, "a condition, such as n > 0", object);
  return Cond(number.is(Py_True));
}

DType to_dtype(nb::handle object, std::string_view what) {
  if (const ElementType* type = instance_of<ElementType>(object)) return type->dtype;
  if (std::string name; nb::try_cast(object, name)) {
    if (const std::optional<DType> dtype = dtype_named(name)) return *dtype;
  }
  const nb::object empty = unless_refused([&] { return from_numpy("empty")(0, object); });
  if (!empty || object.is_none()) refuse(what, "an element type, such as ir.f32", object);
  return view_as_tensor(empty, "the argument", std::string(what)).dtype();
}

Type to_type(nb::handle object, std::string_view what) {
  if (const auto* array = instance_of<ArrayType>(object)) return *array;
  if (const auto* function = instance_of<FunctionType>(object)) return *function;
  return to_instance<TensorType>(object, what, "a type, such as ir.f32(n, 4)");
}

Tensor to_tensor(nb::handle object, std::string_view what) {
  nb::object array = unless_refused([&] { return dense_array(object); });
  const auto kind = array ? nb::cast<std::string>(array.attr("dtype").attr("kind")) : "O";
  const bool has_floats = kind[0] == 'f';
  if (std::string_view("fiubV").find(kind[0]) == std::string_view::npos)
    refuse(what, "a value, an array or a number", object);
  if (has_floats && (is_sequence(object) || PyFloat_CheckExact(object.ptr())))
    array = array.attr("astype")("float32");
  return view_as_tensor(array, "the array for", std::string(what)).clone();
}

nb::object from_dim(const Dim& dim, Size::Compares compares) {
  if (const std::optional<int64_t> value = dim.constant()) return nb::int_(*value);
  if (dim == varying_size()) return nb::none();
  expect_few_parts(dim);
  return nb::cast(Size{dim, compares});
}

nb::object from_shape(const Shape& shape, bool is_inspected) {
  nb::list sizes;
  for (const Dim& size : shape)
    sizes.append(from_dim(size, is_inspected ? Size::Compares::Always : Size::Compares::AsSymbol));
  return nb::module_::import_("supple.ir._shape").attr("Shape")(sizes);
}

nb::object from_cond(const Cond& cond) {
  expect_few_parts(select(cond, 1, 0));
  return nb::cast(Condition{cond, cond.constant()});
}

nb::object from_type(const Type& type) {
  return std::visit([](auto each) { return nb::cast(std::move(each)); }, type);
}

nb::object from_constant(const Tensor& tensor) {
  nb::object array = view_as_array(tensor, "constant");
  array.attr("setflags")(false);
  return array;
}

nb::object call_back(nb::handle function, const nb::tuple& arguments, std::string_view what) {
  if (PyCallable_Check(function.ptr()) == 0) refuse(what, "a function", function);
  try {
    return sleeping_at_exit([&] { return function(*arguments); });
  } catch (const nb::python_error& error) {
    // Without a traceback, the function was never entered.
    if (!error.matches(PyExc_TypeError) || error.traceback()) throw;
    fail("{} is called with {} argument{}: {}", what, arguments.size(),
         arguments.size() == 1 ? "" : "s", nb::str(error.value()).c_str());
  }
}

}  // namespace supple::python
