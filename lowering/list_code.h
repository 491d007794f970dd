#pragma once

#include <string>

#include "ir/module.h"
#include "lowering/llvm/listing.h"
#include "support/target.h"

/// The code for a module that is lowered all the way, as text.
namespace supple {

std::string list_bytecode(const Module& lowered, const Target& target);
/// Those of the device if the target has one, and else those of the host.
std::string list_kernels(const Module& lowered, const Target& target, Listing listing);

}  // namespace supple
