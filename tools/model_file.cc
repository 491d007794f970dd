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

void choose_buckets_from(const std::filesystem::path& log, int64_t count, Buckets& buckets) {
  const std::string text = read_file(log);
  buckets.sizes = with_context(
      log.string(), [&] { return choose_buckets(parse_shape_log(text), count, buckets.pad); });
}

}  // namespace supple::tools
