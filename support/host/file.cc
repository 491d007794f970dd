#include "support/host/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <optional>
#include <system_error>

#include "support/error.h"
#include "support/host/descriptor.h"
#include "support/tensor.h"

namespace supple {
namespace {

namespace fs = std::filesystem;
using Producer = std::function<void(const ByteSink&)>;

[[noreturn]] void fail_to(std::string_view verb, const fs::path& path) {
  std::string reason = std::generic_category().message(errno);
  fail("cannot {} \"{}\": {}", verb, path.string(), reason);
}

/// The length of a regular file; 0 for anything else.
size_t length_of(const Descriptor& file) {
  struct stat status{};
  return fstat(file.number(), &status) == 0 && S_ISREG(status.st_mode) ? status.st_size : 0;
}

Descriptor open_to_read(const fs::path& path) {
  const int number = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (number < 0) fail_to("read", path);
  return Descriptor(number);
}

/// Gives how many bytes it has read, which is less than `length` only at the end of the file.
size_t read_into(char* buffer, size_t length, const Descriptor& file, const fs::path& path) {
  size_t filled = 0;
  while (filled < length) {
    const ssize_t count = read(file.number(), buffer + filled, length - filled);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) fail_to("read", path);
    if (count > 0) filled += count;
  }
  return filled;
}

std::string read_all(const Descriptor& file, const fs::path& path) {
  // Pipes and the files of /proc don't know their length, so it is only a first guess.
  std::string bytes(length_of(file) + 4096, '\0');
  size_t filled = 0;
  while ((filled += read_into(&bytes[filled], bytes.size() - filled, file, path)) == bytes.size())
    bytes.resize(2 * filled);
  bytes.resize(filled);
  return bytes;
}

SharedBytes load(const Descriptor& file, const fs::path& path, size_t length) {
  std::shared_ptr<void> memory =
      with_context(fmt::format("cannot read \"{}\"", path.string()),
                   [&] { return allocate_aligned(static_cast<int64_t>(length)); });
  auto* start = static_cast<char*>(memory.get());
  return {{start, read_into(start, length, file, path)}, std::move(memory)};
}

SharedBytes load_all(const Descriptor& file, const fs::path& path) {
  const size_t length = length_of(file);
  return length > 0 ? load(file, path, length) : copy_bytes(read_all(file, path));
}

/// The regular file, existing or not, that `path` leads to. Nothing for what must not be replaced:
/// a device, a pipe, or an open descriptor such as /dev/stdout.
std::optional<fs::path> replaceable_target(fs::path path) {
  constexpr int max_links = 40;
  for (int links = 0; links < max_links; ++links) {
    std::error_code ignored;
    fs::file_status status = fs::symlink_status(path, ignored);
    if (!fs::exists(status) || fs::is_regular_file(status)) return path;
    if (!fs::is_symlink(status)) break;
    if (fs::canonical(path.parent_path(), ignored).string().starts_with("/proc/")) break;
    path = path.parent_path() / fs::read_symlink(path, ignored);
  }
  return std::nullopt;
}

void write_to(const Descriptor& file, const fs::path& path, const Producer& produce) {
  produce([&](std::string_view bytes) {
    if (!file.write(bytes)) fail_to("write", path);
  });
}

/// Creates a file of a new name beside `target`, and leaves that name in `temporary`.
Descriptor create_beside(const fs::path& target, fs::path& temporary) {
  static std::atomic<int> counter;
  while (true) {
    temporary = target.parent_path() / fmt::format(".supple-{}-{}.tmp", getpid(), counter++);
    int number = open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (number >= 0 || errno != EEXIST) return Descriptor(number);
  }
}

void replace(const fs::path& target, const fs::path& path, const Producer& produce) {
  fs::path temporary;
  Descriptor file = create_beside(target, temporary);
  if (!file.is_open()) fail_to("write", path);
  try {
    struct stat old{};
    if (stat(target.c_str(), &old) == 0) fchmod(file.number(), old.st_mode & 0777);
    write_to(file, path, produce);
    // Some file systems report a full disk only now.
    if (fdatasync(file.number()) != 0 && errno != EINVAL) fail_to("write", path);
    if (rename(temporary.c_str(), target.c_str()) != 0) fail_to("write", path);
  } catch (...) {
    unlink(temporary.c_str());
    throw;
  }
}

}  // namespace

std::string read_file(const fs::path& path) { return read_all(open_to_read(path), path); }

void read_file(const fs::path& path, const ByteSink& sink) {
  const Descriptor file = open_to_read(path);
  std::string piece(128 << 10, '\0');
  while (const size_t length = read_into(piece.data(), piece.size(), file, path))
    sink({piece.data(), length});
}

SharedBytes copy_bytes(std::string_view bytes) {
  std::shared_ptr<void> memory = allocate_aligned(std::ssize(bytes));
  auto* start = static_cast<char*>(memory.get());
  return {{start, bytes.copy(start, bytes.size())}, std::move(memory)};
}

SharedBytes load_file(const fs::path& path) { return load_all(open_to_read(path), path); }

SharedBytes load_file(const fs::path& path, size_t offset, size_t length) {
  const Descriptor file = open_to_read(path);
  if (lseek(file.number(), static_cast<off_t>(offset), SEEK_SET) < 0) fail_to("read", path);
  return load(file, path, length);
}

SharedBytes map_file(const fs::path& path) {
  const Descriptor file = open_to_read(path);
  const size_t length = length_of(file);
  void* start = mmap(nullptr, length, PROT_READ, MAP_PRIVATE, file.number(), 0);
  if (start == MAP_FAILED) return load_all(file, path);  // a pipe, or an empty file
  return {{static_cast<const char*>(start), length},
          {start, [length](void* memory) { munmap(memory, length); }}};
}

void write_file(const fs::path& path, const Producer& produce) {
  if (std::optional<fs::path> target = replaceable_target(path)) {
    replace(*target, path, produce);
    return;
  }
  Descriptor stream(open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
  if (!stream.is_open()) fail_to("write", path);
  write_to(stream, path, produce);
}

void write_file(const fs::path& path, std::string_view bytes) {
  write_file(path, [&](const ByteSink& sink) { sink(bytes); });
}

}  // namespace supple
