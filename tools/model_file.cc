#include "tools/model_file.h"

#include <strings.h>

#include "frontends/text_file.h"
#include "support/error.h"
#include "support/host/file.h"
#include "transforms/outputs.h"
#include "transforms/passes.h"
#include "transforms/state.h"

namespace supple::tools {
namespace {

bool has_extension(const std::filesystem::path& path, const char* extension) {
  return strcasecmp(path.extension().c_str(), extension) == 0;
}

Module read_source(const ModelSource& source, const ImportOptions& options) {
  if (source.bytes) return Module().add("main", import_onnx_bytes(*source.bytes, options));
  const std::filesystem::path& path = source.path;
  if (!source.built && !has_extension(path, ".sir"))
    return Module().add("main", import_onnx(path, options));
  const bool is_alone = options.matched_names == nullptr;
  if (is_alone && !options.shapes.empty()) {
    if (source.built) fail("shape applies only to ONNX, and not to a function that is built");
    fail("--shape applies only to ONNX: edit the parameters' types in \"{}\"", path.string());
  }
  if (is_alone && !options.constants.empty())
    fail("constants can replace the inputs of ONNX models only");
  return source.built ? *source.built : load_module(path);
}

void add_source(Module& module, const ModelSource& source, const ImportOptions& options) {
  const Module read = read_source(source, options);
  const std::string called =
      source.built ? "the module" : fmt::format("\"{}\"", source.path.string());
  if (!source.function.empty() && read.functions.size() > 1)
    fail("{} has several functions, so it can't take one name", called);
  for (const Function& function : read.functions) {
    const std::string& name = source.function.empty() ? function.name : source.function;
    if (std::ranges::count(module.functions, name, &Function::name) > 0)
      fail("two functions are called \"{}\"\nnote: name each model, as in encode=a.onnx", name);
    module.functions.push_back(function);
    module.functions.back().name = name;
  }
  for (const StateTensor& tensor : read.state) {
    // Only the functions of its own text have the axes of such a tensor in their stored order.
    if (tensor.growing_axis >= 0 && options.matched_names != nullptr)
      fail("the state of {} is lowered too far to join other models", called);
    const auto is_same = [&](const StateTensor& known) {
      return known.input == tensor.input && known.output == tensor.output;
    };
    if (std::ranges::none_of(module.state, is_same)) module.state.push_back(tensor);
  }
}

Module read_sources(const std::vector<ModelSource>& sources, ImportOptions options) {
  Module module;
  if (sources.size() == 1) {
    add_source(module, sources[0], options);
    return module;
  }
  std::set<std::string> matched;
  options.matched_names = &matched;
  for (const ModelSource& source : sources) {
    const auto add = [&] { add_source(module, source, options); };
    source.function.empty() ? add()
                            : with_context(fmt::format("function \"{}\"", source.function), add);
    module = share_weights(std::move(module));
  }
  const auto expect_matches = [&](const auto& by_name, const char* what) {
    for (const auto& entry : by_name) {
      if (!matched.contains(entry.first))
        fail("{} for \"{}\": no ONNX model has such an input", what, entry.first);
    }
  };
  expect_matches(options.shapes, "--shape");
  expect_matches(options.constants, "the constant");
  return module;
}

}  // namespace

bool is_model_name(const std::filesystem::path& path) {
  return has_extension(path, ".onnx") || has_extension(path, ".sir");
}

Module read_models(const std::vector<ModelSource>& sources, const ImportOptions& import,
                   const SignatureOptions& signature) {
  Module module = with_state(read_sources(sources, import), signature.state);
  for (Function& function : module.functions) {
    if (signature.zero_masked) function = zero_masked_outputs(function, import.warn);
  }
  return select_outputs(std::move(module), signature.outputs);
}

std::vector<SymbolValues> read_calls(const std::filesystem::path& log, const Module& model,
                                     const Ranges& ranges) {
  const std::string text = read_file(log);
  auto is_refused = [&](const SymbolValues::value_type& size) {
    const auto& [name, value] = size;
    const auto has_it = [&](const Function& function) {
      return std::ranges::count(function.body->binds, symbol(size.first)) > 0;
    };
    if (std::ranges::none_of(model.functions, has_it))
      fail("the model has no symbol {}", symbol(name));
    const Interval range = ranges.contains(name) ? ranges.at(name) : Interval();
    return value < range.low.value_or(value) || value > range.high.value_or(value);
  };
  return with_context(log.string(), [&] {
    std::vector<SymbolValues> calls = parse_shape_log(text);
    const size_t refused = std::erase_if(
        calls, [&](const SymbolValues& call) { return std::ranges::any_of(call, is_refused); });
    if (refused > 0 && calls.empty()) fail("no call in it is within the declared ranges");
    return calls;
  });
}

void choose_buckets_from(const std::filesystem::path& log, int64_t count, const Module& model,
                         const Ranges& ranges, Buckets& buckets) {
  const std::vector<SymbolValues> calls = read_calls(log, model, ranges);
  buckets.sizes =
      with_context(log.string(), [&] { return choose_buckets(calls, count, buckets.pad); });
}

void add_hints_from(const std::filesystem::path& log, const Module& model, const Ranges& ranges,
                    ExpectedSizes& hints) {
  const std::vector<SymbolValues> calls = read_calls(log, model, ranges);
  if (calls.empty()) fail("{}: the log has no calls", log.string());
  ExpectedSizes logged;
  for (const SymbolValues& call : calls) {
    for (const auto& [name, size] : call) {
      if (!is_reserved_name(name)) logged[name].push_back(size);
    }
  }
  hints.merge(logged);
}

}  // namespace supple::tools
