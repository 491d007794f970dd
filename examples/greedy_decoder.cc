// A greedy decoder that stops on its own data, so that only the run knows how long its output is.

#include <fmt/core.h>

#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

#include "frontends/value.h"
#include "lowering/compile.h"
#include "vm/vm.h"

using namespace supple;
using namespace supple::frontends;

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
  const Value prompt = Value::parameter(b, "prompt", i64({symbol("length")}));
  const Value counts = Value::constant(b, count_pairs());

  // A closure over the weights, which takes a text of any length.
  const Dim n = symbol("n");
  const Var predict = b.lambda({i64({n})}, {i64({})}, [&](const Var& /*self*/, const Vars& params) {
    const Value text(b, params[0]);
    return Vars{argmax(counts[text[-1]])};
  });

  auto step = [&](const Dim& /*index*/, const Vars& carried) {
    const Value text(b, carried[1]);
    const Value token(b, b.invoke(predict, {text})[0]);
    return Vars{token != '.', concat({text, token[new_axis]})};
  };
  return b.finish({b.loop_while({full(b, {}, true), prompt}, step, most_tokens)[1]});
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
