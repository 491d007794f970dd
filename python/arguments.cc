#include "python/arguments.h"

#include <nanobind/stl/string.h>

#include "python/arrays.h"
#include "python/gil.h"
#include "python/module.h"
#include "vm/machine/inputs.h"

namespace nb = nanobind;

namespace supple::python {
namespace {

Tensor tensor_from(nb::object& value, const vm::Port& port, DeviceArrays& on_device) {
  if (std::optional<Tensor> tensor = on_device.view_input(value, port)) return std::move(*tensor);
  value = dense_array(value);
  return view_as_tensor(value, "input", port.name);
}

}  // namespace

Datum datum_from(nb::object& value, const vm::Port& port, DeviceArrays& on_device) {
  if (port.array && value.is_none()) return {};
  if (!port.array || port.array == ArrayForm::Optional) return tensor_from(value, port, on_device);
  if (!PyList_Check(value.ptr()) && !PyTuple_Check(value.ptr())) {
    fail("input \"{}\" must be a list of arrays", port.name);
  }
  nb::list dense;
  std::vector<Tensor> tensors;
  for (nb::handle element : value) {
    nb::object array = nb::borrow(element);
    tensors.push_back(tensor_from(array, port, on_device));
    dense.append(array);
  }
  value = dense;
  return tensors;
}

nb::object to_python(const Datum& output, const std::string& name) {
  if (const auto* tensor = std::get_if<Tensor>(&output)) return view_as_array(*tensor, name);
  const auto* tensors = std::get_if<std::vector<Tensor>>(&output);
  if (tensors == nullptr) return nb::none();
  nb::list arrays;
  for (const Tensor& tensor : *tensors) arrays.append(view_as_array(tensor, name));
  return arrays;
}

InputOrder::InputOrder(std::span<const vm::Port> ports) : ports_(ports) {
  for (const vm::Port& port : ports) names_.push_back(to_str(port.name));
}

std::vector<nb::object> InputOrder::of(const nb::args& positional, const nb::dict& named) const {
  if (named.empty()) return of(nb::handle(positional));
  if (positional.size() > ports_.size())
    vm::check_input_count(ports_, positional.size() + named.size());
  nb::dict all;
  all.update(named);
  for (size_t i = 0; i < positional.size(); ++i) {
    if (all.contains(names_[i])) fail("input \"{}\" is given twice", ports_[i].name);
    all[names_[i]] = positional[i];
  }
  return by_name(all);
}

std::vector<nb::object> InputOrder::of(nb::handle inputs) const {
  if (PyDict_Check(inputs.ptr())) return by_name(nb::borrow<nb::dict>(inputs));
  if (PyList_Check(inputs.ptr()) || PyTuple_Check(inputs.ptr())) {
    std::vector<nb::object> values;
    for (nb::handle value : inputs) values.push_back(nb::borrow(value));
    vm::check_input_count(ports_, values.size());
    return values;
  }
  if (!nb::hasattr(inputs, "keys")) {
    throw nb::type_error("the inputs must be a dict of arrays by name, or a list of arrays");
  }
  nb::dict copy;
  if (sleeping_at_exit([&] { return PyDict_Update(copy.ptr(), inputs.ptr()); }) < 0)
    throw nb::python_error();
  return by_name(copy);
}

std::vector<nb::object> InputOrder::by_name(const nb::dict& inputs) const {
  std::vector<nb::object> values;
  values.reserve(names_.size());
  for (const nb::str& name : names_) {
    if (PyObject* value = PyDict_GetItem(inputs.ptr(), name.ptr()))
      values.push_back(nb::borrow(value));
  }
  if (values.size() != names_.size() || inputs.size() != names_.size()) reject_names(inputs);
  return values;
}

void InputOrder::reject_names(const nb::dict& inputs) const {
  std::vector<std::string> names;
  for (auto [key, value] : inputs) {
    if (!nb::isinstance<nb::str>(key))
      throw nb::type_error("the names of the inputs must be strings");
    names.push_back(nb::cast<std::string>(key));
  }
  vm::check_input_names(ports_, names);
  internal_error("the inputs' names were refused for no reason");
}

}  // namespace supple::python
