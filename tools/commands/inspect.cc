#include <fmt/format.h>

#include <map>

#include "support/host/file.h"
#include "tools/commands/arena_peak.h"
#include "tools/commands/compile.h"
#include "tools/commands/flag_values.h"
#include "tools/commands/inputs.h"
#include "tools/html/page.h"
#include "tools/json.h"
#include "vm/executable.h"
#include "vm/format/file_format.h"

namespace supple::tools {
namespace {

int64_t weight_bytes(const vm::Program& program) {
  int64_t bytes = 0;
  for (const Tensor& weight : program.weights) bytes += weight.bytes();
  return bytes;
}

size_t ptx_bytes(const vm::Program& program) {
  size_t bytes = 0;
  for (const std::string& module : program.device_modules) bytes += module.size();
  return bytes;
}

std::string formula_text(const vm::Formula& formula) {
  if (formula.choices.size() > 1) return fmt::format("max({})", fmt::join(formula.choices, ", "));
  return formula.choices.empty() ? "0" : formula.choices[0];
}

std::string arena_text(const vm::FunctionInfo& function) {
  return function.arena.empty() ? "0" : formula_text(function.arena.back());
}

Ranges declared_ranges(const vm::FunctionInfo& function) {
  Ranges ranges;
  for (const auto& [name, low, high] : function.ranges) ranges[name] = {low, high};
  return ranges;
}

Json or_null(std::optional<int64_t> number) { return number ? Json(*number) : Json(); }

Json or_null(const std::string& formula) { return formula.empty() ? Json() : Json(formula); }

Json ranges_as_json(const Ranges& ranges) {
  Json object = Json::object();
  for (const auto& [name, range] : ranges) {
    object[name] = Json::array({or_null(range.low), or_null(range.high)});
  }
  return object;
}

Json peak_as_json(const ArenaPeak& peak) {
  return {{"over", ranges_as_json(peak.over)},
          {"bytes", or_null(peak.bytes)},
          {"reached", peak.reached},
          {"unbounded", peak.unbounded},
          {"depends_on_data", peak.depends_on_data}};
}

Json ports_as_json(std::span<const vm::Port> ports) {
  Json list = Json::array();
  for (const vm::Port& port : ports) {
    Json shape = Json::array();
    for (const vm::Axis& axis : port.axes)
      shape.push_back(axis.size >= 0 ? Json(axis.size) : Json(axis.text));
    list.push_back({{"name", port.name}, {"dtype", name_of(port.dtype)}, {"shape", shape}});
  }
  return list;
}

Json state_as_json(const vm::Program& program) {
  Json list = Json::array();
  for (const vm::StateInfo& tensor : program.state) {
    Json entry = ports_as_json({&tensor.port, 1})[0];
    entry["growing_axis"] = tensor.growing_axis < 0 ? Json() : Json(tensor.growing_axis);
    entry["batch_axis"] = tensor.batch_axis < 0 ? Json() : Json(tensor.batch_axis);
    list.push_back(entry);
  }
  return list;
}

Json function_as_json(const Executable& executable, const vm::FunctionInfo& function,
                      const ArenaPeak& peak) {
  const vm::Program& program = executable.program();
  Json buckets = Json::object();
  for (const auto& [name, sizes] : function.buckets) buckets[name] = sizes;
  Json formulas = Json::array();
  for (const auto& [name, choices] : function.arena) {
    formulas.push_back({{"name", name}, {"choices", choices}});
  }
  Json not_offloaded = Json::array();
  for (const auto& [origin, reason] : function.not_offloaded) {
    not_offloaded.push_back({{"origin", origin}, {"reason", reason}});
  }
  Json kernels = Json::array();
  for (const vm::KernelInfo& kernel : program.kernels_of(function)) {
    kernels.push_back({{"name", kernel.symbol},
                       {"library", kernel.library.empty() ? Json() : Json(kernel.library)},
                       {"schedule", kernel.schedule},
                       {"origin", kernel.origin},
                       {"operations", or_null(kernel.cost.operations)},
                       {"bytes", or_null(kernel.cost.bytes)},
                       {"threads", kernel.module < 0 ? Json() : Json(kernel.threads)}});
  }
  const bool has_device = !program.device_architecture.empty();
  return {{"format_version", vm::format_version},
          {"functions", executable.function_names()},
          {"function", function.name},
          {"state", state_as_json(program)},
          {"inputs", ports_as_json(function.inputs())},
          {"outputs", ports_as_json(function.outputs())},
          {"ranges", ranges_as_json(declared_ranges(function))},
          {"buckets", buckets},
          {"pads", function.pads},
          {"target", has_device ? "cuda" : "cpu"},
          {"device_architecture", has_device ? Json(program.device_architecture) : Json()},
          {"architecture", program.architecture},
          {"cpu", program.cpu},
          {"cpu_features", program.cpu_features},
          {"weight_bytes", weight_bytes(program)},
          {"code_bytes", program.native_code.size()},
          {"ptx_bytes", ptx_bytes(program)},
          {"arena_bytes", arena_text(function)},
          {"arena_formulas", formulas},
          {"arena_peak", peak_as_json(peak)},
          {"operations", or_null(function.outline.cost.operations)},
          {"bytes", or_null(function.outline.cost.bytes)},
          {"kernels", kernels},
          {"not_offloaded", not_offloaded},
          {"tf32", program.allows_tf32}};
}

void print_ports(std::string_view heading, std::span<const vm::Port> ports) {
  fmt::print("{}:\n", heading);
  for (const vm::Port& port : ports) fmt::print("  {}: {}\n", port.name, port.type_text());
}

void print_state(const vm::Program& program, const vm::FunctionInfo& function) {
  if (function.uses_state()) fmt::print("state:\n");
  for (int32_t i = 0; i < std::ssize(program.state); ++i) {
    const vm::StateInfo& tensor = program.state[i];
    const bool reads = std::ranges::count(function.params, i, &vm::Port::state) > 0;
    const bool writes = std::ranges::count(function.results, i, &vm::Port::state) > 0;
    if (!reads && !writes) continue;
    fmt::print("  {}: {}, {}{}\n", tensor.port.name, tensor.port.type_text(),
               !writes ? "read"
               : reads ? "read and written"
                       : "written",
               tensor.growing_axis < 0
                   ? ""
                   : fmt::format(", grows in place along axis {}", tensor.growing_axis));
  }
}

std::string ranges_text(const Ranges& ranges) {
  std::string text;
  for (const auto& [name, range] : ranges) {
    text += fmt::format("{}{}={}", text.empty() ? "" : " ", name, range_text(range));
  }
  return text;
}

std::string peak_text(const ArenaPeak& peak) {
  if (peak.bytes) return fmt::format("{}{} bytes", peak.reached ? "" : "at most ", *peak.bytes);
  std::string text = "no bound is known";
  if (!peak.unbounded.empty()) {
    text += fmt::format("; it needs a --size or a --dim for {}", fmt::join(peak.unbounded, ", "));
  }
  return text + (peak.depends_on_data ? "; it depends on data" : "");
}

void print_arena(const vm::Program& program, const vm::FunctionInfo& function,
                 const ArenaPeak& peak) {
  fmt::print("arena bytes: {}\n", arena_text(function));
  for (size_t i = 0; i + 1 < function.arena.size(); ++i) {
    fmt::print("  where {} = {}\n", symbol(function.arena[i].name),
               formula_text(function.arena[i]));
  }
  fmt::print("arena peak{}{}: {}\n", peak.over.empty() ? "" : " for ", ranges_text(peak.over),
             peak_text(peak));
  const auto uses_heap = [&](const vm::Instruction& instruction) {
    const vm::Opcode opcode = instruction.opcode;
    const bool extends = opcode == vm::Opcode::Extend || opcode == vm::Opcode::ExtendLast;
    return opcode == vm::Opcode::Allocate || (extends && !function.uses_state());
  };
  fmt::print("  besides the outputs{}{}\n", function.uses_state() ? " and the state" : "",
             std::ranges::any_of(program.code_of(function), uses_heap)
                 ? ", and temporaries on the heap whose number or size only a run can tell"
                 : "");
}

void print_offloading(const vm::Program& program, const vm::FunctionInfo& function) {
  std::map<std::string, int64_t> calls;
  for (const vm::KernelInfo& kernel : program.kernels_of(function)) {
    if (!kernel.library.empty()) ++calls[kernel.library + " " + kernel.symbol];
  }
  if (!calls.empty()) fmt::print("offloaded{}:\n", program.allows_tf32 ? ", with TF32" : "");
  for (const auto& [function, count] : calls) {
    fmt::print("  {}: {} call{}\n", function, count, count == 1 ? "" : "s");
  }

  constexpr size_t most_shown = 4;
  std::map<std::string, std::vector<std::string>> stayed;
  for (const auto& [origin, reason] : function.not_offloaded) stayed[reason].push_back(origin);
  if (!stayed.empty()) fmt::print("not offloaded:\n");
  for (const auto& [reason, origins] : stayed) {
    fmt::print("  {}\n", reason);
    const size_t shown = origins.size() > most_shown ? most_shown - 1 : origins.size();
    for (size_t i = 0; i < shown; ++i) fmt::print("    {}\n", origins[i]);
    if (shown < origins.size())
      fmt::print("    and {} more, which --json lists\n", origins.size() - shown);
  }
}

std::string place_of(const vm::KernelInfo& kernel) {
  if (!kernel.library.empty()) return "device";
  return kernel.module < 0 ? "host" : fmt::format("{} threads", kernel.threads);
}

void print_text(const vm::Program& program, const vm::FunctionInfo& function,
                const ArenaPeak& peak) {
  if (program.functions.size() > 1) fmt::print("function {}\n", function.name);
  print_ports("inputs", function.inputs());
  print_ports("outputs", function.outputs());
  print_state(program, function);
  if (!function.ranges.empty()) fmt::print("ranges: {}\n", ranges_text(declared_ranges(function)));
  for (const auto& [name, sizes] : function.buckets) {
    fmt::print("buckets: {}={}{}\n", name, fmt::join(sizes, ","), function.pads ? " (padded)" : "");
  }
  fmt::print("cpu: {} ({}", program.cpu, program.architecture);
  for (const std::string& feature : program.cpu_features) fmt::print(" {}", feature);
  fmt::print(")\nweights: {} bytes in {} tensors\n", weight_bytes(program), program.weights.size());
  fmt::print("code: {} bytes, and {} instructions of bytecode\n", program.native_code.size(),
             program.code.size());
  if (!program.device_architecture.empty()) {
    fmt::print("device: cuda {}, with {} bytes of PTX in {} modules\n", program.device_architecture,
               ptx_bytes(program), program.device_modules.size());
  }
  print_arena(program, function, peak);
  print_offloading(program, function);
  if (const auto& [operations, bytes] = function.outline.cost; !bytes.empty())
    fmt::print("operations: {}\nbytes moved: {}\n", operations, bytes);
  fmt::print("kernels:\n");
  for (const vm::KernelInfo& kernel : program.kernels_of(function)) {
    std::string place;
    if (!program.device_architecture.empty()) place = fmt::format("{:>12}  ", place_of(kernel));
    fmt::print("  {:20} {:24} {}{}\n", kernel.symbol, kernel.schedule, place, kernel.origin);
  }
}

/// Each function has only some of the module's symbols.
void print_each(const vm::Program& program, const Ranges& ranges) {
  std::vector<vm::Port> params;
  for (const vm::FunctionInfo& function : program.functions)
    params.insert(params.end(), function.params.begin(), function.params.end());
  for (const auto& [name, range] : ranges) check_symbol(params, name);
  for (const vm::FunctionInfo& function : program.functions) {
    Ranges own;
    for (const vm::InputSymbol& symbol : vm::input_symbols(function.params)) {
      if (ranges.contains(symbol.name)) own[symbol.name] = ranges.at(symbol.name);
    }
    if (&function != program.functions.data()) fmt::print("\n");
    print_text(program, function, find_arena_peak(function, own));
  }
}

}  // namespace

void execute(const InspectCommand& command) {
  const Executable executable = executable_of(command.model, stderr);
  const vm::Program& program = executable.program();
  const std::string& name = command.model.function;
  if (name.empty() && !command.json && !command.html) return print_each(program, command.ranges);
  const vm::FunctionInfo& function = name.empty() ? program.functions[0] : program.function(name);
  const ArenaPeak peak = find_arena_peak(function, command.ranges);
  if (command.json)
    return fmt::print("{}\n", json_text(function_as_json(executable, function, peak), 2));
  if (!command.html) return print_text(program, function, peak);

  const std::string title = std::filesystem::path(command.model.models[0]).filename().string();
  const std::string page = html_page(function, title, command.ranges);
  command.model.output.empty() ? fmt::print("{}", page) : write_file(command.model.output, page);
}

}  // namespace supple::tools
