#include <nlohmann/json.hpp>

#include "tools/commands.h"
#include "vm/executable.h"
#include "vm/file_format.h"

namespace supple::tools {
namespace {

using Json = nlohmann::ordered_json;

int64_t weight_bytes(const vm::Program& program) {
  int64_t bytes = 0;
  for (const Tensor& weight : program.weights) bytes += weight.bytes();
  return bytes;
}

Json ports_as_json(const std::vector<vm::Port>& ports) {
  Json list = Json::array();
  for (const vm::Port& port : ports) {
    Json shape = Json::array();
    for (const vm::Axis& axis : port.axes)
      shape.push_back(axis.size >= 0 ? Json(axis.size) : Json(axis.text));
    list.push_back({{"name", port.name}, {"dtype", name_of(port.dtype)}, {"shape", shape}});
  }
  return list;
}

void print_json(const vm::Program& program) {
  Json kernels = Json::array();
  for (const vm::KernelInfo& kernel : program.kernels) {
    kernels.push_back(
        {{"name", kernel.symbol}, {"schedule", kernel.schedule}, {"origin", kernel.origin}});
  }
  Json report{{"format_version", vm::format_version},
              {"inputs", ports_as_json(program.inputs)},
              {"outputs", ports_as_json(program.outputs)},
              {"architecture", program.architecture},
              {"cpu", program.cpu},
              {"cpu_features", program.cpu_features},
              {"weight_bytes", weight_bytes(program)},
              {"code_bytes", program.library.size()},
              {"arena_bytes", program.arena_formula},
              {"kernels", kernels}};
  // A model's names need not be valid UTF-8.
  fmt::print("{}\n", report.dump(2, ' ', false, Json::error_handler_t::replace));
}

void print_ports(std::string_view heading, const std::vector<vm::Port>& ports) {
  fmt::print("{}:\n", heading);
  for (const vm::Port& port : ports) fmt::print("  {}: {}\n", port.name, port.type_text());
}

void print_text(const vm::Program& program) {
  print_ports("inputs", program.inputs);
  print_ports("outputs", program.outputs);
  fmt::print("cpu: {} ({}", program.cpu, program.architecture);
  for (const std::string& feature : program.cpu_features) fmt::print(" {}", feature);
  fmt::print(")\nweights: {} bytes in {} tensors\n", weight_bytes(program), program.weights.size());
  fmt::print("code: {} bytes, and {} instructions of bytecode\n", program.library.size(),
             program.code.size());
  fmt::print("arena bytes: {}\nkernels:\n", program.arena_formula);
  for (const vm::KernelInfo& kernel : program.kernels) {
    fmt::print("  {:20} {:24} {}\n", kernel.symbol, kernel.schedule, kernel.origin);
  }
}

}  // namespace

void execute(const InspectCommand& command) {
  Executable executable = Executable::load(command.executable);
  (command.json ? print_json : print_text)(executable.program());
}

}  // namespace supple::tools
