#include "vm/shape_log.h"

#include <fcntl.h>

#include <cerrno>
#include <iterator>
#include <system_error>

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

}  // namespace

ShapeLog::ShapeLog(std::filesystem::path path, std::span<const Port> inputs)
    : path_(std::move(path)),
      file_(open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666)) {
  if (!file_.is_open()) fail_to_write();
  for (const InputSymbol& symbol : input_symbols(inputs)) {
    entries_.push_back({label_for(symbol.name), symbol.input, symbol.axis});
    line_ += fmt::format(" {}={}\n", entries_.back().label, INT64_MAX);  // room for any line
  }
}

void ShapeLog::record(std::span<const Tensor> inputs) {
  line_.clear();
  for (const Entry& entry : entries_) {
    fmt::format_to(std::back_inserter(line_), "{}{}={}", line_.empty() ? "" : " ", entry.label,
                   inputs[entry.input].shape()[entry.axis]);
  }
  line_ += '\n';
  // One write in append mode is never mixed with those of other writers.
  if (!file_.write(line_)) fail_to_write();
}

void ShapeLog::fail_to_write() const {
  const std::string reason = std::generic_category().message(errno);
  fail("cannot write the shape log \"{}\": {}", path_.string(), reason);
}

}  // namespace supple::vm
