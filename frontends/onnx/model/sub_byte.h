#pragma once

#include <map>
#include <tuple>

#include "frontends/onnx/model.h"

/// Integers of fewer than 8 bits. Files pack them low bits first, and Supple gives each a byte.
namespace supple::onnx {

/// The first `count` codes of each row of a u8 tensor, as u8. `bits` is 2, 4 or 8.
Tensor unpack_rows(const Tensor& packed, int64_t bits, int64_t count);

/// The `count` elements in a vector of bytes, in the type's storage.
Tensor unpack_elements(const Tensor& packed, const SubByteType& type, int64_t count);

/// Unpacks each constant once, so that nodes which share packed weights share their codes too.
class UnpackedConstants {
 public:
  /// As `unpack_rows`.
  Tensor of(const Tensor& packed, int64_t bits, int64_t count);

 private:
  struct Entry {
    /// Keeps the address in the key from being reused.
    Tensor packed;
    Tensor codes;
  };
  std::map<std::tuple<const std::byte*, std::vector<int64_t>, int64_t, int64_t>, Entry> entries_;
};

}  // namespace supple::onnx
