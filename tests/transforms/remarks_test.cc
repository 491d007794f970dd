// Remarks themselves, and those of the passes that need no target.

#include "transforms/remarks.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "ir/text.h"
#include "transforms/passes.h"

namespace supple::testing {
namespace {

using ::testing::HasSubstr;

std::string text_of_log(const RemarkLog& log) {
  std::string text;
  for (const Remark& remark : log.grouped()) text += remark.to_string() + "\n";
  return text;
}

std::string hoisting_remarks(const std::string& text) {
  RemarkLog log;
  const Remarks remarks = Remarks(log).for_pass("hoist");
  hoist_sequence_products(hoist_loop_invariants(parse_function(text), remarks), remarks);
  return text_of_log(log);
}

std::string layout_and_fusion_remarks(const std::string& text) {
  RemarkLog log;
  const Function function = parse_function(text);
  const SizeHints hints(function);
  const Function laid_out =
      choose_layouts(expand_definitions(function), hints, Remarks(log).for_pass("layout"));
  fuse(laid_out, hints, Remarks(log).for_pass("fuse"));
  return text_of_log(log);
}

TEST(Remarks, AreGroupedByReasonWithoutRepeats) {
  RemarkLog log;
  const Remarks remarks = Remarks(log).for_pass("mine").with_outcome("stays");
  for (const char* node : {"a", "b", "a"}) remarks.declined(std::string(node), "it is odd");
  remarks.declined(std::string("c"), "it is even");
  EXPECT_EQ(text_of_log(log), "mine: a stays: it is odd\n  also b\nmine: c stays: it is even\n");
  EXPECT_EQ(log.grouped()[0].summary(), "a stays: it is odd (likewise 1 more node)");
}

TEST(Remarks, EscapeWhatATerminalShouldNotGet) {
  Remark remark{.pass = "p", .outcome = "stays", .reason = "why"};
  remark.nodes.emplace_back("\x1b[2J\n\xff\xc2\x9b\xed\xa0\x80{}\xc3\xa9\xe2\x82");
  EXPECT_EQ(remark.summary(),
            "\\x1b[2J\\n\\xff\\x9b\\xed\\xa0\\x80{}\xc3\xa9\\xe2\\x82 stays: why");
}

TEST(Remarks, OfAGemmThatStaysInItsLoop) {
  const auto recurrence = [](const std::string& header) {
    return fmt::format(R"(
      fn main(x: f32[n, b, 4], w: f32[4, 4], u: f32[4, 4], h0: f32[b, 4], go: bool[]) {{
        flag, r = loop t in {} (more = go, h = h0) {{
          step = take(x, index=t)
          p = matmul(step, w) @ "input"
          q = matmul(h, u) @ "recurrent"
          next = add(p, q)
          yield more, next
        }}
        return r }})",
                       header);
  };
  EXPECT_EQ(hoisting_remarks(recurrence("n while")),
            "hoist: input stays in its loop: the loop's trip count depends on data\n");
  EXPECT_EQ(hoisting_remarks(recurrence("n")), "");
}

TEST(Remarks, OfAnInvariantThatMayFail) {
  const auto lookups = [](const std::string& trips) {
    return fmt::format(R"(fn main(x: f32[n], table: f32[m], at: i64[]) {{
      r = loop t in {} (h = x) {{
        a = gather(table, at) @ "lookup"
        next = add(h, a)
        yield next
      }}
      return r }})",
                       trips);
  };
  EXPECT_THAT(hoisting_remarks(lookups("n")),
              HasSubstr("lookup is loop-invariant, but stays in its loop: the loop may run zero"));
  EXPECT_EQ(hoisting_remarks(lookups("n + 1")), "");
}

TEST(Remarks, OfAProducerThatIsNotFused) {
  EXPECT_EQ(layout_and_fusion_remarks(R"(fn main(x: f32[n, 64], w: f32[64, 64]) {
              e = exp(x) @ "producer"  y = matmul(e, w)  return y })"),
            "fuse: producer is not fused into its consumer: "
            "the consumer would compute each element several times\n");
  EXPECT_EQ(layout_and_fusion_remarks(R"(fn main(x: f32[n, 64], w: f32[64, 64]) {
              e = exp(x) @ "one node"  y = matmul(e, w) @ "one node"  return y })"),
            "");
  EXPECT_EQ(layout_and_fusion_remarks(R"(fn main(x: f32[n, 64], w: f32[64, 64]) {
              p = matmul(x, w)  r = relu(p)  y = matmul(r, w)  return y })"),
            "");
}

TEST(Remarks, OfAConvolutionThatKeepsChannelsFirst) {
  constexpr auto convolution = R"(fn main(x: {0}[n, 8, 9, 9], w: {0}[8, 8, 3, 3]) {{
    y = conv(x, w) @ "filter"  return y }})";
  EXPECT_THAT(layout_and_fusion_remarks(fmt::format(convolution, "i64")),
              HasSubstr("layout: filter keeps the model's layout: only convolutions"));
  EXPECT_THAT(layout_and_fusion_remarks(fmt::format(convolution, "f32")),
              ::testing::Not(HasSubstr("layout:")));
}

}  // namespace
}  // namespace supple::testing
