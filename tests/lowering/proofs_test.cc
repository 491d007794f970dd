// Proves the kernels that the schedules make, and refutes them once they are damaged.
#include <gmock/gmock.h>

#include <regex>

#include "lowering/driver.h"
#include "tests/lowering/compiled.h"
#include "transforms/proofs/prove.h"

namespace supple::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::IsEmpty;

constexpr const char* product = R"(fn main(x: f32[n, 24], const_w: f32[24, 32]) {
  y = matmul(x, const_w)
  return y })";

const Target narrow{.vector_bytes = 32, .vector_registers = 16};
const Target wide{.vector_bytes = 64, .vector_registers = 32};

Function lowered(const std::string& text, const Target& target = narrow) {
  const CompileOptions options;
  const Function function = model(text);
  const PassContext context{options, target, {}, hints_for(function, options)};
  return run_passes(function, passes_for(context), context);
}

/// The refutation of `text` once it is lowered, and the first match of `pattern` is replaced.
std::string damaged(const std::string& text, const std::string& pattern, const std::string& with) {
  const std::string before = to_text(lowered(text));
  const std::string after = std::regex_replace(before, std::regex(pattern), with,
                                               std::regex_constants::format_first_only);
  EXPECT_NE(before, after) << pattern;
  const Function function = parse_function(after);
  return error_of([&] { prove(function); });
}

TEST(Proofs, EachScheduleIsProved) {
  for (const char* text : {
           product,
           R"(fn main(x: f32[n, 3, h, w], const_w: f32[16, 3, 3, 3]) {
             y = conv(x, const_w, strides=[2, 2], pad_before=[1, 1], pad_after=[1, 1])
             return y })",
           R"(fn main(x: f32[b, n, k], w: f32[b, k, m]) {
             y = matmul(x, w)
             z = softmax(y, axis=2)
             return z })",
           R"(fn main(x: f32[a, b], y: f32[c, d]) {
             z = add(x, y)
             t = transpose(z, order=[1, 0])
             s = scan(t, axis=1, combiner="add")
             return s })",
       }) {
    for (const Target& target : {narrow, wide}) {
      const ProofReport report = prove(lowered(text, target));
      EXPECT_GT(report.proved, 0);
      EXPECT_EQ(report.guarded, 0);
      EXPECT_THAT(report.unknown, IsEmpty()) << target.vector_bytes << " bytes: " << text;
    }
  }
}

TEST(Proofs, AGatherIsGuarded) {
  const ProofReport report = prove(lowered(R"(fn main(x: f32[n, 8], at: i64[m]) {
    y = gather(x, at, axis=0)
    return y })"));
  EXPECT_EQ(report.guarded, 1);
  EXPECT_THAT(report.unknown, IsEmpty());
}

TEST(Proofs, ATileThatIsOneRowTooHighIsRefuted) {
  EXPECT_THAT(damaged(product, R"((if height\d+ ==) 6)", "$1 5"),
              HasSubstr("a load from in0 is out of bounds when n = 5 ("));
}

TEST(Proofs, ALocalBufferThatIsTooSmallIsRefuted) {
  EXPECT_THAT(damaged(product, R"((local sums\d+: f32)\[768\])", "$1[63]"),
              HasSubstr("is out of bounds when n = 4 ("));
}

TEST(Proofs, BlocksThatShareATileAreRefuted) {
  EXPECT_THAT(damaged(product, R"((let first_tile\d+ = )\w+\*(\w+))", "$1$2"),
              HasSubstr("a store to out0 races with a store to out0 when n = "));
}

TEST(Proofs, TilesThatShareARowAreRefuted) {
  // Without the minimum, no tile starts later for the taller ones before it.
  EXPECT_THAT(damaged(product, R"((let row\d+ = .*) \+ min\(.*\))", "$1"), HasSubstr(" when n = "));
}

TEST(Proofs, AProductThatOverwritesItsResidualIsProved) {
  const ProofReport report = prove(lowered(R"(fn main(x: f32[b, s, 96], const_w: f32[96, 96]) {
    r = softmax(x)  p = matmul(x, const_w)  sum = add(p, r)  y = softmax(sum)  return y })"));
  EXPECT_THAT(report.unknown, IsEmpty());
}

}  // namespace
}  // namespace supple::testing
