// Builds a function by hand: symbolic shapes, match_shape, a branch, a loop and a tensor array.

#include "ir/block_builder.h"

#include <fmt/core.h>

#include <cstdlib>
#include <vector>

#include "frontends/value.h"
#include "ir/ops.h"
#include "ir/text.h"
#include "lowering/compile.h"
#include "vm/vm.h"

using namespace supple;
using namespace supple::frontends;

namespace {

/// A walker's positions after each move. At most `limit` moves count: the last ones.
Function walk() {
  BlockBuilder b("walk");
  const Dim n = symbol("n");
  const Value coordinates = Value::parameter(b, "coordinates", f32({n}));
  const Value limit_input = Value::parameter(b, "limit", i64({}));

  // The builder infers each type: this is f32[n / 2, 2], under a check that n is even. match_shape
  // checks it against a pattern, and gives the first size a name.
  const Dim count = symbol("count");
  const Value pairs = coordinates.reshape({-1, 2});
  b.match_shape(pairs, {count, 2});

  // Data can become a size too. The branches' sizes differ, so the result's is an expression.
  const Dim limit = b.read_integer(limit_input);
  const Value moves(
      b, b.if_else(
             gt(count, limit), [&] { return Vars{pairs.slice(0, count - limit, limit)}; },
             [&] { return Vars{pairs}; })[0]);

  // The loop carries the position, and an array of all the positions so far.
  const Vars start{zeros(b, {2}), b.emit(ops::EmptyArray{})};
  const Vars end = b.loop(moves.dim(0), start, [&](const Dim& step, const Vars& carried) {
    const Value position = carried[0] + moves[step];
    return Vars{position, b.emit(ops::Append{}, carried[1], position)};
  });
  return b.finish({b.emit(ops::Stack{}, end[1])}, {"path"});
}

struct Case {
  std::vector<float> coordinates;
  int64_t limit;
  std::vector<float> path;
};

}  // namespace

int main() try {
  const Function function = walk();
  fmt::print("{}\n", to_text(function));
  VM vm(compile(function));

  const std::vector<Case> cases{
      {{1, 0, 0, 2, 3, 3}, 10, {1, 0, 1, 2, 4, 5}},
      {{1, 0, 0, 2, 3, 3}, 2, {0, 2, 3, 5}},
      {{}, 10, {}},
  };
  for (const auto& [coordinates, limit, expected] : cases) {
    const Tensor input = Tensor::of({std::ssize(coordinates)}, coordinates);
    const Tensor path = vm.run({input, Tensor::scalar(limit)})[0];
    const bool right = path.identical(Tensor::of({std::ssize(expected) / 2, 2}, expected));
    fmt::print("{} with limit {} -> {}: {}\n", input, limit, path, right ? "right" : "WRONG");
    if (!right) return EXIT_FAILURE;
  }
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return EXIT_FAILURE;
}
