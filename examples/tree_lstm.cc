// A Tree-LSTM as a recursive function: compiled once, it runs on binary trees of any shape.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <vector>

#include "frontends/nn/nn.h"
#include "ir/interpreter.h"
#include "lowering/compile.h"
#include "vm/vm.h"

using namespace supple;
using namespace supple::frontends;

namespace {

constexpr int64_t width = 16;

/// `children` has a row per node: the numbers of its two children, or -1 for a leaf, whose state is
/// its row of `leaves`. The result is the state of the last node, which is the root.
Function tree_lstm() {
  BlockBuilder b;
  const Dim nodes = symbol("nodes");
  const Value children = Value::parameter(b, "children", i64({nodes, 2}));
  const Value leaves = Value::parameter(b, "leaves", f32({nodes, 1, width}));
  const nn::Linear mix(2 * width, 5 * width);

  auto combine = [&](const Values& left, const Values& right) {
    const Values gates = chunk(mix(concat({left[0], right[0]}, 1)), 5, 1);
    const Value kept = sigmoid(gates[0]) * left[1] + sigmoid(gates[1]) * right[1];
    const Value cell = kept + sigmoid(gates[2]) * tanh(gates[3]);
    return Vars{sigmoid(gates[4]) * tanh(cell), cell};
  };

  // It captures the inputs, and gives a node's hidden and cell states.
  const Type state = f32({1, width});
  const Var encode = b.lambda({i64({})}, {state, state}, [&](const Var& self, const Vars& params) {
    const Dim node = b.read_integer(params[0]);
    const Value pair = children[node];
    return b.if_else(
        b.read_condition(pair[0] < 0), [&] { return Vars(2, leaves[node]); },
        [&] {
          const Values left = values_of(b, b.invoke(self, {pair[0]}));
          return combine(left, values_of(b, b.invoke(self, {pair[1]})));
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
