#pragma once

#include <vector>

#include "lowering/bytecode/bytecode.h"
#include "lowering/compile.h"
#include "transforms/passes.h"

/// The steps of `compile`, for those who take them one by one.
namespace supple {

Target target_for(const CompileOptions& options);
/// Throws Error for a hint that is negative, or for a symbol that no input has.
SizeHints hints_for(const Function& function, const CompileOptions& options);

/// The passes of the options' pipeline that apply, and are not disabled.
std::vector<Pass> passes_for(const PassContext& context);
/// The part of `grow-in-place` that changes signatures, and so comes before all passes.
Module with_state_in_place(const Module& module, const PassContext& context);
/// It times, checks and reports each, as the options ask.
Function run_passes(const Function& function, const std::vector<Pass>& passes,
                    const PassContext& context);

/// Evaluates an operator with much arithmetic by compiling it for this processor, whatever the
/// target is. The rest go to the interpreter. It keeps the code for further operators of the same
/// kind and types.
Evaluator make_native_evaluator();

/// The bytecode and native code for what the passes give.
vm::Program emit_program(const Module& lowered, const Target& target,
                         const CompileOptions& options);

}  // namespace supple
