#include "tests/random/emulator.h"

#include <unistd.h>

#include <cstdlib>

#include "tests/gpu_kit/tensor_files.h"
#include "vm/format/program.h"

namespace supple::testing {
namespace {

namespace fs = std::filesystem;

/// What runs `one_call` for AArch64, if anything does.
constexpr std::string_view command = SUPPLE_ONE_CALL_AARCH64;

}  // namespace

bool can_run_aarch64() { return !command.empty(); }

std::vector<Tensor> run_on_aarch64(const Executable& executable,
                                   const std::vector<Tensor>& inputs) {
  const fs::path folder = fs::temp_directory_path() / fmt::format("supple-aarch64-{}", getpid());
  fs::create_directory(folder);
  const std::shared_ptr<void> cleanup(nullptr, [&](void* /*nothing*/) { fs::remove_all(folder); });
  executable.save(folder / "model");
  std::string line = fmt::format("cd '{}' && {} model output", folder.string(), command);
  for (size_t i = 0; i < inputs.size(); ++i) {
    write_tensor(folder / std::to_string(i), inputs[i]);
    line += fmt::format(" {}", i);
  }
  if (std::system(line.c_str()) != 0) internal_error("this failed: {}", line);
  if (exists(folder / "output.error")) throw Error(read_file(folder / "output.error"));
  std::vector<Tensor> outputs;
  for (size_t i = 0; i < executable.program().function().outputs().size(); ++i)
    outputs.push_back(read_tensor(folder / fmt::format("output.{}", i)));
  return outputs;
}

}  // namespace supple::testing
