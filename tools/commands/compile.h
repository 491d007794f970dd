#pragma once

#include <cstdio>

#include "lowering/compile.h"
#include "tools/commands/commands.h"

/// What the commands that compile share.
namespace supple::tools {

void warn(const std::string& message);
/// Throws Error if writing `output` would replace the model.
void protect_model(const CompileCommand& command, const std::string& output);
Module model_of(const CompileCommand& command);
/// `reports` gets what the flags ask to be told on the way.
CompileOptions options_of(const CompileCommand& command, const Module& model,
                          std::FILE* reports = stdout);
Executable compile_showing_progress(const Module& model, CompileOptions options);
/// Loads an executable, or compiles a model.
Executable executable_of(const CompileCommand& command, std::FILE* reports = stdout);

}  // namespace supple::tools
