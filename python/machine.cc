#include "python/machine.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "python/arguments.h"
#include "python/arrays.h"
#include "python/docstrings.h"
#include "python/executable.h"
#include "python/interrupts.h"
#include "python/module.h"
#include "python/state.h"
#include "vm/machine/inputs.h"
#include "vm/machine/outputs.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace supple::python {
namespace {

namespace fs = std::filesystem;
using Objects = std::vector<nb::object>;

/// Libraries call the default stream 0, but to VMOptions that means none.
void* stream_from(std::optional<uintptr_t> handle) {
  constexpr uintptr_t legacy_stream = 1;
  return handle ? reinterpret_cast<void*>(std::max(*handle, legacy_stream)) : nullptr;
}

/// What a call has besides its inputs and outputs.
struct CallSettings {
  const vm::FunctionInfo& function;
  SharedState* state;
  std::optional<double> timeout;
};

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
    for (const vm::FunctionInfo& function : program_.functions)
      orders_.emplace_back(function.inputs());
  }

  const vm::Program& program() const { return program_; }

  nb::list run(nb::handle inputs, nb::handle out, const CallSettings& settings) {
    if (settings.timeout && !(*settings.timeout > 0))
      fail("timeout must be above 0, or None for no limit");
    // Holding the arrays keeps them alive whatever other threads do to `inputs`.
    Objects arrays = order_of(settings.function).of(inputs);
    return out.is_none() ? run_data(arrays, settings) : run_into(arrays, out, settings);
  }

  /// A model may have an input called "state", so the value's type tells which is meant.
  nb::object call(const vm::FunctionInfo& function, const nb::args& positional, nb::kwargs& named) {
    nb::object state = nb::none();
    if (named.contains("state")) {
      const nb::object given = named["state"];
      const bool is_input = std::ranges::count(function.inputs(), "state", &vm::Port::name) > 0;
      if (nb::isinstance<SharedState>(given) || !is_input) {
        if (!given.is_none() && !nb::isinstance<SharedState>(given))
          throw nb::type_error("state must be a supple.State, which new_state makes");
        state = given;
        nb::del(named["state"]);
      }
    }
    for (const char* keyword : {"out", "timeout"}) {
      if (named.contains(keyword) &&
          std::ranges::count(function.inputs(), keyword, &vm::Port::name) == 0)
        fail("there is no input \"{0}\"\nnote: {0}= is a keyword of run", keyword);
    }
    Objects arrays = order_of(function).of(positional, named);
    const nb::list results = run_data(arrays, {function, nb::cast<SharedState*>(state), {}});
    return results.size() == 1 ? nb::object(results[0]) : nb::tuple(results);
  }

  SharedState new_state(nb::handle initial) const { return {vm_, initial}; }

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
    if (!program_.state.empty()) sizes["state_bytes"] = usage.state_bytes;
    return sizes;
  }

  int threads() const { return vm_.threads(); }

 private:
  const InputOrder& order_of(const vm::FunctionInfo& function) const {
    return orders_[&function - program_.functions.data()];
  }

  /// Waits for other threads' calls, and runs `action`.
  template <class Action>
  std::invoke_result_t<Action> in_turn(const Action& action) {
    const Turns::Held turn(turns_, "this VM", Turns::Held::Briefly());
    return action();
  }

  /// The same for a call of the model, without the GIL. The wait counts towards the timeout.
  template <class Action>
  auto call_in_turn(const DeviceArrays& on_device, const CallSettings& settings,
                    const Action& action) {
    std::optional<SharedState::Claim> claim;
    if (settings.state != nullptr) claim.emplace(*settings.state);
    const Turns::Held turn(turns_, "this VM", settings.timeout);
    vm_.set_time_limit(settings.timeout ? *settings.timeout - turn.seconds_waited() : 0);
    for (void* stream : on_device.streams()) vm_.order_after(stream);
    return action(vm_[settings.function.name], claim ? StateRef(claim->state()) : StateRef());
  }

  nb::list run_data(Objects& arrays, const CallSettings& settings) {
    const vm::FunctionInfo& info = settings.function;
    // Nothing may fail once the state has advanced.
    if (settings.state != nullptr) {
      for (const vm::Port& port : info.outputs()) check_numpy_has(port.dtype, port.name);
    }
    DeviceArrays on_device;
    std::vector<Datum> data;
    data.reserve(arrays.size());
    for (size_t i = 0; i < arrays.size(); ++i)
      data.push_back(datum_from(arrays[i], info.params[i], on_device));
    const std::vector<Datum> outputs = call_in_turn(
        on_device, settings,
        [&](VMFunction function, StateRef state) { return function.run_data(data, state); });
    nb::list results;
    for (size_t i = 0; i < outputs.size(); ++i)
      results.append(to_python(outputs[i], info.results[i].name));
    return results;
  }

  nb::list run_into(Objects& arrays, nb::handle out, const CallSettings& settings) {
    if (!PyList_Check(out.ptr()) && !PyTuple_Check(out.ptr())) {
      throw nb::type_error("out must be a list of arrays, in the order of the model's outputs");
    }
    const vm::FunctionInfo& info = settings.function;
    vm::check_only_tensors(info);
    auto results = nb::steal<nb::list>(PySequence_List(out.ptr()));
    if (!results.is_valid()) throw nb::python_error();
    vm::check_output_count(info.outputs(), results.size());
    DeviceArrays on_device;
    std::vector<Tensor> inputs;
    inputs.reserve(arrays.size());
    for (size_t i = 0; i < arrays.size(); ++i) {
      inputs.push_back(std::get<Tensor>(datum_from(arrays[i], info.params[i], on_device)));
    }
    std::vector<Tensor> outputs;
    outputs.reserve(results.size());
    for (size_t i = 0; i < results.size(); ++i) {
      const vm::Port& port = info.results[i];
      std::optional<Tensor> output = on_device.view_output(results[i], port);
      if (!output) {
        arrays.push_back(through_dlpack(results[i]));
        output = view_as_output(arrays.back(), port.name);
      }
      outputs.push_back(std::move(*output));
    }
    call_in_turn(on_device, settings, [&](VMFunction function, StateRef state) {
      function.run_into(inputs, outputs, state);
    });
    return results;
  }

  VM vm_;
  const vm::Program& program_;
  std::vector<InputOrder> orders_;
  Turns turns_;
};

/// Python's `Function`. It keeps its VM alive.
struct BoundFunction {
  SharedVM& vm;
  const vm::FunctionInfo& info;
};

BoundFunction bound(SharedVM& vm) { return {vm, vm.program().function()}; }
BoundFunction bound(BoundFunction& function) { return function; }

/// A VM stands for its function "main".
template <class Callable>
nb::class_<Callable>& define_calls(nb::class_<Callable>& type, const char* run_doc,
                                   const char* call_doc) {
  return type
      .def(
          "run",
          [](Callable& callable, nb::handle inputs, SharedState* state, nb::handle out,
             std::optional<double> timeout) {
            const BoundFunction function = bound(callable);
            return function.vm.run(inputs, out, {function.info, state, timeout});
          },
          "inputs"_a, nb::kw_only(), "state"_a = nb::none(), "out"_a = nb::none(),
          "timeout"_a = nb::none(), run_doc)
      .def(
          "__call__",
          [](Callable& callable, const nb::args& positional, nb::kwargs named) {
            const BoundFunction function = bound(callable);
            return function.vm.call(function.info, positional, named);
          },
          call_doc);
}

}  // namespace

void define_machine(nb::module_& module) {
  nb::class_<BoundFunction> function(module, "Function",
                                     "One function of a VM, as `vm[name]` gives it.");
  define_calls(function, "Runs the function once, as `VM.run` does.",
               "Runs the function once, as calling a `VM` does.")
      .def_prop_ro(
          "name", [](const BoundFunction& self) { return to_str(self.info.name); },
          "Its name in the executable.")
      .def("__repr__", [](const BoundFunction& self) {
        return to_str("<supple.Function " + self.info.name + describe_signature(self.info) + ">");
      });

  nb::class_<SharedVM> machine(module, "VM", doc::virtual_machine);
  machine.def(nb::init<const Compiled&, int, std::optional<int64_t>, const std::optional<fs::path>&,
                       int, std::optional<uintptr_t>>(),
              "executable"_a, "threads"_a = 0, nb::kw_only(), "memory_limit"_a = nb::none(),
              "shape_log"_a = nb::none(), "device"_a = 0, "stream"_a = nb::none());
  define_calls(machine, doc::run, doc::call)
      .def(
          "__getitem__",
          [](SharedVM& vm, const std::string& name) {
            return BoundFunction{vm, vm.program().function(name)};
          },
          "name"_a, nb::keep_alive<0, 1>(), doc::function)
      .def(
          "__iter__",
          [](SharedVM& vm) {
            nb::list names;
            for (const vm::FunctionInfo& each : vm.program().functions)
              names.append(to_str(each.name));
            return nb::iter(names);
          },
          "Iterates over the names of its functions.")
      .def("new_state", &SharedVM::new_state, "initial"_a = nb::none(), doc::new_state)
      .def("cancel", &SharedVM::cancel,
           "Makes the call in progress, if any, raise `Error`. Any thread may call this.")
      .def("release_memory", &SharedVM::release_memory,
           "Frees the arena and the pool. The next call allocates them again.")
      .def("memory_usage", &SharedVM::memory_usage, doc::memory_usage)
      .def_prop_ro("threads", &SharedVM::threads,
                   "The number of threads that compute, including the caller's.");
}

}  // namespace supple::python
