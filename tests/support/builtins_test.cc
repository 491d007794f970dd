#include "support/builtins.h"

#include <vector>

#include "support/tensor.h"
#include "tests/support/helpers.h"

namespace supple {
namespace {

int64_t address(const Tensor& tensor) { return reinterpret_cast<int64_t>(tensor.data()); }

/// Whether it polls so often, and ends with what the last poll throws.
bool stops_at_poll(int last, Builtin builtin, const std::vector<int64_t>& arguments) {
  BuiltinState state;
  int polls = 0;
  auto poll = [&] {
    if (++polls == last) fail("enough");
  };
  return message_of([&] { run_builtin(builtin, arguments, state, nullptr, poll); }) == "enough";
}

TEST(Builtins, ASortCanBeStoppedWithinOneRow) {
  constexpr int64_t count = 100000;
  const Tensor x = Tensor::zeros(DType::F32, {count});
  const Tensor order = Tensor::zeros(DType::I64, {count});
  EXPECT_TRUE(stops_at_poll(
      5, Builtin::SortRows,
      {address(x), address(order), 1, count, 1, count, static_cast<int64_t>(DType::F32), 0}));
}

TEST(Builtins, SuppressingBoxesCanBeStoppedWithinOneClass) {
  constexpr int64_t count = 3000;
  const Tensor boxes = Tensor::zeros(DType::F32, {count, 4});
  const Tensor scores = Tensor::zeros(DType::F32, {count});
  const Tensor overlap = Tensor::scalar(0.5F);
  const Tensor least_score = Tensor::scalar(-1.F);
  const Tensor selected = Tensor::zeros(DType::I64, {count, 3});
  const Tensor found = Tensor::scalar<int64_t>(0);
  EXPECT_TRUE(
      stops_at_poll(20, Builtin::SuppressBoxes,
                    {address(boxes), address(scores), address(overlap), address(least_score),
                     address(selected), address(found), 1, 1, count, count}));
}

TEST(Builtins, DrawingCanBeStopped) {
  constexpr int64_t count = 1000000;
  const Tensor draws = Tensor::uninitialized(DType::F64, {count});
  EXPECT_TRUE(stops_at_poll(3, Builtin::DrawUniform, {address(draws), count, 7, 1}));
}

}  // namespace
}  // namespace supple
