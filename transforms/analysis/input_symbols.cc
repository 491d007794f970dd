// Finds, fixes and bounds the symbols that get their values from a function's inputs. The pass
// declare-ranges turns each range into a check on entry, which is a fact for all later passes.
//
//   fn main(x: f32[n])      --dim n=1..64      fn main(x: f32[n])
//     y = exp(x)                 =>              check(n >= 1 && n <= 64)
//                                                y = exp(x)

#include "transforms/analysis/input_symbols.h"

#include <algorithm>

#include "ir/rewriter.h"
#include "transforms/buckets.h"

namespace supple {
namespace {

/// "1..64", "1.." or "0..64"
std::string describe(const Interval& range) {
  return fmt::format("{}..{}", range.low.value_or(0),
                     range.high ? std::to_string(*range.high) : "");
}

void check_range(BlockBuilder& builder, const Var& input, const std::string& name,
                 const Interval& range) {
  const int64_t low = range.low.value_or(0);
  if (low < 0) fail("the range {} of {} holds negative sizes", describe(range), name);
  if (range.high.value_or(low) < low) fail("the range {} of {} is empty", describe(range), name);
  const Dim size = symbol(name);
  builder.check(ge(size, low) && (range.high ? le(size, *range.high) : Cond(true)),
                fmt::format("input \"{}\" has {} = {{}}, outside its declared range {}",
                            escape_braces(input.name()), escape_braces(name), describe(range)),
                {size});
}

}  // namespace

bool are_input_symbols(const Function& function, const SymbolNames& names) {
  return std::ranges::all_of(names, [&](const std::string& name) {
    return std::ranges::count(function.body->binds, symbol(name)) > 0;
  });
}

const Var& input_with_symbol(const Function& function, const std::string& name) {
  std::string known;
  for (const Dim& size : function.body->binds) {
    if (is_reserved_name(size.name())) continue;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", size.name());
    if (size.name() != name) continue;
    return *std::ranges::find_if(function.body->params, [&](const Var& input) {
      return std::ranges::count(sizes_of(input.type()), size) > 0;
    });
  }
  fail("no input has the symbol \"{}\"; {}", name,
       known.empty() ? "the inputs have no symbols" : "the inputs have " + known);
}

Function replace_input_symbols(const Function& function, const Substitution& sizes) {
  BlockBuilder builder(function.name);
  const Vars params = copy_parameters(builder, function, sizes);
  return builder.finish(Rewriter(builder).inline_block(*function.body, params),
                        function.result_names);
}

std::string cannot_run_at(const SymbolValues& sizes) {
  std::string setting;
  for (const auto& [name, size] : sizes) {
    setting += fmt::format("{}{} = {}", setting.empty() ? "" : ", ", name, size);
  }
  return "the model can't run at " + setting;
}

Function bind_symbols(const Function& function, const SymbolValues& values) {
  Substitution sizes;
  for (const auto& [name, value] : values) {
    input_with_symbol(function, name);
    if (value < 0) fail("{} can't be {}: a size is never negative", name, value);
    sizes[name] = value;
  }
  return with_context(cannot_run_at(values),
                      [&] { return replace_input_symbols(function, sizes); });
}

Function declare_ranges(const Function& function, const Ranges& ranges) {
  if (ranges.empty()) return function;
  BlockBuilder builder(function.name);
  const Vars params = copy_parameters(builder, function);
  for (const auto& [name, range] : ranges) {
    check_range(builder, input_with_symbol(function, name), name, range);
  }
  const Vars results = with_context("the model can't run within the declared ranges", [&] {
    return Rewriter(builder).inline_block(*function.body, params);
  });
  return builder.finish(results, function.result_names);
}

}  // namespace supple
