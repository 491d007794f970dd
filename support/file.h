#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace supple {

// Each of these throws an Error that names the path and the system's reason.

std::string read_file(const std::filesystem::path& path);

/// A file's bytes, mapped read-only for as long as `owner` lives.
struct MappedFile {
  std::string_view bytes;
  std::shared_ptr<void> owner;
};
MappedFile map_file(const std::filesystem::path& path);

using ByteSink = std::function<void(std::string_view)>;

/// Writes what `produce` gives to its sink. `path` gets all of it, or stays as it was.
void write_file(const std::filesystem::path& path,
                const std::function<void(const ByteSink&)>& produce);
void write_file(const std::filesystem::path& path, std::string_view bytes);

}  // namespace supple
