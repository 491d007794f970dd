#include "support/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <optional>
#include <system_error>

#include "support/descriptor.h"
#include "support/error.h"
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

std::string read_all(const Descriptor& file, const fs::path& path) {
  // Pipes and the files of /proc don't know their length, so it is only a first guess.
  std::string bytes(length_of(file) + 4096, '\0');
  size_t filled = 0;
  while (ssize_t count = read(file.number(), &bytes[filled], bytes.size() - filled)) {
    if (count < 0 && errno != EINTR) fail_to("read", path);
    if (count > 0) filled += count;
    if (filled == bytes.size()) bytes.resize(2 * filled);
  }
  bytes.resize(filled);
  return bytes;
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

std::string read_file(const fs::path& path) {
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.is_open()) fail_to("read", path);
  return read_all(file, path);
}

MappedFile map_file(const fs::path& path) {
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.is_open()) fail_to("read", path);
  size_t length = length_of(file);
  void* start = mmap(nullptr, length, PROT_READ, MAP_PRIVATE, file.number(), 0);
  if (start != MAP_FAILED) {
    return {{static_cast<const char*>(start), length},
            {start, [length](void* memory) { munmap(memory, length); }}};
  }
  // A pipe or an empty file can't be mapped.
  std::string bytes = read_all(file, path);
  std::shared_ptr<void> memory = allocate_aligned(static_cast<int64_t>(bytes.size()));
  auto* copy = static_cast<char*>(memory.get());
  bytes.copy(copy, bytes.size());
  return {{copy, bytes.size()}, memory};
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
