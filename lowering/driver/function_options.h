#pragma once

#include "lowering/compile.h"

namespace supple {

/// The options without the symbols and inputs that only other functions of the module have. Those
/// that none has stay, for the passes to refuse.
CompileOptions options_for(const Function& function, const Module& module, CompileOptions options);

}  // namespace supple
