#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "support/host/descriptor.h"
#include "vm/format/program.h"

namespace supple::vm {

/// A file that gets one line per call, such as `batch=4 "past length"=17`.
class ShapeLog {
 public:
  /// Throws Error if the file can't be written.
  ShapeLog(std::filesystem::path path, const Program& program);

  /// Of a call of the program's function number `function`.
  void record(size_t function, std::span<const int64_t> registers);

 private:
  struct Entry {
    std::string label;
    Register location;
  };

  void drop_unfinished_line() const;
  [[noreturn]] void fail_to_write() const;

  std::filesystem::path path_;
  Descriptor file_;
  std::vector<std::vector<Entry>> entries_;  ///< by function
  std::string line_;
};

}  // namespace supple::vm
