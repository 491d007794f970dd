#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "arith/dim.h"
#include "support/datum.h"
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
/// The symbol for a part of an input's size, or of a number, is named after that, as `_of_batch_3`
/// and `_upto_512_3` are. This gives all of its name but the last number.
std::string part_prefix(const Dim& whole);
/// The size that the symbol is a part of, or the symbol itself if it is no part.
Dim whole_of(const std::string& symbol_name);
/// `size`, with the whole in place of each part.
Dim with_wholes(const Dim& size);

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

/// "array", "optional" or "optional_list"
std::string_view name_of(ArrayForm form);
std::optional<ArrayForm> array_form_named(std::string_view name);

struct ArrayType {
  /// Missing until the first element is appended.
  std::optional<TensorType> element;
  Dim length;
  ArrayForm form = ArrayForm::List;
  /// The elements' ranks differ or are unknown, so they can be passed on but not read. `element`
  /// then tells only their element type.
  bool any_rank = false;

  /// "array(f32[n, 4], seq)", "array(none, 0)", "optional(f32[2], k)" or "optional_list(f32[*], k)"
  std::string to_string() const;
  bool operator==(const ArrayType&) const = default;
};

/// An array that can hold the elements of both, where `same` tells which sizes agree. It has the
/// length of `a`. Throws Error if their forms or element types differ.
ArrayType merge_elements(ArrayType a, const ArrayType& b,
                         const std::function<bool(const Dim&, const Dim&)>& same);

struct Signature;

/// The type of a function as a value, with whatever it has captured.
struct FunctionType {
  std::shared_ptr<const Signature> signature;

  /// "fn(f32[_a0, 4] to f32[_a0], f32[_any])"
  std::string to_string() const;
  bool operator==(const FunctionType& other) const;
};

using Type = std::variant<TensorType, ArrayType, FunctionType>;

/// Besides the symbols in scope, sizes may use argument_size(0), argument_size(1) and so on, each
/// of which some parameter has as a whole size. A result's size may also be `varying_size()`.
struct Signature {
  std::vector<Type> params;
  std::vector<Type> results;
};
/// The symbol `_a<number>`.
Dim argument_size(int64_t number);
bool is_argument_size(const Dim& size);
/// An argument size or `varying_size()`: a symbol that only types use, and that nothing binds.
bool is_placeholder_symbol(const std::string& name);

std::string to_string(const Type& type);
Type map_dims(const Type& type, const DimMap& change);
/// The sizes that one value of the type has: a tensor's shape, an array's length, or none.
Shape sizes_of(const Type& type);
Type with_sizes(Type type, const Shape& sizes);
/// As `map_dims`, but a function's type stays, since its argument sizes are its own.
Type map_own_dims(const Type& type, const DimMap& change);
/// When a value of type `actual` will do for `declared`, in which a varying size admits any.
Cond fits(const Type& actual, const Type& declared);
/// The argument sizes of `signature` in a call with arguments of these types, in their order.
Shape argument_sizes(const Signature& signature, const std::vector<Type>& arguments);

}  // namespace supple
