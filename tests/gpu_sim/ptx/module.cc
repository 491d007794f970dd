#include "tests/gpu_sim/ptx/module.h"

#include "tests/gpu_sim/device/memory.h"
#include "tests/gpu_sim/ptx/builder.h"

namespace gpu_sim {
namespace {

std::vector<std::string> split_lines(std::string_view text) {
  std::vector<std::string> lines;
  for (size_t start = 0; start <= text.size();) {
    size_t end = std::min(text.find('\n', start), text.size());
    start = std::min(text.find_first_not_of(" \t", start), end);
    lines.emplace_back(text.substr(start, end - start));
    start = end + 1;
  }
  return lines;
}

Allocation& allocate(const Variable& variable) {
  if (variable.bytes() <= 0 || variable.initial.size() > variable.elements) {
    invalid_ptx("the variable {} has a bad size", variable.name);
  }
  auto kind = variable.space == ".const" ? Allocation::Kind::constant : Allocation::Kind::variable;
  return memory().allocate(kind, variable.bytes());
}

// What the initialiser leaves out is zero.
void initialise(const Variable& variable, uint64_t address) {
  uint8_t* data = memory().writable(address, variable.bytes());
  for (const Operand& number : variable.initial) {
    uint64_t bits = literal_bits(number, variable.type);
    std::memcpy(data, &bits, variable.type.bytes());
    data += variable.type.bytes();
  }
}

}  // namespace

Module::Allocations::~Allocations() {
  for (uint64_t base : *this) memory().free(base);
}

Module::Module(std::string_view text, int newest_version, int newest_target)
    : lines_(split_lines(text)) {
  int line = 1;
  try {
    Source source = parse(text, line);
    line = 0;
    if (source.version > newest_version) {
      fail(CUDA_ERROR_UNSUPPORTED_PTX_VERSION, "PTX {}.{} is too new for this driver",
           source.version / 10, source.version % 10);
    }
    if (source.target > newest_target) {
      invalid_ptx("the target sm_{} is above the device's sm_{}", source.target, newest_target);
    }
    Globals globals;
    for (const Variable& variable : source.variables) {
      if (variable.space != ".global" && variable.space != ".const") continue;
      allocations_.push_back(allocate(variable).base);
      initialise(variable, globals[variable.name] = allocations_.back());
    }
    for (const Routine& routine : source.routines) {
      if (!routine.is_entry) continue;
      Kernel& kernel = kernels[std::string(routine.name)];
      kernel = Builder(source, globals, line).build(routine);
      kernel.source_lines = &lines_;
    }
  } catch (Fault& fault) {
    if (line) fault.message += fmt::format("\n  line {}: {}", line, lines_.at(line - 1));
    throw;
  }
}

}  // namespace gpu_sim
