#include <fmt/format.h>

#include "support/host/file.h"
#include "tools/commands/arena_peak.h"
#include "tools/commands/compile.h"
#include "tools/commands/description.h"
#include "tools/commands/inputs.h"
#include "tools/commands/run.h"
#include "tools/html/page.h"
#include "tools/json.h"
#include "vm/executable.h"
#include "vm/format/file_format.h"

namespace supple::tools {
namespace {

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

/// Each function of a module has only some of its symbols.
Ranges own_ranges(const vm::FunctionInfo& function, const Ranges& ranges) {
  Ranges own;
  for (const vm::InputSymbol& symbol : vm::input_symbols(function.params)) {
    if (ranges.contains(symbol.name)) own[symbol.name] = ranges.at(symbol.name);
  }
  return own;
}

std::vector<const vm::FunctionInfo*> chosen_functions(const vm::Program& program,
                                                      const InspectCommand& command) {
  std::vector<const vm::FunctionInfo*> chosen;
  if (!command.model.function.empty()) {
    chosen.push_back(&program.function(command.model.function));
  } else {
    for (const vm::FunctionInfo& function : program.functions) chosen.push_back(&function);
    if (command.json) chosen.resize(1);
  }
  std::vector<vm::Port> params;
  for (const vm::FunctionInfo* function : chosen)
    params.insert(params.end(), function->params.begin(), function->params.end());
  for (const auto& [name, range] : command.ranges) check_symbol(params, name);
  return chosen;
}

Executable executable_and_remarks(const CompileCommand& command, PageContent& content) {
  if (!is_model_name(command.models[0])) return executable_of(command);
  const Module model = model_of(command);
  CompileOptions options = options_of(command, model, stderr);
  content.remarks.emplace();
  options.on_remark = [&](const Remark& remark) { content.remarks->push_back(remark); };
  return compile_showing_progress(model, options);
}

std::optional<CallProfile> profile_for(const Executable& executable, const InspectCommand& command,
                                       const vm::FunctionInfo& first) {
  if (!command.profile_from.empty()) {
    CallProfile profile = read_chrome_trace(command.profile_from, executable.program());
    if (!command.model.function.empty() && profile.call.function != first.name) {
      fail("\"{}\" is a trace of function \"{}\", not of \"{}\"", command.profile_from,
           profile.call.function, first.name);
    }
    return profile;
  }
  if (!command.call.profile) return std::nullopt;
  CallOptions options = command.call;
  options.model.function = first.name;
  for (const auto& [name, range] : own_ranges(first, command.ranges))
    options.sizes[name] = range.high.value_or(range.low.value_or(1));
  return measure_kernels(executable, options);
}

void write_page(const InspectCommand& command) {
  const std::string& path = command.model.output;
  std::error_code missing;
  if (std::filesystem::equivalent(command.profile_from, path, missing))
    fail("writing \"{}\" would replace the trace", path);
  PageContent content{.title = std::filesystem::path(command.model.models[0]).filename().string(),
                      .sizes = command.ranges};
  const Executable executable = executable_and_remarks(command.model, content);
  content.functions = chosen_functions(executable.program(), command);
  // This refuses sizes that the model was not compiled for.
  for (const vm::FunctionInfo* function : content.functions)
    find_arena_peak(*function, own_ranges(*function, command.ranges));
  content.profile = profile_for(executable, command, *content.functions[0]);
  const std::string page = html_page(executable.program(), content);
  path.empty() ? fmt::print("{}", page) : write_file(path, page);
}

}  // namespace

void execute(const InspectCommand& command) {
  if (command.html) return write_page(command);
  const Executable executable = executable_of(command.model, stderr);
  const vm::Program& program = executable.program();
  const std::vector<const vm::FunctionInfo*> functions = chosen_functions(program, command);
  for (const vm::FunctionInfo* function : functions) {
    const ArenaPeak peak = find_arena_peak(*function, own_ranges(*function, command.ranges));
    if (function != functions[0]) fmt::print("\n");
    command.json ? fmt::print("{}\n", json_text(function_as_json(executable, *function, peak), 2))
                 : print_description(program, *function, peak);
  }
}

}  // namespace supple::tools
