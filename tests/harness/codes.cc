#include "tests/harness/codes.h"

#include <random>

#include "tests/harness/harness.h"

namespace supple::testing {

Tensor random_codes(DType dtype, std::vector<int64_t> shape, int64_t low, int64_t high,
                    uint64_t seed) {
  Tensor codes = Tensor::uninitialized(dtype, std::move(shape));
  std::mt19937_64 bits(seed);
  for (int64_t i = 0; i < codes.size(); ++i)
    codes.set_integer(i, low + static_cast<int64_t>(bits() % (high - low + 1)));
  if (codes.size() > 2) {
    codes.set_integer(0, low);
    codes.set_integer(1, high);
  }
  return codes;
}

Tensor random_bytes(DType dtype, std::vector<int64_t> shape, uint64_t seed) {
  const int64_t low = dtype == DType::I8 ? INT8_MIN : 0;
  return random_codes(dtype, std::move(shape), low, low + UINT8_MAX, seed);
}

Tensor random_outliers(std::vector<int64_t> shape, int64_t odds, uint64_t seed) {
  Tensor codes = random_codes(DType::I8, std::move(shape), -32, 31, seed);
  std::mt19937_64 bits(~seed);
  for (int8_t& code : codes.values<int8_t>()) {
    if (bits() % odds == 0) code = bits() % 2 == 0 ? INT8_MIN : INT8_MAX;
  }
  return codes;
}

Tensor random_scales(std::vector<int64_t> shape, double size, uint64_t seed) {
  Tensor scales = random_tensor(DType::F32, std::move(shape), seed);
  for (float& scale : scales.values<float>()) scale = static_cast<float>(size * (1 + scale / 2));
  return scales;
}

Tensor random_halves(DType half, std::vector<int64_t> shape, double size, uint64_t seed) {
  Tensor values = random_tensor(DType::F32, std::move(shape), seed);
  const Tensor rounded = Tensor::uninitialized(half, {});
  for (float& value : values.values<float>()) {
    rounded.set_float(0, value * size);
    value = static_cast<float>(rounded.float_at(0));
  }
  return values;
}

}  // namespace supple::testing
