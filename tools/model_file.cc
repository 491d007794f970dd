#include "tools/model_file.h"

#include <strings.h>

#include "frontends/text_file.h"
#include "support/error.h"
#include "support/host/file.h"

namespace supple::tools {
namespace {

bool has_extension(const std::filesystem::path& path, const char* extension) {
  return strcasecmp(path.extension().c_str(), extension) == 0;
}

}  // namespace

bool is_model_name(const std::filesystem::path& path) {
  return has_extension(path, ".onnx") || has_extension(path, ".sir");
}

Function read_model(const std::filesystem::path& path, const ImportOptions& options) {
  if (!has_extension(path, ".sir")) return import_onnx(path, options);
  if (!options.shapes.empty()) {
    fail("--shape applies only to ONNX: edit the parameters' types in \"{}\"", path.string());
  }
  if (!options.constants.empty()) fail("constants can replace the inputs of ONNX models only");
  return load_text(path);
}

std::vector<SymbolValues> read_calls(const std::filesystem::path& log, const Function& model,
                                     const Ranges& ranges) {
  const std::string text = read_file(log);
  auto is_refused = [&](const SymbolValues::value_type& size) {
    const auto& [name, value] = size;
    if (std::ranges::count(model.body->binds, symbol(name)) == 0)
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

void choose_buckets_from(const std::filesystem::path& log, int64_t count, const Function& model,
                         const Ranges& ranges, Buckets& buckets) {
  const std::vector<SymbolValues> calls = read_calls(log, model, ranges);
  buckets.sizes =
      with_context(log.string(), [&] { return choose_buckets(calls, count, buckets.pad); });
}

void add_hints_from(const std::filesystem::path& log, const Function& model, const Ranges& ranges,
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
