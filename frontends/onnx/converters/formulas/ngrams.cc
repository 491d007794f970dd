#include "frontends/onnx/converters/formulas/ngrams.h"

#include <algorithm>

#include "frontends/onnx/converters/formulas/formulas.h"
#include "ir/ops.h"

namespace supple::onnx {
namespace {

using namespace formulas;

/// (rows, grams): how often each of `grams`, which is (grams, length), occurs in each row, with the
/// same number of tokens skipped between all its parts.
Value occurrences(const Value& tokens, const Value& grams, int64_t most_skipped) {
  const Dim width = tokens.dim(1);
  const Dim length = grams.dim(1);
  const Dim strides = length == 1 ? 1 : min(Dim(most_skipped), width) + 1;
  const auto count = [&](Definition& d, const Operands& in, const Index& at) {
    return d.sum({strides, width}, [&](const Index& k) {
      const Expr found = d.reduce(Fn::Multiply, {length}, [&](const Index& part) {
        const Dim position = k[1] + part[0] * (k[0] + 1);
        const Expr same = call(Fn::Equal, {in[0]({at[0], position}), in[1]({at[1], part[0]})});
        return guard(lt(position, width), cast(DType::I64, same), index_value(0));
      });
      return cast(DType::F32, found);
    });
  };
  return tabulated({tokens, grams}, {tokens.dim(0), grams.dim(0)}, count);
}

/// (rows, grams), for all the grams of the pool in its order.
Value pool_occurrences(Node& node, const Value& tokens) {
  const auto number = [&](const char* name) {
    return required(node.attribute<int64_t>(name), name);
  };
  const int64_t shortest = number("min_gram_length");
  const int64_t longest = number("max_gram_length");
  const int64_t most_skipped = number("max_skip_count");
  if (most_skipped < 0) fail("max_skip_count is {}", most_skipped);
  const Value pool = required(node.list("pool_int64s", 1), "pool_int64s");
  Shape starts = required(node.sizes("ngram_counts", 1), "ngram_counts");
  if (starts.empty()) fail("ngram_counts is empty");
  starts.push_back(pool.dim(0));

  Values parts;
  for (int64_t length = 1; length < std::ssize(starts); ++length) {
    const Dim size = starts[length] - starts[length - 1];
    const Value grams = pool.slice(0, starts[length - 1], size).reshape({size / length, length});
    const bool counted = length >= shortest && length <= longest;
    parts.push_back(
        counted ? occurrences(tokens, grams, most_skipped)
                : node.constant(Tensor::scalar(0.0F)).expand({tokens.dim(0), grams.dim(0)}));
  }
  return concat(parts, 1);
}

Value weighted_counts(Node& node, const Value& counts) {
  const std::string mode = node.choice("mode", {"TF", "IDF", "TFIDF"});
  Value terms = mode == "IDF" ? (counts > 0).cast(DType::F32) : counts;
  const auto weights = node.attribute<std::vector<double>>("weights");
  if (mode == "TF" || !weights || weights->empty()) return terms;
  const Value factors = node.constant(Tensor::of({std::ssize(*weights)}, *weights));
  factors.expect_shape("weights", {counts.dim(1)});
  return terms * factors.cast(DType::F32);
}

}  // namespace

Value count_ngrams(Node& node) {
  const Value x = node.input(0).cast(DType::I64);
  const Value tokens = x.rank() == 1 ? x.unsqueeze(0) : with_rank(x, 2, "a batch of tokens");
  const Value found = weighted_counts(node, pool_occurrences(node, tokens));
  const Integers places = required(node.attribute<Integers>("ngram_indexes"), "ngram_indexes");
  if (places.empty() || std::ranges::min(places) < 0) fail("ngram_indexes are missing or negative");
  found.expect_shape("for these ngram_indexes, the table of counts",
                     {tokens.dim(0), std::ssize(places)});

  const Shape shape{tokens.dim(0), Dim(std::ranges::max(places)) + 1};
  const Value zeros = found.scalar(0).expand(shape);
  const Value columns = node.constant(Tensor::of({std::ssize(places)}, places));
  const Value y = zeros.apply(ops::Scatter{"add"},
                              offsets_along(zeros, columns.expand(found.shape()), 1), found);
  return x.rank() == 1 ? y.take(0, 0) : y;
}

}  // namespace supple::onnx
