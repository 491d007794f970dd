#include "tools/commands/inputs.h"

#include <cmath>
#include <random>

#include "ir/text.h"
#include "support/host/file.h"
#include "tools/commands/compile.h"
#include "tools/tensor_files/npy.h"
#include "tools/tensor_files/npz.h"
#include "transforms/checking/sampling.h"

namespace supple::tools {
namespace {

/// Holds every element of every type exactly.
long double exact_value(const Tensor& tensor, int64_t position) {
  static_assert(std::numeric_limits<long double>::digits >= 64);
  if (is_float(tensor.dtype())) return tensor.float_at(position);
  int64_t value = tensor.integer_at(position);
  if (tensor.dtype() == DType::U64) return static_cast<uint64_t>(value);
  return value;
}

Tensor converted(const Tensor& source, const vm::Port& port) {
  if (source.dtype() == port.dtype) return source;
  Tensor result = Tensor::uninitialized(port.dtype, source.shape());
  for (int64_t i = 0; i < source.size(); ++i) {
    if (is_float(source.dtype()) || is_float(port.dtype)) {
      result.set_float(i, source.float_at(i));
    } else {
      result.set_integer(i, source.integer_at(i));
    }
    long double before = exact_value(source, i);
    long double after = exact_value(result, i);
    const bool may_round = is_float(source.dtype()) && is_float(port.dtype);
    if (may_round ? std::isfinite(before) != std::isfinite(after) : before != after) {
      std::string value = is_float(source.dtype()) ? fmt::format("{}", source.float_at(i))
                                                   : fmt::format("{:.0f}", before);
      fail("input \"{}\" is {}, but the model takes {}, which cannot hold element {}: {}",
           port.name, source, port.dtype, i, value);
    }
  }
  return result;
}

void warn_of_other_sizes(const Tensor& given, const vm::Port& port, const SymbolValues& sizes) {
  if (given.rank() != port.axes.size()) return;
  for (size_t i = 0; i < port.axes.size(); ++i) {
    const auto wanted = sizes.find(port.axes[i].text);
    if (wanted == sizes.end() || wanted->second == given.shape()[i]) continue;
    warn(fmt::format("--size {0}={1} does not change input \"{2}\", which has {0} = {3}",
                     wanted->first, wanted->second, port.name, given.shape()[i]));
  }
}

/// Where "NAME=PATH" splits: after the longest of the model's names that fits.
size_t end_of_name(std::span<const vm::Port> ports, const std::string& assignment) {
  size_t end = assignment.find('=');
  for (const vm::Port& port : ports) {
    if (assignment.starts_with(port.name + "=")) end = std::max(end, port.name.size());
  }
  return end;
}

}  // namespace

void check_symbol(std::span<const vm::Port> ports, const std::string& name) {
  std::string list;
  for (const vm::InputSymbol& symbol : vm::input_symbols(ports)) {
    if (symbol.name == name) return;
    list += (list.empty() ? "" : ", ") + symbol.name;
  }
  fail("unknown symbol \"{}\"\nnote: the inputs have {}", name,
       list.empty() ? "fixed shapes" : "the symbols " + list);
}

std::map<std::string, Tensor> read_inputs(std::span<const vm::Port> ports,
                                          const CallOptions& options) {
  std::map<std::string, Tensor> inputs;
  for (const std::string& assignment : options.input_files) {
    size_t split = end_of_name(ports, assignment);
    std::string name = assignment.substr(0, split);
    std::string path = assignment.substr(split + 1);
    if (inputs.contains(name)) fail("input \"{}\" is given twice", name);
    SharedBytes file = load_file(path);
    inputs[name] = with_context(fmt::format("cannot read \"{}\"", path),
                                [&] { return parse_npy(file.bytes); });
  }
  if (!options.input_archive.empty()) {
    for (NamedTensor& entry : read_npz(options.input_archive)) inputs.insert(std::move(entry));
  }
  for (const vm::Port& port : ports) {
    if (auto found = inputs.find(port.name); found != inputs.end()) {
      found->second = converted(found->second, port);
      warn_of_other_sizes(found->second, port, options.sizes);
    }
  }
  return inputs;
}

void add_random_inputs(const vm::FunctionInfo& function, std::map<std::string, int64_t> sizes,
                       std::map<std::string, Tensor>& inputs, uint32_t seed) {
  const std::vector<vm::Port>& ports = function.params;
  for (const auto& [name, size] : sizes) check_symbol(ports, name);
  for (const vm::Port& port : ports) {
    auto given = inputs.find(port.name);
    if (given == inputs.end() || given->second.rank() != port.axes.size()) continue;
    for (size_t i = 0; i < port.axes.size(); ++i)
      sizes.emplace(port.axes[i].text, given->second.shape()[i]);
  }
  for (const vm::InputSymbol& symbol : vm::input_symbols(ports)) {
    const auto range = std::ranges::find(function.ranges, symbol.name, &vm::SizeRange::symbol);
    const vm::SizeRange allowed = range == function.ranges.end() ? vm::SizeRange() : *range;
    sizes.emplace(symbol.name, std::clamp<int64_t>(1, allowed.low.value_or(0),
                                                   allowed.high.value_or(INT64_MAX)));
  }
  std::mt19937 generator(seed);
  for (const vm::Port& port : ports) {
    if (inputs.contains(port.name)) continue;
    std::vector<int64_t> shape;
    shape.reserve(port.axes.size());
    for (const vm::Axis& axis : port.axes) {
      shape.push_back(axis.size >= 0                ? axis.size
                      : axis.derived && !port.array ? parse_dim(axis.text).evaluate(sizes)
                                                    : sizes.emplace(axis.text, 1).first->second);
    }
    inputs[port.name] = random_tensor(port.dtype, std::move(shape), generator);
  }
}

}  // namespace supple::tools
