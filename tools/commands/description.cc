#include "tools/commands/description.h"

#include <fmt/format.h>

#include <map>

#include "tools/commands/flag_values.h"
#include "tools/html/steps.h"
#include "tools/reports/growth.h"

namespace supple::tools {
namespace {

/// In characters. Anything longer is summarised.
constexpr size_t longest_readable = 160;

std::string formula_text(const vm::Formula& formula) {
  if (formula.choices.size() > 1) return fmt::format("max({})", fmt::join(formula.choices, ", "));
  return formula.choices.empty() ? "0" : formula.choices[0];
}

/// As many of the items as are readable, and the number of the others.
std::string first_few(const std::vector<std::string>& items, std::string_view separator) {
  std::string text;
  for (size_t i = 0; i < items.size(); ++i) {
    if (i > 0) text += separator;
    if (i > 0 && text.size() + items[i].size() > longest_readable)
      return text + fmt::format("... ({} more)", items.size() - i);
    text += items[i];
  }
  return text;
}

std::string origin_text(const vm::FunctionInfo& function, const std::string& origin) {
  if (origin.size() <= longest_readable) return origin;
  return first_few(nodes_in(origin, function.outline.nodes), ", ");
}

std::string growth_text(const std::vector<vm::Formula>& formulas) {
  return fmt::format("O({})", first_few(order_of_growth(formulas), " + "));
}

std::string type_text_of(vm::Port port) {
  for (vm::Axis& axis : port.axes) {
    if (axis.derived && axis.text.size() > longest_readable)
      axis.text = growth_text({{"", {axis.text}}});
  }
  return port.type_text();
}

/// The upper end of each range. Without one, a symbol gets the size that the cost models assume,
/// which for a batch is 1.
SymbolValues example_sizes(const vm::FunctionInfo& function, const Ranges& ranges) {
  constexpr int64_t usual_size = 224;
  SymbolValues sizes;
  for (const auto& [name, input, axis] : vm::input_symbols(function.params)) {
    const Interval range = ranges.contains(name) ? ranges.at(name) : Interval();
    sizes[name] = range.high.value_or(std::max(range.low.value_or(0), axis == 0 ? 1 : usual_size));
  }
  return sizes;
}

/// Prints the last formula, with the earlier ones that it refers to.
void print_formula(std::string_view label, const std::vector<vm::Formula>& formulas,
                   SymbolValues example) {
  std::string whole = formulas.empty() ? "0" : formula_text(formulas.back());
  for (size_t i = 0; i + 1 < formulas.size(); ++i)
    whole += fmt::format("\n  where {} = {}", symbol(formulas[i].name), formula_text(formulas[i]));
  if (whole.size() <= longest_readable) return fmt::print("{}: {}\n", label, whole);

  fmt::print("{}: {}; --json has the whole formula\n", label, growth_text(formulas));
  const std::optional<int64_t> value = value_of(formulas, example);
  if (!value) return;
  std::vector<std::string> sizes;
  for (const auto& [name, size] : example) sizes.push_back(fmt::format("{}={}", name, size));
  fmt::print("  which is {}{}{}\n", *value, sizes.empty() ? "" : " at ", first_few(sizes, " "));
}

void print_ports(std::string_view heading, std::span<const vm::Port> ports) {
  fmt::print("{}:\n", heading);
  for (const vm::Port& port : ports) fmt::print("  {}: {}\n", port.name, type_text_of(port));
}

void print_state(const vm::Program& program, const vm::FunctionInfo& function) {
  if (function.uses_state()) fmt::print("state:\n");
  for (int32_t i = 0; i < std::ssize(program.state); ++i) {
    const vm::StateInfo& tensor = program.state[i];
    const bool reads = std::ranges::count(function.params, i, &vm::Port::state) > 0;
    const bool writes = std::ranges::count(function.results, i, &vm::Port::state) > 0;
    if (!reads && !writes) continue;
    fmt::print("  {}: {}, {}{}\n", tensor.port.name, type_text_of(tensor.port),
               !writes ? "read"
               : reads ? "read and written"
                       : "written",
               tensor.growing_axis < 0
                   ? ""
                   : fmt::format(", grows in place along axis {}", tensor.growing_axis));
  }
}

std::string ranges_text(const Ranges& ranges) {
  std::vector<std::string> each;
  for (const auto& [name, range] : ranges) each.push_back(name + "=" + range_text(range));
  return first_few(each, " ");
}

std::string peak_text(const ArenaPeak& peak) {
  if (peak.bytes) return fmt::format("{}{} bytes", peak.reached ? "" : "at most ", *peak.bytes);
  std::string text = "no bound is known";
  if (!peak.unbounded.empty()) {
    text += fmt::format("; it needs a --size or a --dim for {}", first_few(peak.unbounded, ", "));
  }
  return text + (peak.depends_on_data ? "; it depends on data" : "");
}

void print_arena(const vm::Program& program, const vm::FunctionInfo& function,
                 const ArenaPeak& peak) {
  print_formula("arena bytes", function.arena, example_sizes(function, peak.over));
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
    for (size_t i = 0; i < shown; ++i) fmt::print("    {}\n", origin_text(function, origins[i]));
    if (shown < origins.size())
      fmt::print("    and {} more, which --json lists\n", origins.size() - shown);
  }
}

std::string place_of(const vm::KernelInfo& kernel) {
  if (!kernel.library.empty()) return "device";
  return kernel.module < 0 ? "host" : fmt::format("{} threads", kernel.threads);
}

}  // namespace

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

std::string arena_text(const vm::FunctionInfo& function) {
  return function.arena.empty() ? "0" : formula_text(function.arena.back());
}

Ranges declared_ranges(const vm::FunctionInfo& function) {
  Ranges ranges;
  for (const auto& [name, low, high] : function.ranges) ranges[name] = {low, high};
  return ranges;
}

void print_description(const vm::Program& program, const vm::FunctionInfo& function,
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
  if (const auto& [operations, bytes] = function.outline.cost; !bytes.empty()) {
    const SymbolValues example = example_sizes(function, peak.over);
    print_formula("operations", {{"", {operations}}}, example);
    print_formula("bytes moved", {{"", {bytes}}}, example);
  }
  fmt::print("kernels:\n");
  for (const vm::KernelInfo& kernel : program.kernels_of(function)) {
    std::string place;
    if (!program.device_architecture.empty()) place = fmt::format("{:>12}  ", place_of(kernel));
    fmt::print("  {:20} {:24} {}{}\n", kernel.symbol, kernel.schedule, place,
               origin_text(function, kernel.origin));
  }
}

}  // namespace supple::tools
