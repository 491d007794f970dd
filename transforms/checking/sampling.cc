// Draws random tensors and sizes to test a model on. Sizes favour the buckets and the low end of
// each range, and the span of an unbounded symbol doubles each time that the model refuses a draw.

#include "transforms/checking/sampling.h"

#include <cmath>

namespace supple {

Tensor random_tensor(DType dtype, std::vector<int64_t> shape, std::mt19937& generator) {
  Tensor tensor = Tensor::uninitialized(dtype, std::move(shape));
  std::uniform_real_distribution<double> uniform(is_float(dtype) ? -1 : 0, 1);
  for (int64_t i = 0; i < tensor.size(); ++i) {
    double value = uniform(generator);
    tensor.set_float(i, is_float(dtype) ? value : std::round(value));
  }
  return tensor;
}

SymbolValues SizeDrawer::draw(const std::vector<std::string>& symbols) {
  SymbolValues sizes;
  for (const std::string& name : symbols) sizes[name] = draw(name);
  return sizes;
}

void SizeDrawer::note_refusal() {
  constexpr int64_t most_reach = 1024;
  reach_ = std::min(2 * reach_, most_reach);
  favours_least_ = true;
}

int64_t SizeDrawer::draw(const std::string& name) {
  const auto buckets = buckets_.sizes.find(name);
  if (buckets != buckets_.sizes.end() && !buckets->second.empty() && below(2) == 0)
    return buckets->second[below(std::ssize(buckets->second))];
  const Interval range = ranges_.contains(name) ? ranges_.at(name) : Interval();
  const int64_t low = range.low.value_or(std::min<int64_t>(range.high.value_or(1), 1));
  const int64_t span = range.high ? std::max<int64_t>(*range.high - low, 0) + 1 : reach_;
  if (favours_least_ && below(2) == 0) return low;
  // The lesser of two draws favours the small sizes, where most special cases lie.
  return low + std::min(below(span), below(span));
}

}  // namespace supple
