// Links the kernels' object files into the shared object that is a model's native code. lld runs in
// this process, on files in a temporary folder, so compiling needs no system linker.

#include <fcntl.h>
#include <lld/Common/Driver.h>
#include <llvm/Support/raw_ostream.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <mutex>

#include "lowering/llvm/native_code.h"
#include "support/host/descriptor.h"
#include "support/host/file.h"
#include "support/host/fork.h"

LLD_HAS_DRIVER(elf)

namespace supple {
namespace {

/// lld reads and writes only real files.
class TemporaryFolder {
 public:
  TemporaryFolder() {
    std::error_code error;
    std::filesystem::path parent = std::filesystem::temp_directory_path(error);
    path_ = (error ? "/tmp" : parent) / "supple-XXXXXX";
    if (mkdtemp(path_.data()) == nullptr) {
      fail("cannot create \"{}\": {}", path_, std::generic_category().message(errno));
    }
  }
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  std::string file(const std::string& name) const { return path_ + "/" + name; }

 private:
  std::string path_;
};

}  // namespace

std::string link_objects(const std::vector<std::string>& objects) {
  const TemporaryFolder folder;
  const std::string linked = folder.file("kernels.so");
  // Without threads, lld leaves none behind for a later fork to lose.
  std::vector<std::string> words{"ld.lld", "-shared",     "--threads=1", "--discard-all",
                                 "-z",     "noexecstack", "-o",          linked};
  for (size_t i = 0; i < objects.size(); ++i) {
    words.push_back(folder.file(fmt::format("{}.o", i)));
    const Descriptor file(open(words.back().c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
    if (!file.is_open() || !file.write(objects[i]))
      fail("cannot write \"{}\": {}", words.back(), std::generic_category().message(errno));
  }
  std::vector<const char*> arguments;
  arguments.reserve(words.size());
  for (const std::string& word : words) arguments.push_back(word.c_str());

  static ForkSafe<> lld_is_not_reentrant;
  const std::lock_guard lock(lld_is_not_reentrant);
  std::string messages;
  llvm::raw_string_ostream log(messages);
  if (lld::lldMain(arguments, log, log, {{lld::Gnu, &lld::elf::link}}).retCode != 0) {
    fail("cannot link the kernels: {}", messages);
  }
  return read_file(linked);
}

}  // namespace supple
