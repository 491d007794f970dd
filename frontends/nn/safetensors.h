#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "frontends/nn/module.h"

namespace supple::nn {

using StateDict = std::map<std::string, Tensor>;

/// The tensors of a safetensors file, by name.
StateDict read_safetensors(const std::filesystem::path& path);

/// The file gets all of them, or stays as it was.
void write_safetensors(const std::filesystem::path& path, const StateDict& tensors);

struct LoadOptions {
  /// Only names that start with this count, and they lose it.
  std::string prefix = {};
  /// Whether a parameter without a tensor, or a tensor without a parameter, is an error.
  bool strict = true;
};

/// Sets each parameter to the tensor of its name, which may be of any float type. After an Error
/// no parameter has changed.
void load_state_dict(const Module& module, const StateDict& state, const LoadOptions& options = {});
/// The same, from a file.
void load_safetensors(const Module& module, const std::filesystem::path& path,
                      const LoadOptions& options = {});

}  // namespace supple::nn
