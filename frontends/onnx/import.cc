#include "frontends/onnx/import.h"

#include "frontends/onnx/axes/changed_axes.h"
#include "frontends/onnx/graph/graph.h"
#include "frontends/onnx/model/normalize.h"
#include "frontends/onnx/model/sub_byte_types.h"
#include "support/host/file.h"

namespace supple {
namespace {

constexpr int64_t newest_known_opset = 29;

void drop_foreign_names(const onnx::Graph& graph, ImportOptions& options) {
  const auto has = [](const std::vector<onnx::Declaration>& ports, const std::string& name) {
    return std::ranges::count(ports, name, &onnx::Declaration::name) > 0;
  };
  const auto is_foreign = [&](const std::string& name, bool is_other_match) {
    const bool matches = is_other_match || has(graph.inputs, name);
    if (matches) options.matched_names->insert(name);
    return !matches;
  };
  std::erase_if(options.shapes, [&](const auto& entry) {
    return is_foreign(entry.first, has(graph.outputs, entry.first) &&
                                       std::ranges::any_of(entry.second, onnx::names_a_batch));
  });
  std::erase_if(options.constants, [&](const auto& entry) {
    const auto has_name = [&](const auto& weight) { return weight.first == entry.first; };
    return is_foreign(entry.first, std::ranges::any_of(graph.initializers, has_name));
  });
}

Function import_model(onnx::Model model, ImportOptions options) {
  if (options.matched_names != nullptr) drop_foreign_names(model.graph, options);
  const onnx::Warn warn = options.warn ? options.warn : [](const std::string&) {};
  onnx::bind_constants(model.graph, options.constants);
  model.graph = onnx::normalize(model);
  onnx::refuse_unsupported_operators(model);
  onnx::infer_sub_byte_types(model.graph);
  if (model.opset > newest_known_opset) {
    warn(fmt::format("the model has opset {}; its operators are read as those of opset {}",
                     model.opset, newest_known_opset));
  }
  return onnx::convert_with_changes(model, onnx::signature_of(model.graph, options.shapes),
                                    options.trust_shapes, warn);
}

}  // namespace

Function import_onnx(const std::filesystem::path& path, const ImportOptions& options) {
  const SharedBytes file = load_file(path);
  onnx::Model model = with_context(fmt::format("\"{}\"", path.string()),
                                   [&] { return onnx::parse_model(file.bytes, path); });
  return import_model(std::move(model), options);
}

Function import_onnx_bytes(std::string_view bytes, const ImportOptions& options) {
  return import_model(onnx::parse_model(bytes, std::nullopt), options);
}

}  // namespace supple
