#include "vm/executable.h"

#include "support/host/file.h"
#include "vm/format/file_format.h"
#include "vm/format/validate.h"
#include "vm/machine/shared_executable.h"

namespace supple {

std::span<const vm::KernelFunction> Executable::Shared::kernels() {
  std::scoped_lock lock(loading);
  if (!native_code) native_code.emplace(program);
  return native_code->functions();
}

vm::cuda::LoadedProgram* Executable::Shared::on_device(int ordinal) {
  if (program.device_architecture.empty()) return nullptr;
  const std::scoped_lock lock(loading);
  return &devices.try_emplace(ordinal, program, ordinal).first->second;
}

Executable::Executable(vm::Program program) : shared_(std::make_shared<Shared>()) {
  vm::validate(program);
  shared_->program = std::move(program);
}

Executable Executable::load(const std::filesystem::path& path, const LoadOptions& options) {
  const SharedBytes file = options.mmap ? map_file(path) : load_file(path);
  return with_context(fmt::format("cannot load \"{}\"", path.string()),
                      [&] { return Executable(vm::read_program(file)); });
}

void Executable::save(const std::filesystem::path& path) const {
  write_file(path, [&](const ByteSink& sink) { vm::write_program(program(), sink); });
}

std::vector<std::string> Executable::function_names() const {
  std::vector<std::string> names;
  for (const vm::FunctionInfo& function : program().functions) names.push_back(function.name);
  return names;
}

const vm::Program& Executable::program() const { return shared_->program; }

}  // namespace supple
