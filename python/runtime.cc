// The module supple._runtime.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "python/arrays.h"
#include "python/device_arrays.h"
#include "python/docstrings.h"
#include "python/executable.h"
#include "python/interrupts.h"
#include "python/module.h"
#include "python/seats.h"
#include "support/checksum.h"
#include "vm/format/file_format.h"
#include "vm/host/cpu_count.h"
#include "vm/machine/inputs.h"
#include "vm/machine/outputs.h"
#include "vm/version.h"
#include "vm/vm.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace supple::python {
namespace {

namespace fs = std::filesystem;

void raise_error(const std::exception_ptr& thrown, void* type) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    PyErr_SetObject(static_cast<PyObject*>(type), to_str(error.what()).ptr());
  }
}

/// Tells contents apart by accident, not against an adversary.
std::string digest_of(const std::function<void(const ByteSink&)>& produce) {
  const WithoutGil released;
  size_t length = 0;
  const uint64_t checksum = checksum_of([&](const ByteSink& sink) {
    produce([&](std::string_view piece) {
      length += piece.size();
      sink(piece);
    });
  });
  return fmt::format("{:016x}{:x}", checksum, length);
}

/// Libraries call the default stream 0, but to VMOptions that means none.
void* stream_from(std::optional<uintptr_t> handle) {
  constexpr uintptr_t legacy_stream = 1;
  return handle ? reinterpret_cast<void*>(std::max(*handle, legacy_stream)) : nullptr;
}

/// A VM that takes and gives NumPy arrays, and that several threads may call.
class SharedVM {
 public:
  SharedVM(const Compiled& compiled, int threads, std::optional<int64_t> memory_limit,
           const std::optional<fs::path>& shape_log, int device, std::optional<uintptr_t> stream)
      : vm_(compiled.executable, {.threads = threads,
                                  .memory_limit = memory_limit.value_or(0),
                                  .shape_log = shape_log.value_or(""),
                                  .device = device,
                                  .stream = stream_from(stream)}),
        program_(compiled.executable.program()) {
    if (memory_limit == 0) fail("memory_limit must be above 0, or None for no limit");
    for (const vm::Port& port : program_.inputs) names_.push_back(to_str(port.name));
  }

  nb::list run(nb::handle inputs, nb::handle out, std::optional<double> timeout) {
    if (timeout && !(*timeout > 0)) fail("timeout must be above 0, or None for no limit");
    // Holding the arrays keeps them alive whatever other threads do to `inputs`.
    std::vector<nb::object> arrays = values_in_order(inputs);
    if (!out.is_none()) return run_into(arrays, out, timeout);
    DeviceArrays on_device;
    std::vector<Datum> data;
    data.reserve(arrays.size());
    for (size_t i = 0; i < arrays.size(); ++i)
      data.push_back(datum_from(arrays[i], program_.inputs[i], on_device));
    const std::vector<Datum> outputs = call(on_device, timeout, [&] { return vm_.run_data(data); });
    nb::list results;
    for (size_t i = 0; i < outputs.size(); ++i)
      results.append(to_python(outputs[i], program_.outputs[i].name));
    return results;
  }

  void cancel() { vm_.cancel(); }

  void release_memory() {
    in_turn([&] { vm_.release_memory(); });
  }

  nb::dict memory_usage() {
    const MemoryUsage usage = in_turn([&] { return vm_.memory_usage(); });
    nb::dict sizes;
    sizes["held_bytes"] = usage.held_bytes;
    sizes["arena_bytes"] = usage.arena_bytes;
    sizes["heap_bytes"] = usage.heap_bytes;
    sizes["needed_bytes"] = usage.needed_bytes;
    return sizes;
  }

  int threads() const { return vm_.threads(); }

 private:
  /// Waits for other threads' calls, and runs `action`.
  template <class Action>
  std::invoke_result_t<Action> in_turn(const Action& action) {
    const Turns::Held turn(turns_, "this VM", Turns::Held::Briefly());
    return action();
  }

  /// The same for a call of the model, without the GIL. The wait counts towards `timeout`.
  template <class Action>
  std::invoke_result_t<Action> call(const DeviceArrays& on_device, std::optional<double> timeout,
                                    const Action& action) {
    const Turns::Held turn(turns_, "this VM", timeout);
    vm_.set_time_limit(timeout ? *timeout - turn.seconds_waited() : 0);
    for (void* stream : on_device.streams()) vm_.order_after(stream);
    return action();
  }

  nb::list run_into(std::vector<nb::object>& arrays, nb::handle out,
                    std::optional<double> timeout) {
    if (!PyList_Check(out.ptr()) && !PyTuple_Check(out.ptr())) {
      throw nb::type_error("out must be a list of arrays, in the order of the model's outputs");
    }
    vm::check_only_tensors(program_);
    auto results = nb::steal<nb::list>(PySequence_List(out.ptr()));
    if (!results.is_valid()) throw nb::python_error();
    vm::check_output_count(program_.outputs, results.size());
    DeviceArrays on_device;
    std::vector<Tensor> inputs;
    inputs.reserve(arrays.size());
    for (size_t i = 0; i < arrays.size(); ++i) {
      inputs.push_back(std::get<Tensor>(datum_from(arrays[i], program_.inputs[i], on_device)));
    }
    std::vector<Tensor> outputs;
    outputs.reserve(results.size());
    for (size_t i = 0; i < results.size(); ++i) {
      const vm::Port& port = program_.outputs[i];
      std::optional<Tensor> output = on_device.view_output(results[i], port);
      if (!output) {
        arrays.push_back(through_dlpack(results[i]));
        output = view_as_output(arrays.back(), port.name);
      }
      outputs.push_back(std::move(*output));
    }
    call(on_device, timeout, [&] { vm_.run_into(inputs, outputs); });
    return results;
  }

  // These two replace `value` with what keeps the result's elements alive.

  static Tensor tensor_from(nb::object& value, const vm::Port& port, DeviceArrays& on_device) {
    if (std::optional<Tensor> tensor = on_device.view_input(value, port)) return std::move(*tensor);
    value = dense_array(value);
    return view_as_tensor(value, "input", port.name);
  }

  static Datum datum_from(nb::object& value, const vm::Port& port, DeviceArrays& on_device) {
    if (port.array && value.is_none()) return {};
    if (!port.array || port.array == ArrayForm::Optional)
      return tensor_from(value, port, on_device);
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

  static nb::object to_python(const Datum& output, const std::string& name) {
    if (const auto* tensor = std::get_if<Tensor>(&output)) return view_as_array(*tensor, name);
    const auto* tensors = std::get_if<std::vector<Tensor>>(&output);
    if (tensors == nullptr) return nb::none();
    nb::list arrays;
    for (const Tensor& tensor : *tensors) arrays.append(view_as_array(tensor, name));
    return arrays;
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
    if (sleeping_at_exit([&] { return PyDict_Update(copy.ptr(), inputs.ptr()); }) < 0)
      throw nb::python_error();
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
  Turns turns_;
};

void define_module(nb::module_& module) {
  import_numpy();
  InterruptibleWork::find_main_thread();
  WithoutGil::watch_process();
  nb::set_leak_warnings(false);  // Python never frees what a daemon thread holds at exit
  module.attr("version") = version();

  // The translator below needs this reference for as long as the process lives.
  nb::handle error =
      PyErr_NewExceptionWithDoc("supple.Error", doc::error, PyExc_Exception, nullptr);
  module.attr("Error") = error;
  nb::register_exception_translator(raise_error, error.ptr());

  define_executable(module);

  nb::class_<SharedVM>(module, "VM", doc::virtual_machine)
      .def(nb::init<const Compiled&, int, std::optional<int64_t>, const std::optional<fs::path>&,
                    int, std::optional<uintptr_t>>(),
           "executable"_a, "threads"_a = 0, nb::kw_only(), "memory_limit"_a = nb::none(),
           "shape_log"_a = nb::none(), "device"_a = 0, "stream"_a = nb::none())
      .def("run", &SharedVM::run, "inputs"_a, nb::kw_only(), "out"_a = nb::none(),
           "timeout"_a = nb::none(), doc::run)
      .def("cancel", &SharedVM::cancel,
           "Makes the call in progress, if any, raise `Error`. Any thread may call this.")
      .def("release_memory", &SharedVM::release_memory,
           "Frees the arena and the pool. The next call allocates them again.")
      .def("memory_usage", &SharedVM::memory_usage, doc::memory_usage)
      .def_prop_ro("threads", &SharedVM::threads,
                   "The number of threads that compute, including the caller's.");

  nb::class_<Seats>(module, "Seats")
      .def(nb::init<int>())
      .def("hold", &Seats::hold)
      .def("is_taken", &Seats::is_taken)
      .def_prop_ro("callers", &Seats::callers);
  module.def("usable_cpus", vm::usable_cpus);
  module.def("digest", [](const nb::bytes& content) {
    const std::string_view bytes(content.c_str(), content.size());
    return digest_of([&](const ByteSink& sink) { sink(bytes); });
  });
  module.def("digest_file", [](const fs::path& path) {
    return digest_of([&](const ByteSink& sink) { read_file(path, sink); });
  });
}

}  // namespace
}  // namespace supple::python

NB_MODULE(_runtime, module) { supple::python::define_module(module); }
