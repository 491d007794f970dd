#include "frontends/nn/init.h"

#include <random>

namespace supple::nn {
namespace {

std::mt19937_64& generator() {
  thread_local std::mt19937_64 instance(0);
  return instance;
}

}  // namespace

void manual_seed(uint64_t seed) { generator().seed(seed); }

Tensor uniform(std::vector<int64_t> shape, double bound) {
  Tensor tensor = Tensor::uninitialized(DType::F32, std::move(shape));
  std::mt19937_64& next = generator();
  for (float& value : tensor.values<float>()) {
    // Not uniform_real_distribution, whose numbers differ between standard libraries.
    const double fraction = static_cast<double>(next() >> 11) * 0x1p-53;
    value = static_cast<float>((2 * fraction - 1) * bound);
  }
  return tensor;
}

}  // namespace supple::nn
