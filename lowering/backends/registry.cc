// Holds the built-in and registered back ends, and picks those that a compile's options name.

#include <fmt/format.h>

#include <algorithm>
#include <mutex>

#include "lowering/backends/offers.h"
#include "lowering/backends/registry.h"
#include "support/host/fork.h"

namespace supple {
namespace {

struct Registry {
  ForkSafe<> mutex;
  std::vector<Backend> known{backends::onednn(), backends::cublas(), backends::cudnn()};
};

Registry& registry() {
  static Registry instance;
  return instance;
}

void check(const Backend& backend) {
  if (backend.name.empty() || backend.name == "none") fail("it needs another name");
  if (backend.target != "cpu" && backend.target != "cuda") {
    fail("unknown target \"{}\"; use cpu or cuda", backend.target);
  }
  for (const Pattern& pattern : backend.patterns) {
    if (pattern.steps.empty() || pattern.steps[0].optional) {
      fail("pattern \"{}\" must start with a step that is not optional", pattern.function);
    }
  }
}

void check_target(const Backend& backend, const std::string& target) {
  if (backend.target != target)
    fail("back end {} is for --target {}, not {}", backend.name, backend.target, target);
}

}  // namespace

void register_backend(Backend backend) {
  with_context(fmt::format("back end \"{}\"", backend.name), [&] {
    check(backend);
    const std::scoped_lock lock(registry().mutex);
    if (std::ranges::count(registry().known, backend.name, &Backend::name) > 0) {
      fail("that name is taken");
    }
    registry().known.push_back(std::move(backend));
  });
}

std::vector<std::string> backend_names() {
  const std::scoped_lock lock(registry().mutex);
  std::vector<std::string> names;
  for (const Backend& backend : registry().known) names.push_back(backend.name);
  return names;
}

void check_backend_target(const std::string& name, const std::string& target) {
  const std::scoped_lock lock(registry().mutex);
  const auto found = std::ranges::find(registry().known, name, &Backend::name);
  if (found != registry().known.end()) check_target(*found, target);
}

OffloadOptions choose_backends(const CompileOptions& options) {
  using Names = std::vector<std::string>;
  // The libraries multiply floats, and would take the products that are to be quantized.
  const Names usual =
      options.target == "cuda" && options.quantize.empty() ? Names{"cudnn", "cublas"} : Names();
  const Names names = backend_names();
  const std::scoped_lock lock(registry().mutex);
  const std::vector<Backend>& known = registry().known;
  OffloadOptions chosen{.requested = options.offload.has_value()};
  for (const std::string& name : options.offload.value_or(usual)) {
    const auto found = std::ranges::find(known, name, &Backend::name);
    if (found == known.end()) {
      fail("there is no back end \"{}\" to offload to\nnote: those are {}", name,
           fmt::join(names, ", "));
    }
    check_target(*found, options.target);
    if (std::ranges::count(chosen.backends, name, &Backend::name) == 0) {
      chosen.backends.push_back(*found);
    }
  }
  return chosen;
}

}  // namespace supple
