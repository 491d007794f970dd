#include "frontends/onnx/converters.h"

#include <list>
#include <mutex>

#include "frontends/onnx/custom.h"
#include "support/host/fork.h"

namespace supple::onnx {
namespace {

/// Lists, since rows and their names must stay where they are.
struct Registry {
  ForkSafe<> mutex;
  std::list<std::string> names;
  std::list<Converter> rows;
};

Registry& registry() {
  static Registry instance;
  return instance;
}

std::vector<Converter> builtin_converters() {
  std::vector<Converter> rows;
  for (const auto part : {attention_converters(),
                          block_quantized_converters(),
                          control_converters(),
                          data_shape_converters(),
                          fused_product_converters(),
                          gather_converters(),
                          group_query_attention_converters(),
                          image_converters(),
                          indexing_converters(),
                          layer_converters(),
                          legacy_converters(),
                          linear_algebra_converters(),
                          loss_converters(),
                          microsoft_converters(),
                          multi_head_attention_converters(),
                          normalization_converters(),
                          pointwise_converters(),
                          qlinear_converters(),
                          quantization_converters(),
                          random_converters(),
                          recurrent_converters(),
                          reduction_converters(),
                          rotary_embedding_converters(),
                          scaled_product_converters(),
                          sequence_converters(),
                          shape_converters(),
                          signal_converters(),
                          simplified_norm_converters()}) {
    rows.insert(rows.end(), part.begin(), part.end());
  }
  return rows;
}

const Converter* newest_of(const auto& rows, std::string_view name, int64_t opset) {
  const Converter* newest = nullptr;
  for (const Converter& row : rows) {
    if (row.name != name || row.first_opset > opset) continue;
    if (newest == nullptr || row.first_opset > newest->first_opset) newest = &row;
  }
  return newest;
}

Values as_values(Value value) { return {std::move(value)}; }
Values as_values(Values values) { return values; }

}  // namespace

Values Converter::operator()(Node& node) const {
  return std::visit([&](const auto& function) { return as_values(function(node)); }, convert);
}

void register_converter(const std::string& name, std::function<Values(Node&)> convert,
                        int64_t first_opset) {
  if (!convert) fail("the converter for {} is empty", name);
  const std::scoped_lock lock(registry().mutex);
  const Converter* earlier = newest_of(registry().rows, name, first_opset);
  if (earlier != nullptr && earlier->first_opset == first_opset)
    fail("a converter for {} from opset {} is registered already", name, first_opset);
  registry().rows.push_back({registry().names.emplace_back(name), first_opset, std::move(convert)});
}

std::vector<Converter> all_converters() {
  std::vector<Converter> rows = builtin_converters();
  const std::scoped_lock lock(registry().mutex);
  rows.insert(rows.end(), registry().rows.begin(), registry().rows.end());
  return rows;
}

const Converter* find_builtin_converter(std::string_view name, int64_t opset) {
  static const std::vector<Converter> builtin = builtin_converters();
  return newest_of(builtin, name, opset);
}

const Converter* find_converter(std::string_view name, int64_t opset) {
  const Converter* builtin = find_builtin_converter(name, opset);
  const std::scoped_lock lock(registry().mutex);
  const Converter* registered = newest_of(registry().rows, name, opset);
  return registered != nullptr ? registered : builtin;
}

}  // namespace supple::onnx
