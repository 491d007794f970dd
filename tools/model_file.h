#pragma once

#include <filesystem>

#include "frontends/onnx/import.h"
#include "transforms/buckets.h"
#include "transforms/size_hints.h"

namespace supple::tools {

/// Whether the name ends in ".onnx" or ".sir".
bool is_model_name(const std::filesystem::path& path);

/// Reads text IR if the name ends in ".sir", and ONNX otherwise.
Function read_model(const std::filesystem::path& path, const ImportOptions& options);

/// Those calls in a VM's shape log that `ranges` allow.
std::vector<SymbolValues> read_calls(const std::filesystem::path& log, const Function& model,
                                     const Ranges& ranges);

inline constexpr int64_t default_bucket_count = 4;

/// Sets `buckets.sizes` to the best `count` for each symbol, given those calls in a VM's shape log
/// that `ranges` allow.
void choose_buckets_from(const std::filesystem::path& log, int64_t count, const Function& model,
                         const Ranges& ranges, Buckets& buckets);

/// Gives each symbol that `hints` lacks its sizes in those calls of a shape log that `ranges`
/// allow.
void add_hints_from(const std::filesystem::path& log, const Function& model, const Ranges& ranges,
                    ExpectedSizes& hints);

}  // namespace supple::tools
