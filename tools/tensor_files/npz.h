#pragma once

#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "support/tensor.h"

namespace supple::tools {

using NamedTensor = std::pair<std::string, Tensor>;

/// Reads what numpy.savez or numpy.savez_compressed wrote.
std::vector<NamedTensor> read_npz(const std::filesystem::path& path);

/// Writes the file whole or not at all. Of tensors with one name, the last is kept.
void write_npz(const std::filesystem::path& path, const std::vector<NamedTensor>& tensors);

}  // namespace supple::tools
