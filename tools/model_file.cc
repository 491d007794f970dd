#include "tools/model_file.h"

#include <strings.h>

#include "ir/text.h"
#include "ir/verifier.h"
#include "support/error.h"
#include "support/file.h"

namespace supple::tools {

Function read_model(const std::filesystem::path& path, const ImportOptions& options) {
  if (strcasecmp(path.extension().c_str(), ".sir") != 0) return import_onnx(path, options);
  if (!options.shapes.empty()) {
    fail("--shape applies only to ONNX: edit the parameters' types in \"{}\"", path.string());
  }
  if (!options.constants.empty()) fail("constants can replace the inputs of ONNX models only");
  std::string text = read_file(path);
  return with_context(path.string(), [&] {
    Function function = parse_function(text);
    verify(function);
    return function;
  });
}

void choose_buckets_from(const std::filesystem::path& log, int64_t count, const Function& model,
                         const Ranges& ranges, Buckets& buckets) {
  const std::string text = read_file(log);
  auto is_refused = [&](const SymbolValues::value_type& size) {
    const auto& [name, value] = size;
    if (std::ranges::count(model.body->binds, symbol(name)) == 0)
      fail("the model has no symbol {}", symbol(name));
    const Interval range = ranges.contains(name) ? ranges.at(name) : Interval();
    return value < range.low.value_or(value) || value > range.high.value_or(value);
  };
  buckets.sizes = with_context(log.string(), [&] {
    std::vector<SymbolValues> calls = parse_shape_log(text);
    const size_t refused = std::erase_if(
        calls, [&](const SymbolValues& call) { return std::ranges::any_of(call, is_refused); });
    if (refused > 0 && calls.empty()) fail("no call in it is within the declared ranges");
    return choose_buckets(calls, count, buckets.pad);
  });
}

}  // namespace supple::tools
