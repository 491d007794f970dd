#pragma once

#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "arith/dim.h"
#include "support/dtype.h"
#include "support/tensor.h"

namespace supple {

using Shape = std::vector<Dim>;
using DimMap = std::function<Dim(const Dim&)>;

Dim element_count(const Shape& shape);
/// The row-major position of `index` in `shape`.
Dim flat_offset(const Shape& index, const Shape& shape);
/// The index at a row-major position.
Shape unflatten(const Dim& offset, const Shape& shape);
Shape map_dims(const Shape& shape, const DimMap& change);
/// The sizes, if all are constants.
std::optional<std::vector<int64_t>> static_shape(const Shape& shape);
/// "[n, 784]"
std::string to_string(const Shape& shape);

/// Names that start with '_' or '$' are the compiler's own, so a signature can't use them.
bool is_reserved_name(const std::string& symbol_name);

struct TensorType {
  DType dtype = DType::F32;
  Shape shape;

  int64_t rank() const { return static_cast<int64_t>(shape.size()); }
  /// Counts from the end if `axis` is negative.
  const Dim& dim(int64_t axis) const { return shape[checked_axis(axis)]; }
  /// `axis` as a position from the front. Throws Error if there is no such axis.
  int64_t checked_axis(int64_t axis) const;
  Dim bytes() const { return element_count(shape) * size_of(dtype); }

  std::string to_string() const;
  bool operator==(const TensorType&) const = default;
};

inline TensorType f32(Shape shape) { return {DType::F32, std::move(shape)}; }
inline TensorType i64(Shape shape) { return {DType::I64, std::move(shape)}; }
TensorType type_of(const Tensor& tensor);

/// Stands in an array's element type for a size that differs between the elements. Each read
/// replaces it with a fresh symbol. It prints as `_any`.
Dim varying_size();

struct ArrayType {
  /// Missing until the first element is appended.
  std::optional<TensorType> element;
  Dim length;

  /// "array(f32[n, 4], seq)", or "array(none, 0)"
  std::string to_string() const;
  bool operator==(const ArrayType&) const = default;
};

using Type = std::variant<TensorType, ArrayType>;

std::string to_string(const Type& type);
Type map_dims(const Type& type, const DimMap& change);
/// The sizes that one value of the type has: a tensor's shape, or an array's length.
Shape sizes_of(const Type& type);

}  // namespace supple
