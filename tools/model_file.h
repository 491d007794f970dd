#pragma once

#include <filesystem>

#include "frontends/onnx/import.h"
#include "ir/module.h"
#include "transforms/buckets.h"
#include "transforms/size_hints.h"

namespace supple::tools {

/// Whether the name ends in ".onnx" or ".sir".
bool is_model_name(const std::filesystem::path& path);

/// One model to read into a module.
struct ModelSource {
  /// The name of its function. Without one, a text keeps its functions' names, and ONNX is "main".
  std::string function;
  /// Text IR if the name ends in ".sir", and ONNX otherwise.
  std::filesystem::path path;
  /// The content of an ONNX file, in place of `path`.
  std::optional<std::string_view> bytes = {};
  /// A model that is in memory already, in place of both.
  std::optional<Module> built = {};
};

/// What changes a module's signatures between reading and compiling it.
struct SignatureOptions {
  std::map<std::string, std::string> state;
  std::vector<std::string> outputs;  ///< empty for all
  bool zero_masked = false;
};

/// A shape or a constant applies to each model that has that input.
Module read_models(const std::vector<ModelSource>& sources, const ImportOptions& import,
                   const SignatureOptions& signature = {});

/// Those calls in a VM's shape log that `ranges` allow.
std::vector<SymbolValues> read_calls(const std::filesystem::path& log, const Module& model,
                                     const Ranges& ranges);

inline constexpr int64_t default_bucket_count = 4;

/// Sets `buckets.sizes` to the best `count` for each symbol, given those calls in a VM's shape log
/// that `ranges` allow.
void choose_buckets_from(const std::filesystem::path& log, int64_t count, const Module& model,
                         const Ranges& ranges, Buckets& buckets);

/// Gives each symbol that `hints` lacks its sizes in those calls of a shape log that `ranges`
/// allow.
void add_hints_from(const std::filesystem::path& log, const Module& model, const Ranges& ranges,
                    ExpectedSizes& hints);

}  // namespace supple::tools
