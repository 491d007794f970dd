#include "tools/tensor_files/npz.h"

#include <zip.h>

#include <deque>

#include "support/host/file.h"
#include "support/wrong_files.h"
#include "tools/tensor_files/npy.h"

namespace supple::tools {
namespace {

constexpr std::string_view suffix = ".npy";

template <auto release>
struct Releaser {
  void operator()(auto* handle) const { release(handle); }
};
using Source = std::unique_ptr<zip_source_t, Releaser<zip_source_free>>;
using Archive = std::unique_ptr<zip_t, Releaser<zip_discard>>;
using Entry = std::unique_ptr<zip_file_t, Releaser<zip_fclose>>;

/// Refers to `bytes` without copying them.
Source source_of(std::string_view bytes) {
  Source source(zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr));
  if (!source) throw std::bad_alloc();
  return source;
}

Archive open_archive(const Source& source, int flags) {
  zip_error_t error;
  zip_error_init(&error);
  Archive archive(zip_open_from_source(source.get(), flags, &error));
  std::string reason = zip_error_strerror(&error);
  zip_error_fini(&error);
  if (!archive) fail("it is not an .npz file, or is truncated or damaged: {}", reason);
  // The archive frees its source, and so does our handle.
  zip_source_keep(source.get());
  return archive;
}

/// Calls `read(buffer, size)` until that returns 0, and `on_error` if it returns less.
std::string read_to_end(const auto& read, const auto& on_error) {
  std::string bytes;
  std::string buffer(1 << 16, '\0');
  while (int64_t count = read(buffer.data(), buffer.size())) {
    if (count < 0) on_error();
    bytes.append(buffer, 0, count);
  }
  return bytes;
}

std::string read_entry(zip_t* archive, int64_t index) {
  Entry entry(zip_fopen_index(archive, index, 0));
  if (!entry) fail("{}", zip_strerror(archive));
  return read_to_end(
      [&](char* buffer, size_t size) { return zip_fread(entry.get(), buffer, size); },
      [&] { fail("it is damaged: {}", zip_file_strerror(entry.get())); });
}

std::vector<NamedTensor> parse_npz(std::string_view bytes) {
  refuse_lfs_pointer(bytes);
  if (bytes.starts_with("\x93NUMPY"))
    fail("it is a .npy file\nnote: pass it with --input NAME=FILE");
  if (bytes.empty()) fail("it is empty");
  Source source = source_of(bytes);
  Archive archive = open_archive(source, ZIP_RDONLY);
  std::vector<NamedTensor> tensors;
  for (int64_t i = 0; i < zip_get_num_entries(archive.get(), 0); ++i) {
    const char* stored_name = zip_get_name(archive.get(), i, 0);
    if (!stored_name) fail("it is damaged: {}", zip_strerror(archive.get()));
    std::string name = stored_name;
    if (name.ends_with("/data.pkl"))
      fail("it is a PyTorch checkpoint\nnote: save the tensors with numpy.savez");
    Tensor tensor = with_context(fmt::format("entry \"{}\"", name),
                                 [&] { return parse_npy(read_entry(archive.get(), i)); });
    if (name.ends_with(suffix)) name.resize(name.size() - suffix.size());
    tensors.emplace_back(std::move(name), std::move(tensor));
  }
  return tensors;
}

/// `content` must last until the archive is closed.
void add_entry(zip_t* archive, const std::string& name, std::string_view content) {
  if (name.find('\0') != std::string::npos) fail("a name in an archive cannot contain a null byte");
  Source source = source_of(content);
  int64_t index = zip_file_add(archive, name.c_str(), source.get(), ZIP_FL_OVERWRITE);
  if (index < 0) fail("entry \"{}\": {}", name, zip_strerror(archive));
  zip_source_keep(source.get());
  zip_set_file_compression(archive, index, ZIP_CM_STORE, 0);
  // A fixed date, 1 January 1980, makes equal outputs give equal files.
  zip_file_set_dostime(archive, index, 0, 0x21, 0);
}

std::string format_npz(const std::vector<NamedTensor>& tensors) {
  if (tensors.empty()) fail("there are no tensors");
  Source result = source_of({});
  std::deque<std::string> contents;
  Archive archive = open_archive(result, ZIP_TRUNCATE);
  for (const auto& [name, tensor] : tensors) {
    add_entry(archive.get(), name + std::string(suffix), contents.emplace_back(format_npy(tensor)));
  }
  if (zip_close(archive.get()) != 0) fail("{}", zip_strerror(archive.get()));
  std::ignore = archive.release();  // closing freed it
  contents.clear();

  auto on_error = [&] { fail("{}", zip_error_strerror(zip_source_error(result.get()))); };
  if (zip_source_open(result.get()) != 0) on_error();
  return read_to_end(
      [&](char* buffer, size_t size) { return zip_source_read(result.get(), buffer, size); },
      on_error);
}

}  // namespace

std::vector<NamedTensor> read_npz(const std::filesystem::path& path) {
  SharedBytes file = load_file(path);
  return with_context(fmt::format("cannot read \"{}\"", path.string()),
                      [&] { return parse_npz(file.bytes); });
}

void write_npz(const std::filesystem::path& path, const std::vector<NamedTensor>& tensors) {
  write_file(path, with_context(fmt::format("cannot write \"{}\"", path.string()),
                                [&] { return format_npz(tensors); }));
}

}  // namespace supple::tools
