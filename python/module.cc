#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <mutex>

#include "lowering/compile.h"
#include "python/arrays.h"
#include "tools/model_file.h"
#include "vm/inputs.h"
#include "vm/vm.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace supple::python {
namespace {

namespace fs = std::filesystem;

/// A model's names, and so the messages that quote them, need not be valid UTF-8.
nb::str to_str(std::string_view text) {
  return nb::steal<nb::str>(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
}

void raise_error(const std::exception_ptr& thrown, void* type) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    PyErr_SetObject(static_cast<PyObject*>(type), to_str(error.what()).ptr());
  }
}

/// `model` is a path, or the bytes of an ONNX file.
Executable compile_model(nb::handle model, std::map<std::string, std::vector<std::string>> shapes,
                         const nb::dict& constants, std::string cpu, nb::list warnings) {
  auto warn = [&](const std::string& message) {
    nb::gil_scoped_acquire acquire;
    warnings.append(to_str(message));
  };
  ImportOptions options{.shapes = std::move(shapes), .warn = warn};
  for (auto [key, value] : constants) {
    if (!nb::isinstance<nb::str>(key))
      throw nb::type_error("the names of constants must be strings");
    const auto name = nb::cast<std::string>(key);
    options.constants.emplace(name, view_as_tensor(dense_array(value), name).clone());
  }
  bool is_content = nb::isinstance<nb::bytes>(model);
  nb::bytes content = is_content ? nb::borrow<nb::bytes>(model) : nb::bytes("");
  std::string_view bytes(content.c_str(), content.size());
  fs::path path = is_content ? fs::path() : nb::cast<fs::path>(model);

  nb::gil_scoped_release release;
  // Python's threads may run meanwhile, but the compiler makes no promise about two at once.
  static std::mutex compiling;
  std::scoped_lock lock(compiling);
  Function function =
      is_content ? import_onnx_bytes(bytes, options) : tools::read_model(path, options);
  return compile(function, {.cpu = std::move(cpu)});
}

nb::str describe(const Executable& executable) {
  auto list = [](const std::vector<vm::Port>& ports) {
    std::string text;
    for (const vm::Port& port : ports)
      text += (text.empty() ? "" : ", ") + port.name + ": " + port.type_text();
    return text;
  };
  const vm::Program& program = executable.program();
  return to_str(
      fmt::format("<supple.Executable ({}) -> ({})>", list(program.inputs), list(program.outputs)));
}

/// A VM that takes and gives NumPy arrays, and that several threads may call.
class SharedVM {
 public:
  SharedVM(const Executable& executable, int threads)
      : vm_(executable, {.threads = threads}), program_(executable.program()) {
    for (const vm::Port& port : program_.inputs) names_.push_back(to_str(port.name));
  }

  nb::list run(nb::handle inputs) {
    // Holding the arrays keeps them alive whatever other threads do to `inputs`.
    std::vector<nb::object> arrays = values_in_order(inputs);
    std::vector<Datum> data;
    data.reserve(arrays.size());
    for (size_t i = 0; i < arrays.size(); ++i)
      data.push_back(datum_from(arrays[i], program_.inputs[i]));
    const std::vector<Datum> outputs = run_without_gil(data);
    nb::list results;
    for (size_t i = 0; i < outputs.size(); ++i)
      results.append(to_python(outputs[i], program_.outputs[i].name));
    return results;
  }

  int threads() const { return vm_.threads(); }

 private:
  /// Replaces `value` with what keeps the result's elements alive.
  static Datum datum_from(nb::object& value, const vm::Port& port) {
    if (port.array && value.is_none()) return {};
    if (!port.array || port.array == ArrayForm::Optional) {
      value = dense_array(value);
      return view_as_tensor(value, port.name);
    }
    if (!PyList_Check(value.ptr()) && !PyTuple_Check(value.ptr())) {
      fail("input \"{}\" must be a list of arrays", port.name);
    }
    nb::list dense;
    std::vector<Tensor> tensors;
    for (nb::handle element : value) {
      const nb::object array = dense_array(element);
      dense.append(array);
      tensors.push_back(view_as_tensor(array, port.name));
    }
    value = dense;
    return tensors;
  }

  static nb::object to_python(const Datum& output, const std::string& name) {
    if (const auto* tensor = std::get_if<Tensor>(&output)) return view_as_array(*tensor, name);
    const auto* tensors = std::get_if<std::vector<Tensor>>(&output);
    if (tensors == nullptr) return nb::none();
    nb::list arrays;
    for (const Tensor& tensor : *tensors) arrays.append(view_as_array(tensor, name));
    return arrays;
  }

  std::vector<Datum> run_without_gil(std::span<const Datum> inputs) {
    nb::gil_scoped_release release;
    std::scoped_lock lock(running_);
    return vm_.run_data(inputs);
  }

  std::vector<nb::object> values_in_order(nb::handle inputs) const {
    if (PyDict_Check(inputs.ptr())) return values_by_name(nb::borrow<nb::dict>(inputs));
    if (PyList_Check(inputs.ptr()) || PyTuple_Check(inputs.ptr())) {
      std::vector<nb::object> values;
      for (nb::handle value : inputs) values.push_back(nb::borrow(value));
      vm::check_input_count(program_.inputs, values.size());
      return values;
    }
    if (!nb::hasattr(inputs, "keys")) {
      throw nb::type_error("the inputs must be a dict of arrays by name, or a list of arrays");
    }
    nb::dict copy;
    if (PyDict_Update(copy.ptr(), inputs.ptr()) < 0) throw nb::python_error();
    return values_by_name(copy);
  }

  std::vector<nb::object> values_by_name(const nb::dict& inputs) const {
    std::vector<nb::object> values;
    values.reserve(names_.size());
    for (const nb::str& name : names_) {
      if (PyObject* value = PyDict_GetItem(inputs.ptr(), name.ptr()))
        values.push_back(nb::borrow(value));
    }
    if (values.size() != names_.size() || inputs.size() != names_.size()) reject_names(inputs);
    return values;
  }

  [[noreturn]] void reject_names(const nb::dict& inputs) const {
    std::vector<std::string> names;
    for (auto [key, value] : inputs) {
      if (!nb::isinstance<nb::str>(key))
        throw nb::type_error("the names of the inputs must be strings");
      names.push_back(nb::cast<std::string>(key));
    }
    vm::check_input_names(program_.inputs, names);
    internal_error("the inputs' names were refused for no reason");
  }

  VM vm_;
  const vm::Program& program_;
  std::vector<nb::str> names_;
  std::mutex running_;
};

void define_module(nb::module_& module) {
  import_numpy();
  auto release_gil = nb::call_guard<nb::gil_scoped_release>();

  // The translator below needs this reference for as long as the process lives.
  nb::handle error = PyErr_NewExceptionWithDoc(
      "supple.Error", "A mistake in a model, an input or a file.", PyExc_Exception, nullptr);
  module.attr("Error") = error;
  nb::register_exception_translator(raise_error, error.ptr());

  nb::class_<Executable>(module, "Executable",
                         "A compiled model. It is immutable, and VMs may share it.")
      .def("save", &Executable::save, "path"_a, release_gil,
           "Writes the model as one file, whole or not at all.")
      .def("__repr__", describe);

  nb::class_<SharedVM>(module, "VM", "Runs an executable. Calls from several threads take turns.")
      .def(nb::init<const Executable&, int>(), "executable"_a, "threads"_a = 0,
           "With threads=0, as many threads compute as the affinity mask and the CPU quota allow.")
      .def("run", &SharedVM::run, "inputs"_a,
           "Takes arrays by name or in the model's order, and returns new arrays in the model's "
           "order.")
      .def_prop_ro("threads", &SharedVM::threads, "How many threads compute.");

  module.def("load", &Executable::load, "path"_a, release_gil,
             "Reads a saved executable. It holds native code: load only files that you trust.");
  module.def("compile", compile_model);
}

}  // namespace
}  // namespace supple::python

NB_MODULE(_native, module) { supple::python::define_module(module); }
