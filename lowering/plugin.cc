// Loads a plugin's shared object, and runs its SUPPLE_PLUGIN block once in a process.

#include "lowering/plugin.h"

#include <dlfcn.h>

#include <map>
#include <mutex>
#include <string>

#include "support/error.h"
#include "support/host/fork.h"
#include "support/host/shared_library.h"
#include "vm/version.h"

namespace supple {
namespace {

void register_plugin(void* library) {
  const auto built_for =
      reinterpret_cast<const char* (*)()>(dlsym(library, "supple_plugin_version"));
  const auto run = reinterpret_cast<void (*)()>(dlsym(library, "supple_plugin_register"));
  if (built_for == nullptr || run == nullptr) fail("it has no SUPPLE_PLUGIN block");
  if (std::string_view(built_for()) != version())
    fail("it was built for Supple {}, but this is {}\nnote: build it again", built_for(),
         version());
  detach_from_file(library);
  run();
}

}  // namespace

void load_plugin(const std::filesystem::path& path) {
  // One plugin may load another.
  static ForkSafe<std::recursive_mutex> mutex;
  // With the error of each, if it had one.
  static std::map<void*, std::string> loaded;
  const std::scoped_lock lock(mutex);
  with_context(fmt::format("cannot load the plugin \"{}\"", path.string()), [&] {
    // A bare name would be looked for among the system's libraries.
    const std::filesystem::path place = std::filesystem::path(".") / path;
    void* library = dlopen(place.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr)
      fail("{}", dlerror());  // NOLINT(concurrency-mt-unsafe): glibc's is safe
    const auto [entry, is_new] = loaded.try_emplace(library);
    try {
      if (is_new) register_plugin(library);
    } catch (const std::exception& error) {
      entry->second = error.what();
    }
    if (!entry->second.empty()) fail("{}", entry->second);
  });
}

}  // namespace supple
