#include "vm/machine/shape_log.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <iterator>
#include <system_error>
#include <tuple>

namespace supple::vm {
namespace {

std::string label_for(const std::string& name) {
  auto is_special = [](unsigned char c) {
    return c <= ' ' || c == '=' || c == '"' || c == '\'' || c == '\\' || c == '#';
  };
  if (!name.empty() && std::ranges::none_of(name, is_special)) return name;
  std::string label = "\"";
  for (const char c : name) {
    if (c == '"' || c == '\\' || c == '\n') label += '\\';
    label += c == '\n' ? 'n' : c;
  }
  return label + '"';
}

/// Up to `count` bytes from the end of a regular file, and where they start.
std::pair<std::string, off_t> tail_of(const std::filesystem::path& path, off_t count) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return {};
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  const off_t start = std::max<off_t>(status.st_size - count, 0);
  std::string tail(count, '\0');
  tail.resize(std::max<ssize_t>(pread(file.number(), tail.data(), tail.size(), start), 0));
  return {tail, start};
}

}  // namespace

ShapeLog::ShapeLog(std::filesystem::path path, const Program& program)
    : path_(std::move(path)),
      file_(open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666)) {
  if (!file_.is_open()) fail_to_write();
  const std::string tail = tail_of(path_, 4096).first;
  if (std::ranges::any_of(tail, [](unsigned char c) { return c < '\t'; })) {
    fail("\"{}\" is not a shape log, and adding to it would damage it", path_.string());
  }
  if (!tail.empty() && !tail.ends_with('\n') && !file_.write("\n")) fail_to_write();
  for (const FunctionInfo& function : program.functions) {
    std::vector<Entry>& own = entries_.emplace_back();
    for (const auto& [name, input, axis] : input_symbols(function.params)) {
      own.push_back({label_for(name), function.params[input].axes[axis].location});
      line_ += fmt::format(" {}={}\n", own.back().label, INT64_MAX);  // room for any line
    }
  }
}

void ShapeLog::record(size_t function, std::span<const int64_t> registers) {
  line_.clear();
  for (const Entry& entry : entries_[function]) {
    fmt::format_to(std::back_inserter(line_), "{}{}={}", line_.empty() ? "" : " ", entry.label,
                   registers[entry.location]);
  }
  line_ += '\n';
  // One write in append mode is never mixed with those of other writers.
  if (file_.write(line_)) return;
  const int reason = errno;
  drop_unfinished_line();
  errno = reason;
  fail_to_write();
}

void ShapeLog::drop_unfinished_line() const {
  const auto [tail, start] = tail_of(path_, std::ssize(line_));
  const size_t whole = tail.rfind('\n') + 1;
  if (whole < tail.size() && line_.starts_with(tail.substr(whole)))
    std::ignore = ftruncate(file_.number(), start + static_cast<off_t>(whole));
}

void ShapeLog::fail_to_write() const {
  const std::string reason = std::generic_category().message(errno);
  fail("cannot write the shape log \"{}\": {}", path_.string(), reason);
}

}  // namespace supple::vm
