// The file is a length as u64, that much JSON, and then the tensors' little-endian elements.

#include "frontends/nn/safetensors.h"

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "support/host/file.h"
#include "support/wrong_files.h"

namespace supple::nn {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

DType dtype_called(std::string name) {
  const std::string given = name;
  for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  if (const std::optional<DType> dtype = dtype_named(name)) return *dtype;
  fail("its element type {} is not supported", given);
}

std::vector<int64_t> sizes_at(const Json& entry, const char* key) {
  const auto is_size = [](const Json& each) {
    return each.is_number_unsigned() && each.get<uint64_t>() <= INT64_MAX;
  };
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() || !std::all_of(list->begin(), list->end(), is_size))
    fail("its \"{}\" is not a list of sizes", key);
  return list->get<std::vector<int64_t>>();
}

/// Reads each part into memory of its own, so that a tensor which an executable keeps holds on to
/// no other, and the file is never in memory twice.
class File {
 public:
  explicit File(const fs::path& path) : path_(path), changed_(last_change()) {
    std::error_code no_size;
    size_ = fs::file_size(path, no_size);
    if (!no_size) return;
    pipe_ = load_file(path);
    size_ = pipe_->bytes.size();
  }

  size_t size() const { return size_; }

  SharedBytes read(size_t offset, size_t length) const {
    if (pipe_) return copy_bytes(pipe_->bytes.substr(offset, length));
    SharedBytes part = load_file(path_, offset, length);
    if (part.bytes.size() != length || last_change() != changed_)
      fail("the file changed while it was being read");
    return part;
  }

 private:
  fs::file_time_type last_change() const {
    std::error_code ignored;
    return fs::last_write_time(path_, ignored);
  }

  fs::path path_;
  fs::file_time_type changed_;
  size_t size_ = 0;
  /// The content of what can only be read once, from start to end.
  std::optional<SharedBytes> pipe_;
};

Tensor read_tensor(const Json& entry, const File& file, size_t data_start) {
  const auto dtype = entry.find("dtype");
  if (dtype == entry.end() || !dtype->is_string()) fail("it has no element type");
  const std::vector<int64_t> span = sizes_at(entry, "data_offsets");
  if (span.size() != 2 || span[0] > span[1]) fail("its offsets are not a start and an end");
  if (const size_t available = file.size() - data_start; std::cmp_greater(span[1], available)) {
    fail("the file is truncated: the tensor ends at byte {} of the data, which has {}", span[1],
         available);
  }
  const SharedBytes data = file.read(data_start + span[0], span[1] - span[0]);
  char* start = const_cast<char*>(data.bytes.data());
  const Tensor tensor(dtype_called(*dtype), sizes_at(entry, "shape"), start, data.owner);
  if (tensor.bytes() != span[1] - span[0])
    fail("it is {}, but has {} bytes", tensor, span[1] - span[0]);
  // Any byte but 0 is true; kernels expect 1.
  if (tensor.dtype() == DType::Bool)
    std::transform(start, start + tensor.bytes(), start, [](char c) { return c != 0; });
  return tensor;
}

StateDict parse_safetensors(const File& file) {
  const SharedBytes head = file.read(0, std::min<size_t>(file.size(), 64));
  refuse_lfs_pointer(head.bytes);
  uint64_t length = 0;
  constexpr size_t start = sizeof length;
  if (head.bytes.size() <= start || head.bytes[start] != '{') {
    fail("this is not a safetensors file{}",
         may_be_pytorch_checkpoint(head.bytes)
             ? ", but a PyTorch checkpoint or another zip archive\n"
               "note: safetensors.torch.save_file writes a state dict in that format"
             : "");
  }
  std::memcpy(&length, head.bytes.data(), start);
  if (length > file.size() - start) fail("the file is truncated within its header");
  const Json header = Json::parse(file.read(start, length).bytes, nullptr, false);
  if (!header.is_object()) fail("the file is damaged: its header is not valid JSON");

  StateDict tensors;
  for (const auto& item : header.items()) {
    if (item.key() == "__metadata__") continue;
    tensors[item.key()] = with_context(fmt::format("tensor \"{}\"", item.key()), [&] {
      return read_tensor(item.value(), file, start + length);
    });
  }
  return tensors;
}

}  // namespace

StateDict read_safetensors(const std::filesystem::path& path) {
  const File file(path);
  return with_context(fmt::format("\"{}\"", path.string()),
                      [&] { return parse_safetensors(file); });
}

void write_safetensors(const std::filesystem::path& path, const StateDict& tensors) {
  // The format allows no gaps, so only the widest first keeps every element aligned.
  std::vector<std::pair<std::string, Tensor>> ordered(tensors.begin(), tensors.end());
  std::ranges::stable_sort(ordered, std::greater(),
                           [](const auto& entry) { return size_of(entry.second.dtype()); });
  Json header = Json::object();
  int64_t end = 0;
  for (const auto& [name, tensor] : ordered) {
    std::string dtype(name_of(tensor.dtype()));
    for (char& c : dtype) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
    header[name] = {
        {"dtype", dtype}, {"shape", tensor.shape()}, {"data_offsets", {end, end + tensor.bytes()}}};
    end += tensor.bytes();
  }
  std::string text = header.dump();
  text.append(-(sizeof(uint64_t) + text.size()) % tensor_alignment, ' ');
  write_file(path, [&](const ByteSink& sink) {
    const uint64_t length = text.size();
    sink({reinterpret_cast<const char*>(&length), sizeof length});
    sink(text);
    for (const auto& [name, tensor] : ordered)
      sink({reinterpret_cast<const char*>(tensor.data()), static_cast<size_t>(tensor.bytes())});
  });
}

}  // namespace supple::nn
