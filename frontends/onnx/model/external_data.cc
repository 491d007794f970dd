#include "frontends/onnx/model/external_data.h"

#include <algorithm>
#include <charconv>

#include "support/wrong_files.h"

namespace supple::onnx {
namespace {

namespace fs = std::filesystem;

std::optional<size_t> number_at(const std::map<std::string, std::string>& entries,
                                const std::string& key) {
  const auto entry = entries.find(key);
  if (entry == entries.end()) return std::nullopt;
  const std::string& text = entry->second;
  size_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) {
    fail("its external data has the {} \"{}\", which is not a number of bytes", key, text);
  }
  return number;
}

const std::string& location_in(const std::map<std::string, std::string>& entries) {
  const auto entry = entries.find("location");
  if (entry == entries.end()) fail("its external data has no location");
  return entry->second;
}

/// Follows links, as far as the path exists.
fs::path resolved(const fs::path& path) {
  std::error_code error;
  fs::path result = fs::weakly_canonical(fs::absolute(path, error), error);
  if (error) fail("cannot read \"{}\": {}", path.string(), error.message());
  return result;
}

bool lies_within(const fs::path& file, const fs::path& folder) {
  return std::ranges::mismatch(file, folder).in2 == folder.end();
}

}  // namespace

SharedBytes ExternalData::read(const std::map<std::string, std::string>& entries,
                               size_t usual_length) {
  const std::string& location = location_in(entries);
  File& file = open(location);
  const size_t offset = number_at(entries, "offset").value_or(0);
  const size_t length = number_at(entries, "length").value_or(usual_length);
  if (offset > file.size || length > file.size - offset) {
    fail("\"{}\" is truncated: it has {} bytes, but {} are needed from offset {}", location,
         file.size, length, offset);
  }
  SharedBytes& part = file.parts[{offset, length}];
  if (!part.owner) part = load_file(file.path, offset, length);
  // Tensors of two versions of the file would make a model that is neither.
  std::error_code ignored;
  if (part.bytes.size() != length || fs::last_write_time(file.path, ignored) != file.changed)
    fail("\"{}\" changed while it was being read", location);
  return part;
}

void ExternalData::note(const std::map<std::string, std::string>& entries) {
  open(location_in(entries));
}

ExternalData::File& ExternalData::open(const std::string& location) {
  if (const auto found = files_.find(location); found != files_.end()) return found->second;
  if (!model_) fail("its data is in the file \"{}\", so the model must be given by path", location);

  const fs::path folder = model_->has_parent_path() ? model_->parent_path() : ".";
  const fs::path path = folder / location;
  // Download caches make the model and its data links into one other folder, so that counts too.
  const fs::path real = resolved(path);
  if (fs::path(location).is_absolute() || !(lies_within(real, resolved(folder)) ||
                                            lies_within(real, resolved(*model_).parent_path()))) {
    fail("its data is in \"{}\", which is outside the model's folder", location);
  }
  std::error_code ignored;
  if (fs::exists(real, ignored) && !fs::is_regular_file(real, ignored)) {
    fail("its data is in \"{}\", which is not a regular file", location);
  }
  const SharedBytes start = load_file(path, 0, 64);
  with_context(fmt::format("\"{}\"", location), [&] { refuse_lfs_pointer(start.bytes); });
  return files_[location] = {path, fs::file_size(path, ignored),
                             fs::last_write_time(path, ignored)};
}

std::vector<std::string> ExternalData::locations() const {
  std::vector<std::string> all;
  for (const auto& [location, file] : files_) all.push_back(location);
  return all;
}

}  // namespace supple::onnx
