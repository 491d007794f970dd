#include "tools/html/graphviz.h"

#include <fmt/format.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "support/error.h"
#include "support/host/descriptor.h"
#include "support/host/file.h"
#include "tools/json.h"

namespace supple::tools {
namespace {

/// Pipes would need a thread for each direction.
class MemoryFile {
 public:
  MemoryFile() : file_(memfd_create("graph", MFD_CLOEXEC)) {
    if (!file_.is_open()) fail("cannot make a temporary file: {}", std::strerror(errno));
  }
  int descriptor() const { return file_.number(); }
  std::string read() const { return read_file(fmt::format("/proc/self/fd/{}", descriptor())); }

 private:
  Descriptor file_;
};

int run_dot(const MemoryFile& input, const MemoryFile& output, const MemoryFile& errors) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input.descriptor(), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output.descriptor(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, errors.descriptor(), STDERR_FILENO);
  std::string program = "dot";
  std::string format = "-Tsvg";
  const std::array<char*, 3> arguments{program.data(), format.data(), nullptr};
  pid_t child = 0;
  const int error =
      posix_spawnp(&child, program.c_str(), &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) {
    fail(
        "cannot run `dot`, which lays out the graph: {}\nnote: install Graphviz, as by `apt-get "
        "install graphviz`",
        std::strerror(error));
  }
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return status;
}

}  // namespace

std::string label_text(const std::string& text) {
  constexpr size_t most_bytes = 200;
  const std::string shown = text.size() > most_bytes ? text.substr(0, most_bytes) + "..." : text;
  // JSON's writer replaces what is not UTF-8.
  const std::string valid = Json::parse(json_text(shown));
  std::string label;
  for (size_t i = 0; i < valid.size(); ++i) {
    const char c = valid[i];
    if (valid.compare(i, 3, "\xef\xbf\xbe") == 0 || valid.compare(i, 3, "\xef\xbf\xbf") == 0) {
      label += '?';  // XML forbids these two
      i += 2;
    } else if (c == '&') {
      label += "&amp;";
    } else if (c == '\\') {
      label += R"(\\)";
    } else if (c == '<' || c == '>' || c == '"' || c == '[' || c == ']') {
      label += fmt::format("&#{};", static_cast<int>(c));
    } else {
      label += static_cast<unsigned char>(c) < ' ' ? ' ' : c;
    }
  }
  return label;
}

std::string lay_out(const std::string& dot) {
  const MemoryFile input;
  const MemoryFile output;
  const MemoryFile errors;
  if (pwrite(input.descriptor(), dot.data(), dot.size(), 0) != std::ssize(dot))
    fail("cannot write the graph to a temporary file");
  const int status = run_dot(input, output, errors);
  const std::string svg = output.read();
  const size_t start = svg.find("<svg");
  if (status != 0 || start == std::string::npos)
    fail("Graphviz could not lay out the graph\n{}", errors.read());
  return svg.substr(start);
}

}  // namespace supple::tools
