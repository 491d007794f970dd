// Each row of the table of instructions: alone, and in the GEMM that it is there for.

#include "lowering/kernels/instructions.h"

#include "tests/lowering/narrow/models.h"

namespace supple::testing {
namespace {

using ::testing::ContainsRegex;
using ::testing::HasSubstr;

/// The oldest processor that has the instruction.
std::string first_cpu_with(const Instruction& row) {
  for (const char* cpu :
       {"x86-64", "x86-64-v2", "x86-64-v3", "alderlake", "x86-64-v4", "cascadelake", "cooperlake",
        "cortex-a53", "neoverse-n1", "neoverse-v1"}) {
    if (std::ranges::count(instructions_of(find_target(cpu)), &row) > 0) return cpu;
  }
  fail("add a processor with {} to this list", row.feature);
}

class EachInstruction : public ::testing::TestWithParam<size_t> {
 protected:
  const Instruction& row = all_instructions()[GetParam()];
  const CompileOptions options{.cpu = first_cpu_with(row)};

  void expect_in_assembly(const Function& function) const {
    EXPECT_THAT(list_kernels(optimize(function, options), target_for(options), Listing::Assembly),
                ContainsRegex(fmt::format("\t{}\t", row.name)));
  }

  /// Bytes and 16-bit integers take their extremes often, so that sums saturate and wrap.
  static Tensor words_of(DType part, int64_t count, uint64_t seed) {
    const int64_t parts = count * 4 / size_of(part);
    const Tensor values = random_tensor(part, {parts}, seed);
    if (is_integer(part)) {
      const int64_t low = lowest(part).integer_value();
      const int64_t high = highest(part).integer_value();
      const Tensor any = random_codes(part, {parts}, low, high, seed);
      for (int64_t i = 0; i < parts; ++i) {
        const int64_t kind = values.integer_at(i);
        values.set_integer(i, kind == 0 ? low : kind == 1 ? high : any.integer_at(i));
      }
    }
    return Tensor(DType::U32, {count}, values.data()).clone();
  }
};

TEST_P(EachInstruction, ComputesWhatTheInterpreterDoes) {
  const bool only_widens = row.fn == Fn::Multiply;
  const std::string second = only_widens ? std::string(name_of(row.second)) : "u32";
  const std::string sum = is_float(row.sum) ? "f32" : row.sum == DType::I16 ? "u32" : "i32";
  const Function function = parse_function(fmt::format(
      R"(kernel lanes() {{
        input a: {0}[1024]  input b: {1}[1024]  output y: {2}[1024]
        for i in 1024/{3} {{ vector({3}) for l in {3} {{ let at = i*{3} + l  y[at] = {4} }} }}
      }}
      fn main(a: {0}[1024], b: {1}[1024]) {{ y = call_kernel(a, b, kernel=lanes)  return y }})",
      only_widens ? "f32" : "u32", second, sum, row.lanes,
      only_widens ? "a[at] * cast(f32, b[at])" : fmt::format("{}(a[at], b[at])", name_of(row.fn))));
  const Tensors inputs = only_widens
                             ? random_inputs(function, {})
                             : Tensors{words_of(row.first, 1024, 1), words_of(row.second, 1024, 2)};
  EXPECT_TRUE(all_close(runner_for(function, options)(inputs), interpret(function, inputs), 1e-7));
}

TEST_P(EachInstruction, RunsAGemm) {
  // Neither K nor N is a whole number of anything.
  const std::vector<int64_t> weights{123, 41};
  Function function;
  Tensor x;
  if (is_float(row.sum)) {
    x = random_tensor(row.first, {5, 123});
    function = model_with({{"w", random_halves(row.second, weights, 1)}}, "x: " + x.to_string(),
                          "a = cast(x)  y = matmul(a, w)  return y");
  } else {
    // Pairs of 7 bits can't saturate. Most pairs of 8 bits could, which calls for sums of 32.
    const int64_t reach = row.sum == DType::I16 ? 64 : 128;
    const bool is_signed = row.first == DType::I8;
    x = random_bytes(is_signed ? DType::I8 : DType::U8, {5, 123});
    function =
        integer_model(x.to_string(), {{"w", random_codes(DType::I8, weights, -reach, reach - 1)},
                                      {"xz", all_codes(x.dtype(), {}, 101)},
                                      {"wz", random_codes(DType::I8, {41}, -3, 3)}});
  }
  const std::string use = takes_words(row.fn) ? fmt::format("{}(", name_of(row.fn))
                                              : fmt::format(" {}[", name_of(row.second));
  EXPECT_THAT(narrowed_text(function, options), HasSubstr(use));
  expect_in_assembly(function);
  EXPECT_TRUE(is_right_for(function, {x}, options));
}

INSTANTIATE_TEST_SUITE_P(Table, EachInstruction,
                         ::testing::Range<size_t>(0, all_instructions().size()),
                         [](const ::testing::TestParamInfo<size_t>& info) {
                           const Instruction& row = all_instructions()[info.param];
                           return fmt::format("{}_{}", row.name, row.feature);
                         });

}  // namespace
}  // namespace supple::testing
