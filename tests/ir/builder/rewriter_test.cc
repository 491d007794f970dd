#include "ir/rewriter.h"

#include <gmock/gmock.h>

#include "ir/ops.h"
#include "ir/text.h"
#include "tests/harness/harness.h"

namespace supple::testing {
namespace {

TEST(Rewriter, ARulesOwnErrorStopsItAtAnyDepth) {
  for (const std::string body :
       {"y = exp(x)", "y = if n > 2 { e = exp(x)  yield e } else { yield x }",
        "y = if n > 2 { z = loop t in n - 3 (s = x) { e = exp(s)  yield e }  yield z }"
        " else { yield x }"}) {
    const Function function = parse_function("fn main(x: f32[n]) { " + body + "  return y }");
    const auto refuse = [](Rewriter& /*rewriter*/, const Call& call) -> Replacement {
      if (call.op.is<ops::Exp>()) fail("no exp here");
      return unchanged;
    };
    EXPECT_EQ(error_of([&] { rewrite(function, refuse); }), "no exp here") << body;
  }
}

}  // namespace
}  // namespace supple::testing
