#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "ir/module.h"

/// Text IR whose large constants are kept apart from the text.
namespace supple {

struct TextAndWeights {
  std::string text;
  /// A name is a hash of the tensor, so a text never finds another's weights by mistake.
  std::map<std::string, Tensor> weights;
};
/// Constants of more than 64 elements become weights.
TextAndWeights to_text_and_weights(const Module& module);
/// Parses and verifies.
Function from_text_and_weights(const TextAndWeights& parts);

/// Writes the text to `path`, and the weights, if there are any, to `path` + ".safetensors".
void save_text(const Module& module, const std::filesystem::path& path);
/// Reads what that wrote, or what someone wrote by hand, and verifies it.
Module load_module(const std::filesystem::path& path);
/// The same, for a text of one function without state.
Function load_text(const std::filesystem::path& path);

}  // namespace supple
