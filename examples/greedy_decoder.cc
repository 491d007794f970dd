// A greedy decoder that stops on its own data, so that only the run knows how long its output is.

#include <fmt/core.h>

#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

#include "ir/block_builder.h"
#include "ir/ops.h"
#include "lowering/compile.h"
#include "vm/vm.h"

using namespace supple;

namespace {

constexpr int64_t vocabulary = 128;
constexpr int64_t most_tokens = 100;
constexpr std::string_view corpus = "the quick.";

/// The "language model": how often each character of the corpus follows each other.
Tensor count_pairs() {
  Tensor counts = Tensor::zeros(DType::F32, {vocabulary, vocabulary});
  for (size_t i = 1; i < corpus.size(); ++i) {
    counts.values<float>()[corpus[i - 1] * vocabulary + corpus[i]] += 1;
  }
  return counts;
}

Function decoder() {
  BlockBuilder b;
  const Var prompt = b.parameter("prompt", i64({symbol("length")}));
  const Var counts = b.constant(count_pairs());

  // A closure over the weights, which takes a text of any length.
  const Dim n = symbol("n");
  const Var predict = b.lambda({i64({n})}, {i64({})}, [&](const Var& /*self*/, const Vars& text) {
    const Var scores = b.emit(ops::Gather{}, counts, b.emit(ops::Take{0, n - 1}, text[0]));
    return Vars{b.emit(ops::ArgExtreme{}, scores)};
  });

  const Vars start{b.constant(Tensor::scalar(true)), prompt};
  auto step = [&](const Dim& /*index*/, const Vars& carried) {
    const Var token = b.invoke(predict, {carried[1]})[0];
    const Var goes_on = b.emit(ops::Not{}, b.emit(ops::Equal{}, token, b.integer('.')));
    return Vars{goes_on, b.emit(ops::Concat{}, carried[1], b.emit(ops::Reshape{{1}}, token))};
  };
  return b.finish({b.loop_while(start, step, most_tokens)[1]});
}

}  // namespace

int main() try {
  VM vm(compile(decoder()));
  for (const std::string_view prompt : {"t", "the q", "quick"}) {
    const std::vector<int64_t> tokens(prompt.begin(), prompt.end());
    const Tensor output = vm.run(Tensor::of({std::ssize(tokens)}, tokens))[0];
    const std::string text(output.values<int64_t>().begin(), output.values<int64_t>().end());
    fmt::print("\"{}\" -> \"{}\"\n", prompt, text);
    if (text != corpus.substr(corpus.find(prompt))) return EXIT_FAILURE;
  }
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return EXIT_FAILURE;
}
