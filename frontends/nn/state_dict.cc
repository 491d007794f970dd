#include <fmt/format.h>

#include <unordered_map>

#include "frontends/nn/safetensors.h"

namespace supple::nn {
namespace {

/// PyTorch's batch norms keep this count, which only training uses.
constexpr std::string_view batch_count = "num_batches_tracked";

Tensor converted(const Tensor& source, const Tensor& present) {
  if (source.shape() != present.shape() || is_float(source.dtype()) != is_float(present.dtype()) ||
      (!is_float(source.dtype()) && source.dtype() != present.dtype())) {
    fail("it is {}, but the parameter is {}", source, present);
  }
  if (source.dtype() == present.dtype()) return source;
  Tensor result = Tensor::uninitialized(present.dtype(), present.shape());
  for (int64_t i = 0; i < source.size(); ++i) result.set_float(i, source.float_at(i));
  return result;
}

std::string listed(const char* heading, std::vector<std::string> names) {
  constexpr size_t most = 8;
  if (names.empty()) return "";
  const std::string rest =
      names.size() > most ? fmt::format(" and {} more", names.size() - most) : "";
  names.resize(std::min(names.size(), most));
  return fmt::format("\nnote: {}: \"{}\"{}", heading, fmt::join(names, "\", \""), rest);
}

}  // namespace

void load_state_dict(const Module& module, const StateDict& state, const LoadOptions& options) {
  std::unordered_map<Parameter, Tensor> updates;
  std::vector<std::string> unknown;
  for (const auto& [name, tensor] : state) {
    if (!name.starts_with(options.prefix)) continue;
    if (const auto parameter = module.find_parameter(name.substr(options.prefix.size()))) {
      const Tensor& source = tensor;
      updates.insert_or_assign(*parameter, with_context(fmt::format("tensor \"{}\"", name), [&] {
        return converted(source, parameter->value());
      }));
    } else if (!name.ends_with(batch_count)) {
      unknown.push_back(name);
    }
  }
  // A shared parameter needs a tensor under only one of its names.
  std::vector<std::string> missing;
  for (const auto& [name, parameter] : module.parameters()) {
    if (!updates.contains(parameter)) missing.push_back(options.prefix + name);
  }
  if (options.strict && (!missing.empty() || !unknown.empty())) {
    fail("the tensors don't match the module's parameters{}{}", listed("missing", missing),
         listed("not in the module", unknown));
  }
  for (const auto& [parameter, value] : updates) parameter.set(value);
}

void load_safetensors(const Module& module, const std::filesystem::path& path,
                      const LoadOptions& options) {
  const StateDict state = read_safetensors(path);
  with_context(fmt::format("\"{}\"", path.string()),
               [&] { load_state_dict(module, state, options); });
}

}  // namespace supple::nn
