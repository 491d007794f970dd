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
  ShapeLog(std::filesystem::path path, std::span<const Port> inputs);

  /// `inputs` fit the ports.
  void record(std::span<const Tensor> inputs);

 private:
  struct Entry {
    std::string label;
    size_t input;
    size_t axis;
  };

  void drop_unfinished_line() const;
  [[noreturn]] void fail_to_write() const;

  std::filesystem::path path_;
  Descriptor file_;
  std::vector<Entry> entries_;
  std::string line_;
};

}  // namespace supple::vm
