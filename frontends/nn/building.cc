#include "frontends/nn/building.h"

#include <cmath>

#include "frontends/nn/init.h"

namespace supple::nn {

Value linear(const Value& x, const frontends::ValueLike& weight,
             const std::optional<Parameter>& bias) {
  const Value y = matmul(x, weight.in(x.builder()).transpose({1, 0}));
  return bias ? y + *bias : y;
}

int64_t positive(const char* name, int64_t size) {
  if (size < 1) fail("{} must be at least 1, but is {}", name, size);
  return size;
}

Tensor initial(std::vector<int64_t> shape, int64_t fan_in) {
  return uniform(std::move(shape), fan_in > 0 ? 1 / std::sqrt(static_cast<double>(fan_in)) : 0);
}

Tensor filled(std::vector<int64_t> shape, float value) {
  Tensor tensor = Tensor::uninitialized(DType::F32, std::move(shape));
  std::ranges::fill(tensor.values<float>(), value);
  return tensor;
}

}  // namespace supple::nn
