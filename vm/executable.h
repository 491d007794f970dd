#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

namespace supple {

namespace vm {
class Instance;
struct Program;
}  // namespace vm

struct LoadOptions {
  /// Maps the weights from the file instead of reading them, so that processes share one copy.
  /// Writing to the file, as `cp` does, then changes the answers or kills the process.
  bool mmap = false;
};

/// A compiled model. It is immutable, and copies share it, also between threads.
class Executable {
 public:
  explicit Executable(vm::Program program);

  /// The file holds native code: load only what you trust.
  static Executable load(const std::filesystem::path& path, const LoadOptions& options = {});
  void save(const std::filesystem::path& path) const;

  std::vector<std::string> function_names() const;
  const vm::Program& program() const;

 private:
  friend class vm::Instance;
  struct Shared;
  std::shared_ptr<Shared> shared_;
};

}  // namespace supple
