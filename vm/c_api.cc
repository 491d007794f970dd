#include "vm/c_api.h"

#include <deque>

#include "vm/format/file_format.h"
#include "vm/machine/inputs.h"
#include "vm/machine/outputs.h"
#include "vm/version.h"
#include "vm/vm.h"

namespace supple {
namespace {

static_assert(SUPPLE_I64 == static_cast<int>(DType::I64) &&
              SUPPLE_F16 == static_cast<int>(DType::F16) &&
              SUPPLE_F64 == static_cast<int>(DType::F64));

thread_local std::string last_error;

supple_status report(supple_status status, const char* message) noexcept {
  try {
    last_error = message;
  } catch (const std::bad_alloc&) {
    last_error = "out of memory";  // fits any string's own room
  }
  return status;
}

template <class Action>
supple_status guarded(const Action& action) noexcept {
  try {
    action();
    return SUPPLE_OK;
  } catch (const Error& error) {
    return report(SUPPLE_ERROR, error.what());
  } catch (const std::bad_alloc&) {
    return report(SUPPLE_ERROR, "out of memory");
  } catch (const std::exception& error) {
    return report(SUPPLE_INTERNAL_ERROR, error.what());
  }
}

template <class T>
T* present(T* pointer, const char* name) {
  if (pointer == nullptr) fail("the argument \"{}\" is null", name);
  return pointer;
}

/// Ports as C sees them. They point into the program.
class Ports {
 public:
  explicit Ports(std::span<const vm::Port> ports) : shapes_(ports.size()), texts_(ports.size()) {
    for (size_t i = 0; i < ports.size(); ++i) {
      for (const vm::Axis& axis : ports[i].axes) {
        shapes_[i].push_back(axis.size);
        texts_[i].push_back(axis.text.c_str());
      }
      ports_.push_back({ports[i].name.c_str(), static_cast<int32_t>(ports[i].dtype),
                        static_cast<int32_t>(shapes_[i].size()), shapes_[i].data(),
                        texts_[i].data()});
    }
  }

  std::span<const supple_port> all() const { return ports_; }

 private:
  std::vector<std::vector<int64_t>> shapes_;
  std::vector<std::vector<const char*>> texts_;
  std::vector<supple_port> ports_;
};

/// Hands over a tensor that `supple_tensor_free` frees.
supple_tensor released(std::unique_ptr<Tensor> tensor) {
  Tensor* owner = tensor.release();
  return {static_cast<int32_t>(owner->dtype()), static_cast<int32_t>(owner->rank()),
          owner->shape().data(), owner->data(), owner};
}

template <class T>
const T* listed(const T* items, size_t length, size_t* count) {
  if (count != nullptr) *count = length;
  return items;
}

Tensor view_of(const supple_tensor& tensor) {
  if (tensor.dtype < SUPPLE_BOOL || tensor.dtype > SUPPLE_F64)
    fail("{} is not an element type", tensor.dtype);
  if (tensor.rank < 0) fail("its rank is {}", tensor.rank);
  if (tensor.rank > 0 && tensor.shape == nullptr) fail("its shape is null");
  Tensor view(static_cast<DType>(tensor.dtype), {tensor.shape, tensor.shape + tensor.rank},
              tensor.data);
  if (view.size() > 0 && tensor.data == nullptr) fail("its data is null");
  return view;
}

std::vector<Tensor> views_of(const supple_tensor* tensors, std::span<const vm::Port> ports,
                             const char* role) {
  std::vector<Tensor> views;
  views.reserve(ports.size());
  for (size_t i = 0; i < ports.size(); ++i) {
    try {
      if (tensors == nullptr) fail("the array of tensors is null");
      views.push_back(view_of(tensors[i]));
    } catch (const Error& error) {
      fail("{} \"{}\": {}", role, ports[i].name, error.what());
    }
  }
  return views;
}

VMOptions options_from(const supple_vm_options* options) {
  if (options == nullptr) return {};
  // When the struct grows, its earlier sizes must stay valid.
  if (options->size != sizeof(supple_vm_options)) {
    fail(
        "the options have the size {}, not {}\n"
        "note: start from SUPPLE_VM_OPTIONS, in a header that is no newer than the library",
        options->size, sizeof(supple_vm_options));
  }
  return {.threads = options->threads,
          .memory_limit = options->memory_limit,
          .device = options->device};
}

}  // namespace
}  // namespace supple

// NOLINTBEGIN(readability-identifier-naming): these are C's names
struct supple_executable {
  explicit supple_executable(supple::Executable loaded) : executable(std::move(loaded)) {
    const supple::vm::Program& program = executable.program();
    for (const supple::vm::FunctionInfo& function : program.functions) {
      supple::vm::check_only_tensors(function);
      const auto inputs = ports.emplace_back(function.inputs()).all();
      const auto outputs = ports.emplace_back(function.outputs()).all();
      functions.push_back(
          {function.name.c_str(), inputs.data(), inputs.size(), outputs.data(), outputs.size()});
      if (function.name == "main" || program.functions.size() == 1) main = functions.back();
    }
    for (const supple::vm::StateInfo& tensor : program.state)
      state.push_back(ports.emplace_back(std::span(&tensor.port, 1)).all()[0]);
  }

  supple::Executable executable;
  std::deque<supple::Ports> ports;
  std::vector<supple_function> functions;
  supple_function main{};
  std::vector<supple_port> state;
};

struct supple_vm {
  supple::VM vm;
};

struct supple_state {
  supple::State state;
};
// NOLINTEND(readability-identifier-naming)

using supple::guarded;
using supple::listed;
using supple::present;

namespace {

supple_status load(const char* path, supple::LoadOptions options, supple_executable** executable) {
  return guarded([&] {
    present(executable, "executable");
    *executable = new supple_executable(supple::Executable::load(present(path, "path"), options));
  });
}

/// The arguments of a call, checked.
struct CheckedCall {
  CheckedCall(supple_vm* vm, const char* name, supple_state* given, const supple_tensor* tensors,
              size_t input_count, size_t output_count)
      : function(present(vm, "vm")->vm[present(name, "function")]),
        info(vm->vm.executable().program().function(name)) {
    supple::vm::check_input_count(info.inputs(), input_count);
    supple::vm::check_output_count(info.outputs(), output_count);
    inputs = supple::views_of(tensors, info.inputs(), "input");
    if (given != nullptr) state = given->state;
  }

  supple::VMFunction function;
  const supple::vm::FunctionInfo& info;
  std::vector<supple::Tensor> inputs;
  supple::StateRef state;
};

}  // namespace

const char* supple_version() { return supple::version(); }

const char* supple_last_error() { return supple::last_error.c_str(); }

supple_status supple_load(const char* path, supple_executable** executable) {
  return load(path, {}, executable);
}

supple_status supple_load_mmap(const char* path, supple_executable** executable) {
  return load(path, {.mmap = true}, executable);
}

supple_status supple_load_bytes(const void* bytes, size_t size, supple_executable** executable) {
  return guarded([&] {
    present(executable, "executable");
    const std::string_view content(static_cast<const char*>(present(bytes, "bytes")), size);
    *executable = new supple_executable(supple::Executable(supple::vm::copy_program(content)));
  });
}

void supple_executable_free(supple_executable* executable) { delete executable; }

const supple_port* supple_inputs(const supple_executable* executable, size_t* count) {
  const supple_function main = executable != nullptr ? executable->main : supple_function{};
  return listed(main.inputs, main.input_count, count);
}

const supple_port* supple_outputs(const supple_executable* executable, size_t* count) {
  const supple_function main = executable != nullptr ? executable->main : supple_function{};
  return listed(main.outputs, main.output_count, count);
}

const supple_function* supple_functions(const supple_executable* executable, size_t* count) {
  if (executable == nullptr) return listed<supple_function>(nullptr, 0, count);
  return listed(executable->functions.data(), executable->functions.size(), count);
}

const supple_port* supple_state_tensors(const supple_executable* executable, size_t* count) {
  if (executable == nullptr) return listed<supple_port>(nullptr, 0, count);
  return listed(executable->state.data(), executable->state.size(), count);
}

supple_status supple_vm_create(const supple_executable* executable,
                               const supple_vm_options* options, supple_vm** vm) {
  return guarded([&] {
    present(vm, "vm");
    *vm = new supple_vm{
        supple::VM(present(executable, "executable")->executable, supple::options_from(options))};
  });
}

void supple_vm_free(supple_vm* vm) { delete vm; }

supple_status supple_run(supple_vm* vm, const supple_tensor* inputs, size_t input_count,
                         supple_tensor* outputs, size_t output_count) {
  return supple_call(vm, "main", nullptr, inputs, input_count, outputs, output_count);
}

supple_status supple_run_into(supple_vm* vm, const supple_tensor* inputs, size_t input_count,
                              const supple_tensor* outputs, size_t output_count) {
  return supple_call_into(vm, "main", nullptr, inputs, input_count, outputs, output_count);
}

supple_status supple_call(supple_vm* vm, const char* function, supple_state* state,
                          const supple_tensor* inputs, size_t input_count, supple_tensor* outputs,
                          size_t output_count) {
  return guarded([&] {
    if (output_count > 0) present(outputs, "outputs");
    CheckedCall call(vm, function, state, inputs, input_count, output_count);
    // Nothing may fail once the state has advanced.
    std::vector<std::unique_ptr<supple::Tensor>> owners(output_count);
    for (auto& owner : owners) owner = std::make_unique<supple::Tensor>();
    std::vector<supple::Tensor> results = call.function.run(call.inputs, call.state);
    for (size_t i = 0; i < output_count; ++i) {
      *owners[i] = std::move(results[i]);
      outputs[i] = supple::released(std::move(owners[i]));
    }
  });
}

supple_status supple_call_into(supple_vm* vm, const char* function, supple_state* state,
                               const supple_tensor* inputs, size_t input_count,
                               const supple_tensor* outputs, size_t output_count) {
  return guarded([&] {
    CheckedCall call(vm, function, state, inputs, input_count, output_count);
    call.function.run_into(call.inputs, supple::views_of(outputs, call.info.outputs(), "output"),
                           call.state);
  });
}

void supple_tensor_free(supple_tensor* tensor) {
  if (tensor == nullptr || tensor->owner == nullptr) return;
  delete static_cast<supple::Tensor*>(tensor->owner);
  *tensor = {};
}

supple_status supple_state_create(const supple_vm* vm, const char* const* names,
                                  const supple_tensor* tensors, size_t count,
                                  supple_state** state) {
  return guarded([&] {
    present(state, "state");
    std::map<std::string, supple::Tensor> initial;
    for (size_t i = 0; i < count; ++i) {
      const std::string name = present(present(names, "names")[i], "names[i]");
      supple::with_context(fmt::format("state \"{}\"", name), [&] {
        if (!initial.emplace(name, supple::view_of(present(tensors, "tensors")[i])).second)
          supple::fail("it is given twice");
      });
    }
    *state = new supple_state{present(vm, "vm")->vm.new_state(initial)};
  });
}

supple_status supple_state_copy(const supple_state* state, supple_state** copy) {
  return guarded([&] {
    present(copy, "copy");
    *copy = new supple_state{present(state, "state")->state.copy()};
  });
}

void supple_state_free(supple_state* state) { delete state; }

supple_status supple_state_read(const supple_state* state, const char* name,
                                supple_tensor* tensor) {
  return guarded([&] {
    present(tensor, "tensor");
    *tensor = supple::released(std::make_unique<supple::Tensor>(
        present(state, "state")->state.read(present(name, "name"))));
  });
}

supple_status supple_state_reset(supple_state* state) {
  return guarded([&] { present(state, "state")->state.reset(); });
}

supple_status supple_state_length(const supple_state* state, int64_t* length) {
  return guarded([&] { *present(length, "length") = present(state, "state")->state.length(); });
}

supple_status supple_state_truncate(supple_state* state, int64_t length) {
  return guarded([&] { present(state, "state")->state.truncate(length); });
}

supple_status supple_state_reorder(supple_state* state, const int64_t* rows, size_t count,
                                   int32_t axis) {
  return guarded([&] {
    if (count > 0) present(rows, "rows");
    present(state, "state")
        ->state.reorder({rows, rows + count}, axis == -1 ? std::nullopt : std::optional(axis));
  });
}

void supple_cancel(supple_vm* vm) {
  if (vm != nullptr) vm->vm.cancel();
}

supple_status supple_set_time_limit(supple_vm* vm, double seconds) {
  return guarded([&] { present(vm, "vm")->vm.set_time_limit(seconds); });
}
