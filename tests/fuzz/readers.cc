#include "tests/fuzz/readers.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "frontends/nn/safetensors.h"
#include "frontends/onnx/import.h"
#include "ir/text.h"
#include "ir/verifier.h"
#include "lowering/tuning/records.h"
#include "support/checksum.h"
#include "support/host/descriptor.h"
#include "tools/tensor_files/npy.h"
#include "tools/tensor_files/npz.h"
#include "transforms/buckets.h"
#include "vm/format/file_format.h"
#include "vm/format/validate.h"

namespace supple::testing {
namespace {

/// For the readers that take a path.
class FileInMemory {
 public:
  explicit FileInMemory(std::string_view bytes) : file_(memfd_create("input", MFD_CLOEXEC)) {
    if (!file_.is_open() || !file_.write(bytes)) internal_error("cannot make a file in memory");
  }
  std::string path() const { return fmt::format("/proc/self/fd/{}", file_.number()); }

 private:
  Descriptor file_;
};

/// A tensor that claims more than its memory has then fails the sanitizer's checks.
void touch(const Tensor& tensor) { tensor.clone(); }

void must_succeed(const char* what, const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    internal_error("{}: {}", what, error.what());
  }
}

void read_text(std::string_view bytes) {
  const Function function = parse_function(bytes);
  verify(function);
  must_succeed("what was printed does not parse", [&] { parse_function(to_text(function)); });
}

/// The length and the checksum would stop every change at the door, so they are put right.
void read_executable(std::string_view bytes) {
  std::string file(bytes);
  constexpr size_t length_position = 16;
  const uint64_t length = file.size();
  if (length >= length_position + 2 * sizeof length) {
    std::memcpy(&file[length_position], &length, sizeof length);
    const uint64_t checksum =
        checksum_of(std::string_view(file).substr(0, length - sizeof checksum));
    std::memcpy(&file[length - sizeof checksum], &checksum, sizeof checksum);
  }
  const vm::Program program = vm::copy_program(file);
  vm::validate(program);
  for (const Tensor& weight : program.weights) touch(weight);
}

void read_arrays(std::string_view bytes) {
  if (!bytes.starts_with("PK")) return touch(tools::parse_npy(bytes));
  for (const auto& [name, tensor] : tools::read_npz(FileInMemory(bytes).path())) touch(tensor);
}

void read_safetensors(std::string_view bytes) {
  for (const auto& [name, tensor] : nn::read_safetensors(FileInMemory(bytes).path())) touch(tensor);
}

/// Shape logs are the other file that tuning reads.
void read_tuning(std::string_view bytes) {
  if (bytes.find("supple") == std::string_view::npos) {
    choose_buckets(parse_shape_log(bytes), 3, bytes.size() % 2 == 0);
    return;
  }
  for (const auto& [key, record] : tuning::read_records({FileInMemory(bytes).path()}))
    tuning::to_text(key, record, {});
}

void read_onnx(std::string_view bytes) {
  const Function function = import_onnx_bytes(bytes);
  must_succeed("what was imported is not valid", [&] { verify(function); });
}

template <void (*Read)(std::string_view)>
bool unless_refused(std::string_view bytes) {
  try {
    Read(bytes);
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

const std::map<std::string, Reader>& readers() {
  static const std::map<std::string, Reader> all{
      {"text", unless_refused<read_text>},     {"executable", unless_refused<read_executable>},
      {"arrays", unless_refused<read_arrays>}, {"safetensors", unless_refused<read_safetensors>},
      {"tuning", unless_refused<read_tuning>}, {"onnx", unless_refused<read_onnx>},
  };
  return all;
}

}  // namespace supple::testing
