#pragma once

#include <string>
#include <vector>

#include "ir/kernel.h"
#include "lowering/llvm/listing.h"
#include "support/target.h"

namespace supple {

/// The processor with LLVM's name `cpu`, or this one if that is empty.
Target find_target(const std::string& cpu);

/// An ELF shared object that defines each kernel under its name, as a vm::KernelFunction whose
/// arguments are the inputs, the outputs and the symbols. Empty if there are no kernels.
std::string build_native_code(const std::vector<loops::KernelRef>& kernels, const Target& target);

std::string list_native_code(const std::vector<loops::KernelRef>& kernels, const Target& target,
                             Listing listing);

/// Links object files, which are given by their contents.
std::string link_objects(const std::vector<std::string>& objects);

}  // namespace supple
