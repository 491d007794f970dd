#include <map>
#include <mutex>

#include "support/error.h"
#include "support/host/fork.h"
#include "vm/libraries/calls.h"
#include "vm/libraries/open.h"

namespace supple {
namespace {

struct Registry {
  ForkSafe<> mutex;
  std::map<std::string, LibraryOpener> openers{{"onednn", vm::libraries::open_onednn},
                                               {"cublas", vm::libraries::open_cublas},
                                               {"cudnn", vm::libraries::open_cudnn}};
};

Registry& registry() {
  static Registry instance;
  return instance;
}

LibraryOpener find_opener(const std::string& name) {
  const std::scoped_lock lock(registry().mutex);
  const auto found = registry().openers.find(name);
  if (found == registry().openers.end()) fail("this program has not registered it");
  return found->second;
}

}  // namespace

void register_library(const std::string& name, LibraryOpener open) {
  if (!open) fail("library \"{}\" needs a function that opens it", name);
  const std::scoped_lock lock(registry().mutex);
  if (!registry().openers.emplace(name, std::move(open)).second) {
    fail("there is a library \"{}\" already", name);
  }
}

std::unique_ptr<Library> vm::open_library(const std::string& name, const LibraryOptions& options) {
  try {
    std::unique_ptr<Library> library = find_opener(name)(options);
    if (!library) fail("opening it gave nothing");
    return library;
  } catch (const Error& error) {
    fail("the model needs the library {}: {}\nnote: to do without it, compile with --offload none",
         name, error.what());
  }
}

}  // namespace supple
