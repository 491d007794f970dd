#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "ir/kernel.h"

namespace supple {

/// The kernels of one executable that run on the host.
class NativeKernels {
 public:
  /// Adds it, if it is new, in the form that the linker needs: its name is unique and none of
  /// libc's, and it has a parallel loop and an estimate of its work. One written by hand may lack
  /// all these.
  loops::KernelRef native_form(const loops::KernelRef& kernel);
  /// Each function is scheduled alone, so the next one's kernels are compared with those so far.
  void begin_function();
  const std::vector<loops::KernelRef>& all() const { return all_; }

 private:
  std::vector<loops::KernelRef> all_;
  std::unordered_map<loops::KernelRef, loops::KernelRef> forms_;
  std::unordered_set<std::string> names_;
  /// Those of the earlier functions, by their text.
  std::unordered_map<std::string, loops::KernelRef> earlier_;
};

}  // namespace supple
