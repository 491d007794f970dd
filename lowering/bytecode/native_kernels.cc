// Collects the kernels that run on the host, each once however often it is launched. Each gets a
// unique linker symbol that starts with `kernel_`, so that it can't clash with libc or libm.

#include "lowering/bytecode/native_kernels.h"

#include <cctype>

#include "ir/loops/counts.h"
#include "ir/loops/rewrite.h"
#include "ir/text/printing.h"

namespace supple {

void NativeKernels::begin_function() {
  for (const loops::KernelRef& kernel : all_)
    earlier_.emplace(text::kernel_text(*kernel, ""), kernel);
}

loops::KernelRef NativeKernels::native_form(const loops::KernelRef& kernel) {
  loops::KernelRef& form = forms_[kernel];
  if (form) return form;
  loops::Kernel native = loops::with_parallel_loop(*kernel);
  native.work = loops::work_of(native);
  if (!earlier_.empty()) {
    const auto same = earlier_.find(text::kernel_text(native, ""));
    if (same != earlier_.end()) return form = same->second;
  }

  std::string stem = kernel->name.starts_with("kernel_") ? kernel->name : "kernel_" + kernel->name;
  std::ranges::replace_if(stem, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  native.name = stem;
  for (int64_t number = 1; !names_.insert(native.name).second; ++number)
    native.name = fmt::format("{}_{}", stem, number);
  return form = all_.emplace_back(std::make_shared<const loops::Kernel>(std::move(native)));
}

}  // namespace supple
