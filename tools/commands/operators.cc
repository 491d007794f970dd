#include <fmt/core.h>

#include <algorithm>

#include "frontends/onnx/converters.h"
#include "tools/commands/commands.h"

namespace supple::tools {
namespace {

constexpr std::string_view introduction = R"(# ONNX operators

Supple imports these operators, each from the given opset to the newest. Their tensors may be bool,
8- to 64-bit integers, float16, bfloat16, float32 or float64. Integers of 2 and 4 bits can be
[quantized to, dequantized, cast and moved](../guides/onnx.md#integers-of-2-and-4-bits). Sizes may
be symbolic, but each rank must be known when compiling. Any other operator, attribute or type is
refused with an error that names it. The model itself must be of opset 7 or later, even where an
operator is older.

`supple operators > docs/reference/operators.md` writes this page from the importer's table.

| Operator | From opset | Limits |
|---|---|---|
)";

struct Entry {
  int64_t first_opset = INT64_MAX;
  std::vector<std::string_view> limits;
};

}  // namespace

void execute(const OperatorsCommand& /*command*/) {
  std::map<std::string_view, Entry> entries;
  for (const onnx::Converter& row : onnx::all_converters()) {
    Entry& entry = entries[row.name];
    entry.first_opset = std::min(entry.first_opset, row.first_opset);
    if (!row.limits.empty() && std::ranges::count(entry.limits, row.limits) == 0) {
      entry.limits.push_back(row.limits);
    }
  }
  fmt::print("{}", introduction);
  for (const auto& [name, entry] : entries) {
    fmt::print("| {} | {} |", name, entry.first_opset);
    for (const std::string_view limit : entry.limits) fmt::print(" {}", limit);
    fmt::print(" |\n");
  }
}

}  // namespace supple::tools
