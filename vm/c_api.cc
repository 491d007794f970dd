#include "vm/c_api.h"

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
  explicit Ports(const std::vector<vm::Port>& ports) : shapes_(ports.size()), texts_(ports.size()) {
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

  const supple_port* list(size_t* count) const {
    if (count != nullptr) *count = ports_.size();
    return ports_.data();
  }

 private:
  std::vector<std::vector<int64_t>> shapes_;
  std::vector<std::vector<const char*>> texts_;
  std::vector<supple_port> ports_;
};

const Ports& no_ports() {
  static const Ports none({});
  return none;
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

std::vector<Tensor> views_of(const supple_tensor* tensors, const std::vector<vm::Port>& ports,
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
  explicit supple_executable(supple::Executable loaded)
      : executable(std::move(loaded)),
        inputs(executable.program().inputs),
        outputs(executable.program().outputs) {
    supple::vm::check_only_tensors(executable.program());
  }

  supple::Executable executable;
  supple::Ports inputs;
  supple::Ports outputs;
};

struct supple_vm {
  const supple::vm::Program& program() const { return vm.executable().program(); }

  std::vector<supple::Tensor> view_inputs(const supple_tensor* inputs, size_t input_count,
                                          size_t output_count) const {
    supple::vm::check_input_count(program().inputs, input_count);
    supple::vm::check_output_count(program().outputs, output_count);
    return supple::views_of(inputs, program().inputs, "input");
  }

  supple::VM vm;
};
// NOLINTEND(readability-identifier-naming)

using supple::guarded;
using supple::present;

namespace {

supple_status load(const char* path, supple::LoadOptions options, supple_executable** executable) {
  return guarded([&] {
    present(executable, "executable");
    *executable = new supple_executable(supple::Executable::load(present(path, "path"), options));
  });
}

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
  return (executable != nullptr ? executable->inputs : supple::no_ports()).list(count);
}

const supple_port* supple_outputs(const supple_executable* executable, size_t* count) {
  return (executable != nullptr ? executable->outputs : supple::no_ports()).list(count);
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
  return guarded([&] {
    if (output_count > 0) present(outputs, "outputs");
    const auto views = present(vm, "vm")->view_inputs(inputs, input_count, output_count);
    std::vector<std::unique_ptr<supple::Tensor>> owners;
    for (supple::Tensor& result : vm->vm.run(views))
      owners.push_back(std::make_unique<supple::Tensor>(std::move(result)));
    for (size_t i = 0; i < output_count; ++i) {
      supple::Tensor* owner = owners[i].release();
      outputs[i] = {static_cast<int32_t>(owner->dtype()), static_cast<int32_t>(owner->rank()),
                    owner->shape().data(), owner->data(), owner};
    }
  });
}

supple_status supple_run_into(supple_vm* vm, const supple_tensor* inputs, size_t input_count,
                              const supple_tensor* outputs, size_t output_count) {
  return guarded([&] {
    const auto views = present(vm, "vm")->view_inputs(inputs, input_count, output_count);
    vm->vm.run_into(views, supple::views_of(outputs, vm->program().outputs, "output"));
  });
}

void supple_tensor_free(supple_tensor* tensor) {
  if (tensor == nullptr || tensor->owner == nullptr) return;
  delete static_cast<supple::Tensor*>(tensor->owner);
  *tensor = {};
}

void supple_cancel(supple_vm* vm) {
  if (vm != nullptr) vm->vm.cancel();
}

supple_status supple_set_time_limit(supple_vm* vm, double seconds) {
  return guarded([&] { present(vm, "vm")->vm.set_time_limit(seconds); });
}
