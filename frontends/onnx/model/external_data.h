#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "support/host/file.h"

namespace supple::onnx {

/// The files in which a model keeps tensors. Each tensor is read into memory of its own, so one
/// that outlives the compile holds on to no other.
class ExternalData {
 public:
  explicit ExternalData(std::optional<std::filesystem::path> model) : model_(std::move(model)) {}

  /// The bytes at a tensor's "location", "offset" and "length". Without a length, it takes up to
  /// `usual_length`. Throws Error for a location outside the model's folder.
  SharedBytes read(const std::map<std::string, std::string>& entries, size_t usual_length);
  /// Checks a tensor's "location" as `read` does, and lists it, but reads nothing.
  void note(const std::map<std::string, std::string>& entries);
  /// Those that were read or noted.
  std::vector<std::string> locations() const;

 private:
  struct File {
    std::filesystem::path path;
    size_t size = 0;
    std::filesystem::file_time_type changed;
    /// By offset and length, since tied weights name the same bytes.
    std::map<std::pair<size_t, size_t>, SharedBytes> parts;
  };

  File& open(const std::string& location);

  std::optional<std::filesystem::path> model_;
  std::map<std::string, File> files_;
};

/// The locations of all the external data of the model in that file.
std::vector<std::string> data_locations(const std::filesystem::path& model);

}  // namespace supple::onnx
