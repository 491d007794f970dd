#include "frontends/onnx/model/sub_byte.h"

namespace supple::onnx {
namespace {

/// A template, so that the main loop is vectorized.
template <int Bits>
void unpack_row(const uint8_t* __restrict bytes, uint8_t* __restrict codes, int64_t count) {
  constexpr int per_byte = 8 / Bits;
  constexpr int mask = (1 << Bits) - 1;
  const int64_t whole = count / per_byte;
  for (int64_t i = 0; i < whole; ++i) {
    for (int j = 0; j < per_byte; ++j) codes[i * per_byte + j] = (bytes[i] >> (j * Bits)) & mask;
  }
  for (int j = 0; j < count % per_byte; ++j) {
    codes[whole * per_byte + j] = (bytes[whole] >> (j * Bits)) & mask;
  }
}

}  // namespace

Tensor unpack_rows(const Tensor& packed, int64_t bits, int64_t count) {
  std::vector<int64_t> shape = packed.shape();
  const int64_t row_bytes = shape.back();
  if (count > row_bytes * (8 / bits)) fail("{} bytes don't hold {} codes", row_bytes, count);
  if (bits == 8 && count == row_bytes) return packed;
  shape.back() = count;
  Tensor codes = Tensor::uninitialized(DType::U8, shape);
  const auto unpack = bits == 2 ? unpack_row<2> : bits == 4 ? unpack_row<4> : unpack_row<8>;
  const uint8_t* from = packed.values<uint8_t>().data();
  uint8_t* to = codes.values<uint8_t>().data();
  for (int64_t row = 0; row * count < codes.size(); ++row) {
    unpack(from + row * row_bytes, to + row * count, count);
  }
  return codes;
}

Tensor unpack_elements(const Tensor& packed, const SubByteType& type, int64_t count) {
  const Tensor codes = unpack_rows(packed, type.bits, count);
  if (type.storage == DType::U8) return codes;
  const auto sign = static_cast<uint8_t>(-type.lowest());
  for (uint8_t& code : codes.values<uint8_t>()) code = (code ^ sign) - sign;
  return {type.storage, codes.shape(), codes.data(), codes.owner()};
}

Tensor UnpackedConstants::of(const Tensor& packed, int64_t bits, int64_t count) {
  const std::tuple key{static_cast<const std::byte*>(packed.data()), packed.shape(), bits, count};
  auto found = entries_.find(key);
  if (found == entries_.end()) {
    found = entries_.emplace(key, Entry{packed, unpack_rows(packed, bits, count)}).first;
  }
  return found->second.codes;
}

}  // namespace supple::onnx
