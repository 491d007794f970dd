#include "vm/host/native_code.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cerrno>
#include <system_error>

#include "support/host/descriptor.h"
#include "support/host/fork.h"
#include "support/target.h"

namespace supple::vm {
namespace {

void check_processor(const Program& program) {
  if (program.architecture != host_architecture()) {
    fail("the executable was compiled for {}, but this machine is {}", program.architecture,
         host_architecture());
  }
  std::vector<std::string> present = host_features();
  std::string missing;
  for (const std::string& feature : program.cpu_features) {
    if (std::ranges::count(present, feature) == 0)
      missing += (missing.empty() ? "" : ", ") + feature;
  }
  if (!missing.empty()) {
    fail(
        "the executable was compiled for the CPU {}, and needs features that this one lacks: {}\n"
        "note: compile it on this machine, or name an older CPU with --cpu",
        program.cpu, missing);
  }
}

/// Kernels leave functions such as `pow` undefined. A host like Python may have loaded libm
/// privately or not at all.
void expose_math_library() {
  static void* const libm = dlopen(LIBM_SO, RTLD_NOW | RTLD_GLOBAL);
  if (!libm) fail("cannot load {}", LIBM_SO);
}

/// The dynamic loader knows a library by its path, and would hand out an earlier one if the
/// descriptor's number were all that told them apart. So the path also spells the file's inode.
std::string unique_path(const Descriptor& file) {
  struct stat status{};
  fstat(file.number(), &status);
  std::string path = "/proc/self/fd/";
  for (ino_t bits = status.st_ino; bits != 0; bits /= 2) path += bits % 2 == 1 ? "./" : "/";
  return path + std::to_string(file.number());
}

}  // namespace

NativeCode::NativeCode(const Program& program) {
  check_processor(program);
  functions_.resize(program.kernels.size());
  if (program.native_code.empty()) return;
  expose_math_library();

  const Descriptor image(memfd_create("supple-kernels", MFD_CLOEXEC));
  if (!image.is_open() || !image.write(program.native_code)) {
    fail("cannot load the kernels: {}", std::generic_category().message(errno));
  }
  const ForkDelay loader_in_use;
  handle_.reset(dlopen(unique_path(image).c_str(), RTLD_NOW | RTLD_LOCAL));
  if (!handle_) fail("cannot load the kernels: {}", dlerror());

  for (size_t i = 0; i < functions_.size(); ++i) {
    const KernelInfo& kernel = program.kernels[i];
    if (!kernel.is_host_code()) continue;
    void* address = dlsym(handle_.get(), kernel.symbol.c_str());
    if (!address) fail("cannot load the kernels: \"{}\" is not defined", kernel.symbol);
    functions_[i] = reinterpret_cast<KernelFunction>(address);
  }
}

void NativeCode::Unload::operator()(void* handle) const {
  const ForkDelay loader_in_use;
  dlclose(handle);
}

}  // namespace supple::vm
