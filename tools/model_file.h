#pragma once

#include <filesystem>

#include "frontends/onnx/import.h"

namespace supple::tools {

/// Reads text IR if the name ends in ".sir", and ONNX otherwise.
Function read_model(const std::filesystem::path& path, const ImportOptions& options);

}  // namespace supple::tools
