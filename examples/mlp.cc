// Builds a classifier in C++, compiles it once and runs it on batches of any size.
// Its one argument is the target: cpu, which is the default, or cuda.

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

namespace {

bool close(const Tensor& a, const Tensor& b) {
  return a.shape() == b.shape() &&
         std::ranges::equal(a.values<float>(), b.values<float>(),
                            [](float x, float y) { return std::abs(x - y) < 1e-4F; });
}

}  // namespace

int main(int argc, char** argv) try {
  const CompileOptions options{.target = argc > 1 ? argv[1] : "cpu"};

  // The parameters start out random. To load trained ones: model.parameter("0.weight").set(tensor).
  const nn::Sequential model{nn::Linear(784, 128), nn::ReLU(),         nn::Linear(128, 64),
                             nn::ReLU(),           nn::Linear(64, 10), nn::LogSoftmax()};
  const Dim n = symbol("n");

  // The weights are bound as constants, unless we ask to pass them at each call.
  const Function function = nn::trace(model, {{"data", f32({n, 784})}});
  VM bound(compile(function, options));
  VM passed(compile(nn::trace(model, {{"data", f32({n, 784})}}, nn::Weights::Passed), options));

  for (const int64_t rows : {1, 7, 32}) {
    const Tensor batch = nn::uniform({rows, 784}, 1);
    const Tensor scores = bound.run(batch)[0];

    std::vector<Tensor> arguments{batch};
    for (const auto& [name, parameter] : model.parameters()) arguments.push_back(parameter.value());
    const Tensor same_scores = passed.run(arguments)[0];

    // The interpreter is slow, but needs no compiling: it is handy for checking.
    const Tensor expected = interpret(function, {batch})[0];
    const bool right = close(scores, expected) && close(same_scores, expected);
    fmt::print("{} -> {}: {}\n", batch, scores, right ? "right" : "WRONG");
    if (!right) return EXIT_FAILURE;
  }
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return EXIT_FAILURE;
}
