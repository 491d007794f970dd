#pragma once

#include <string>
#include <vector>

#include "lowering/bytecode/gpu_launches.h"
#include "lowering/llvm/listing.h"

namespace supple {

/// The newest architecture that LLVM knows whose PTX runs on `requested`, such as "sm_86".
std::string find_gpu_architecture(const std::string& requested);

/// One module of PTX for each entry, which has its kernel's name. The parameters are the inputs,
/// the outputs and the symbols, and then the address of the fault record and the number to put
/// there.
std::vector<std::string> build_ptx(const std::vector<gpu::Entry>& entries,
                                   const std::string& architecture);
std::string list_ptx(const std::vector<gpu::Entry>& entries, const std::string& architecture,
                     Listing listing);

}  // namespace supple
