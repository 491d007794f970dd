#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace supple {

// Each of these throws an Error that names the path and the system's reason.

using ByteSink = std::function<void(std::string_view)>;

std::string read_file(const std::filesystem::path& path);
/// Gives the bytes to `sink` in pieces, and so needs little memory.
void read_file(const std::filesystem::path& path, const ByteSink& sink);

/// Read-only bytes that last for as long as `owner` does.
struct SharedBytes {
  std::string_view bytes;
  std::shared_ptr<void> owner;
};

/// A copy in this process's own memory, which is aligned for tensors.
SharedBytes copy_bytes(std::string_view bytes);
SharedBytes load_file(const std::filesystem::path& path);
/// Up to `length` bytes of a regular file, from `offset` on.
SharedBytes load_file(const std::filesystem::path& path, size_t offset, size_t length);
/// The file's own pages, which processes share. They change if the file is written to, and reading
/// them kills the process if it is cut short.
SharedBytes map_file(const std::filesystem::path& path);

/// Writes what `produce` gives to its sink. `path` gets all of it, or stays as it was.
void write_file(const std::filesystem::path& path,
                const std::function<void(const ByteSink&)>& produce);
void write_file(const std::filesystem::path& path, std::string_view bytes);

}  // namespace supple
