// A Tree-LSTM as a recursive function: compiled once, it runs on binary trees of any shape.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <vector>

#include "frontends/nn/nn.h"
#include "ir/block_builder.h"
#include "ir/interpreter.h"
#include "ir/ops.h"
#include "lowering/compile.h"
#include "vm/vm.h"

using namespace supple;

namespace {

constexpr int64_t width = 16;

/// `children` has a row per node: the numbers of its two children, or -1 for a leaf, whose state is
/// its row of `leaves`. The result is the state of the last node, which is the root.
Function tree_lstm() {
  BlockBuilder b;
  const Dim nodes = symbol("nodes");
  const Var children = b.parameter("children", i64({nodes, 2}));
  const Var leaves = b.parameter("leaves", f32({nodes, 1, width}));
  const Var weights = b.constant(nn::uniform({2 * width, 5 * width}, 0.3));

  auto combine = [&](const Vars& left, const Vars& right) {
    const Var gates = b.emit(ops::MatMul{}, b.emit(ops::Concat{1}, left[0], right[0]), weights);
    auto gate = [&](int64_t i) { return b.emit(ops::Slice{1, i * width, width}, gates); };
    auto gated = [&](int64_t i, const Var& x) {
      return b.emit(ops::Multiply{}, b.emit(ops::Sigmoid{}, gate(i)), x);
    };
    const Var kept = b.emit(ops::Add{}, gated(0, left[1]), gated(1, right[1]));
    const Var cell = b.emit(ops::Add{}, kept, gated(2, b.emit(ops::Tanh{}, gate(3))));
    return Vars{gated(4, b.emit(ops::Tanh{}, cell)), cell};
  };

  // It captures the inputs and the weights, and gives a node's hidden and cell states.
  const Type state = f32({1, width});
  const Var encode = b.lambda({i64({})}, {state, state}, [&](const Var& self, const Vars& params) {
    const Dim node = b.read_integer(params[0]);
    const Var pair = b.emit(ops::Take{0, node}, children);
    const Var left = b.emit(ops::Take{0, 0}, pair);
    const Var right = b.emit(ops::Take{0, 1}, pair);
    return b.if_else(
        lt(b.read_integer(left), 0), [&] { return Vars(2, b.emit(ops::Take{0, node}, leaves)); },
        [&] {
          const Vars first = b.invoke(self, {left});
          return combine(first, b.invoke(self, {right}));
        });
  });
  return b.finish({b.invoke(encode, {b.integer(nodes - 1)})[0]});
}

/// Adds a lopsided tree with that many leaves, and gives the number of its root.
int64_t grow(int64_t leaves, std::vector<int64_t>& children) {
  const int64_t left = leaves == 1 ? -1 : grow((leaves + 2) / 3, children);
  const int64_t right = leaves == 1 ? -1 : grow(leaves - (leaves + 2) / 3, children);
  children.insert(children.end(), {left, right});
  return std::ssize(children) / 2 - 1;
}

}  // namespace

int main() try {
  const Function function = tree_lstm();
  VM vm(compile(function));
  for (const int64_t leaves : {1, 2, 7, 40}) {
    std::vector<int64_t> children;
    const int64_t nodes = grow(leaves, children) + 1;
    const std::vector inputs{Tensor::of({nodes, 2}, children), nn::uniform({nodes, 1, width}, 1)};
    const Tensor root = vm.run(inputs)[0];
    const bool right =
        std::ranges::equal(root.values<float>(), interpret(function, inputs)[0].values<float>(),
                           [](float x, float y) { return std::abs(x - y) < 1e-5F; });
    fmt::print("{:2} nodes: the root's state starts with {:7.4f}: {}\n", nodes, root.float_at(0),
               right ? "right" : "WRONG");
    if (!right) return EXIT_FAILURE;
  }
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return EXIT_FAILURE;
}
