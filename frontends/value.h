#pragma once

#include <concepts>
#include <initializer_list>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "ir/block_builder.h"

/// Tensors that compose as formulas, such as `softmax(matmul(q, k) * scale + mask)`. Shapes
/// broadcast as in NumPy, and a negative axis counts from the end. Two tensors must have the same
/// element type, since nothing is promoted. Argument-dependent lookup finds the functions that
/// take a Value. For the others, such as `concat` and `slice`, use this namespace.
namespace supple::frontends {

class Subscript;
class ValueLike;

/// A tensor and the builder that it lives in, which must outlive it.
class Value {
 public:
  Value(BlockBuilder& builder, Var var) : builder_(&builder), var_(std::move(var)) {}
  /// Adds an input to the builder.
  static Value parameter(BlockBuilder& builder, const std::string& name, const TensorType& type);
  static Value constant(BlockBuilder& builder, Tensor tensor);

  BlockBuilder& builder() const { return *builder_; }
  const Var& var() const { return var_; }
  // NOLINTNEXTLINE(google-explicit-constructor): so that the builder's methods take a Value
  operator const Var&() const { return var_; }

  TensorType type() const { return builder_->type_of(var_); }
  DType dtype() const { return var_.tensor().dtype; }
  Shape shape() const { return builder_->shape_of(var_); }
  int64_t rank() const { return var_.tensor().rank(); }
  Dim dim(int64_t axis) const { return type().dim(axis); }
  /// `axis` as a position from the front. Throws Error if there is no such axis.
  int64_t checked_axis(int64_t axis) const { return var_.tensor().checked_axis(axis); }
  /// Checks the shape, at run time unless it is proved. `what` names this value in the error.
  void expect_shape(const std::string& what, const Shape& expected) const;

  /// Emits `op` with this as its first argument.
  template <class... Rest>
  Value apply(const Op& op, const Rest&... rest) const {
    return emit(op, {*this, rest...});
  }
  /// Emits `op` on one or more values, which must have one builder.
  static Value emit(const Op& op, const std::vector<Value>& args);

  /// A number or a Dim as a scalar of the same element type, which must be able to hold it.
  Value scalar(const ValueLike& number) const;
  /// As a 16-bit float it is an intermediate, and so keeps the precision of f32.
  Value cast(DType to) const;
  /// An explicit cast, which rounds to a 16-bit float too.
  Value rounded(DType to) const;
  /// The 16-bit floats as f32, for formulas that mix them with f32. Others stay.
  Value widened() const;

  /// One size may be -1, for whatever is left.
  Value reshape(const Shape& to) const;
  /// Broadcasts this and `to` against each other.
  Value expand(const Shape& to) const;
  /// `order` has this value's axis for each of the result's.
  Value transpose(std::vector<int64_t> order) const;
  Value swap_axes(int64_t first, int64_t second) const;
  /// Adds an axis of size 1, which is `axis` of the result.
  Value unsqueeze(int64_t axis) const;
  /// Removes an axis, which must have size 1.
  Value squeeze(int64_t axis) const;
  /// Merges the axes from `first` to `last`, both included.
  Value flatten(int64_t first = 0, int64_t last = -1) const;
  /// Shapes a vector so that it broadcasts along axis 1 of `image`.
  Value per_channel_of(const Value& image) const;

  /// NumPy's indexing, as in `x[-1]` or `x[{all, slice(0, n / 2), new_axis}]`. At most one
  /// subscript may be a tensor.
  Value index(const std::vector<Subscript>& subscripts) const;
  Value operator[](const Subscript& subscript) const;
  Value operator[](std::initializer_list<Subscript> subscripts) const;
  /// `count` positions along an axis, from `start` on. Unlike in a subscript, all must exist.
  Value slice(int64_t axis, const Dim& start, const Dim& count, int64_t step = 1) const;
  /// One position along an axis. Unlike a subscript, it may not be negative.
  Value take(int64_t axis, const Dim& index) const;

 private:
  BlockBuilder* builder_;
  Var var_;
};
using Values = std::vector<Value>;

/// To and from the lists of `finish`, `loop`, `if_else` and `invoke`.
Vars vars_of(const Values& values);
Values values_of(BlockBuilder& builder, const Vars& vars);

/// A tensor that enters a builder only when a formula uses it, as an `nn::Parameter` does.
class Deferred {
 public:
  virtual ~Deferred() = default;
  virtual Value in(BlockBuilder& builder) const = 0;
  /// For a formula in which no Value says which builder is meant.
  virtual operator Value() const = 0;  // NOLINT(google-explicit-constructor)
};

/// An operand of a formula. A number or a Dim takes the element type of the tensor beside it, and
/// is an error if that type can't hold it, as an integer can't hold 0.5, or a u8 300. A Tensor
/// becomes a constant. It refers to a Deferred without owning it.
class ValueLike {
 public:
  // NOLINTBEGIN(google-explicit-constructor): each may stand in a formula
  ValueLike(Value value) : held_(std::move(value)) {}
  ValueLike(Var var) : held_(std::move(var)) {}
  ValueLike(Tensor tensor) : held_(std::move(tensor)) {}
  ValueLike(const Deferred& deferred) : held_(&deferred) {}
  ValueLike(Dim integer) : held_(std::move(integer)) {}
  template <std::signed_integral T>
  ValueLike(T integer) : held_(Dim(integer)) {}
  template <std::unsigned_integral T>
  ValueLike(T integer) : held_(static_cast<uint64_t>(integer)) {}
  template <std::floating_point T>
  ValueLike(T number) : held_(static_cast<double>(number)) {}
  template <std::same_as<bool> T>
    requires std::unsigned_integral<T>
  ValueLike(T truth) : held_(truth) {}
  // NOLINTEND(google-explicit-constructor)

  /// Whether it is a number or a Dim.
  bool is_scalar() const;
  bool is_number(int64_t number) const;
  /// The operand in that builder. `dtype` is for a scalar, which without it is bool, i64 or f32.
  Value in(BlockBuilder& builder, std::optional<DType> dtype = {}) const;
  /// The operands of one operator as Values. At least one must be a Value or a Deferred, unless
  /// `builder` is given.
  static Values together(const std::vector<ValueLike>& operands, BlockBuilder* builder = nullptr);

 private:
  DType own_dtype() const;

  std::variant<Value, Var, Tensor, const Deferred*, Dim, uint64_t, double, bool> held_;
};

// Arithmetic. Integers wrap, and their `/` and `%` are those of C++: the quotient is truncated, and
// the remainder has the dividend's sign, as it has for floats too. With a divisor of 0 both are 0.

Value operator+(const ValueLike& a, const ValueLike& b);
Value operator-(const ValueLike& a, const ValueLike& b);
Value operator*(const ValueLike& a, const ValueLike& b);
Value operator/(const ValueLike& a, const ValueLike& b);
Value operator%(const ValueLike& a, const ValueLike& b);
Value operator-(const Value& x);
inline Value& operator+=(Value& a, const ValueLike& b) { return a = a + b; }
inline Value& operator-=(Value& a, const ValueLike& b) { return a = a - b; }
inline Value& operator*=(Value& a, const ValueLike& b) { return a = a * b; }
inline Value& operator/=(Value& a, const ValueLike& b) { return a = a / b; }
/// NumPy's `//` and `%`: the quotient is rounded down, and the remainder has the divisor's sign.
Value floor_divide(const ValueLike& a, const ValueLike& b);
Value floor_mod(const ValueLike& a, const ValueLike& b);
/// The exponent may be of any integer type. A power of integers is exact until it wraps, and is
/// truncated if the exponent is negative.
Value pow(const ValueLike& base, const ValueLike& exponent);
/// NaN if either operand is.
Value maximum(const ValueLike& a, const ValueLike& b);
Value minimum(const ValueLike& a, const ValueLike& b);
Value clamp(const Value& x, const ValueLike& low, const ValueLike& high);
/// With NumPy's rule for vectors.
Value matmul(const ValueLike& a, const ValueLike& b);

// Comparisons give bool tensors. `&&`, `||` and `!` take those, and the bitwise operators also take
// integers.

Value operator==(const ValueLike& a, const ValueLike& b);
Value operator!=(const ValueLike& a, const ValueLike& b);
Value operator<(const ValueLike& a, const ValueLike& b);
Value operator<=(const ValueLike& a, const ValueLike& b);
Value operator>(const ValueLike& a, const ValueLike& b);
Value operator>=(const ValueLike& a, const ValueLike& b);
Value operator&&(const ValueLike& a, const ValueLike& b);
Value operator||(const ValueLike& a, const ValueLike& b);
Value operator!(const Value& x);
Value operator&(const ValueLike& a, const ValueLike& b);
Value operator|(const ValueLike& a, const ValueLike& b);
Value operator^(const ValueLike& a, const ValueLike& b);
Value operator~(const Value& x);
Value operator<<(const ValueLike& a, const ValueLike& b);
Value operator>>(const ValueLike& a, const ValueLike& b);
/// Between two scalars, the result is f32 if either is a float.
Value where(const Value& condition, const ValueLike& if_true, const ValueLike& if_false);

// Functions of each element.

Value abs(const Value& x);
Value exp(const Value& x);
Value log(const Value& x);
Value sqrt(const Value& x);
/// `1 / sqrt(x)`
Value rsqrt(const Value& x);
Value tanh(const Value& x);
Value erf(const Value& x);
Value sin(const Value& x);
Value cos(const Value& x);
Value floor(const Value& x);
Value ceil(const Value& x);
/// Ties go to even.
Value round(const Value& x);

// Activations.

Value relu(const Value& x);
Value leaky_relu(const Value& x, const ValueLike& slope = 0.01);
Value thresholded_relu(const Value& x, double threshold);
Value elu(const Value& x, double alpha = 1);
Value gelu(const Value& x);
/// GELU's approximation by tanh.
Value gelu_tanh(const Value& x);
Value sigmoid(const Value& x);
/// `clamp(x * slope + offset, 0, 1)`
Value hard_sigmoid(const Value& x, double slope = 1.0 / 6, double offset = 0.5);
Value silu(const Value& x);
Value hard_swish(const Value& x);
Value mish(const Value& x);
Value softplus(const Value& x);
Value softsign(const Value& x);
Value softmax(const Value& x, int64_t axis = -1);
Value log_softmax(const Value& x, int64_t axis = -1);

/// The axes of a reduction: one, several, or by default all.
class Axes {
 public:
  Axes() = default;
  // NOLINTBEGIN(google-explicit-constructor): as in `sum(x, 1)` and `sum(x, {1, 2})`
  Axes(int64_t axis) : listed_(std::vector{axis}) {}
  Axes(std::initializer_list<int64_t> axes) : listed_(axes) {}
  Axes(std::vector<int64_t> axes) : listed_(std::move(axes)) {}
  // NOLINTEND(google-explicit-constructor)

  /// As positions from the front. None may repeat.
  std::vector<int64_t> of(const Value& x) const;

 private:
  std::optional<std::vector<int64_t>> listed_;
};

struct ReduceOptions {
  /// Whether the reduced axes stay, with size 1.
  bool keep_axes = false;
};

/// The sum and the product of bools are i64.
Value sum(const Value& x, const Axes& axes = {}, const ReduceOptions& options = {});
Value prod(const Value& x, const Axes& axes = {}, const ReduceOptions& options = {});
/// Of floats only.
Value mean(const Value& x, const Axes& axes = {}, const ReduceOptions& options = {});
/// Over no elements, these give the type's lowest and highest value.
Value max(const Value& x, const Axes& axes = {}, const ReduceOptions& options = {});
Value min(const Value& x, const Axes& axes = {}, const ReduceOptions& options = {});
/// The i64 position of the first extreme along an axis, which may not be empty.
Value argmax(const Value& x, int64_t axis = -1, const ReduceOptions& options = {});
Value argmin(const Value& x, int64_t axis = -1, const ReduceOptions& options = {});
Value cumsum(const Value& x, int64_t axis = -1);

// Joining and splitting.

Value concat(const Values& parts, int64_t axis = 0);
/// Joins values of one shape along a new axis, which is `axis` of the result.
Value stack(const Values& parts, int64_t axis = 0);
/// The sizes must add up to that of the axis.
Values split(const Value& x, const Shape& sizes, int64_t axis = 0);
/// Splits into parts of equal size.
Values chunk(const Value& x, int64_t parts, int64_t axis = 0);

// New tensors.

/// The i64 vector 0, 1, ..., `count - 1`.
Value arange(BlockBuilder& builder, const Dim& count);
/// The same, from `start` up to but without `stop`.
Value arange(BlockBuilder& builder, const Dim& start, const Dim& stop, int64_t step = 1);
/// Without `dtype`, a number gives bool, i64 or f32.
Value full(BlockBuilder& builder, const Shape& shape, const ValueLike& fill,
           std::optional<DType> dtype = {});
Value zeros(BlockBuilder& builder, const Shape& shape, DType dtype = DType::F32);
/// Zeroes what lies above or below a diagonal of the last two axes. The main diagonal is 0.
Value tril(const Value& x, const Dim& diagonal = 0);
Value triu(const Value& x, const Dim& diagonal = 0);
/// What to add to attention scores of (queries, keys): 0, or minus infinity for a key that comes
/// after the query. The queries stand at the last of the keys' positions, as they do with a cache.
Value causal_mask(BlockBuilder& builder, const Dim& queries, const Dim& keys,
                  DType dtype = DType::F32);

/// One entry between the brackets of an index.
class Subscript {
 public:
  /// A bound that is negative counts from the end, and one that lies outside the axis is clamped.
  struct Slice {
    std::optional<Dim> start = {};
    std::optional<Dim> stop = {};
    int64_t step = 1;
  };
  struct Whole {};
  struct NewAxis {};
  struct Ellipsis {};
  using Kind = std::variant<Dim, Slice, NewAxis, Ellipsis, Value>;

  // NOLINTBEGIN(google-explicit-constructor): each may stand between brackets
  /// A position counts from the end if it is negative. It is checked, at run time unless proved.
  Subscript(Dim position) : kind_(std::move(position)) {}
  template <std::integral T>
  Subscript(T position) : kind_(Dim(static_cast<int64_t>(position))) {}
  /// An integer tensor of positions.
  Subscript(Value positions) : kind_(std::move(positions)) {}
  Subscript(Slice slice) : kind_(std::move(slice)) {}
  Subscript(Whole /*all*/) : kind_(Slice()) {}
  Subscript(NewAxis added) : kind_(added) {}
  Subscript(Ellipsis rest) : kind_(rest) {}
  // NOLINTEND(google-explicit-constructor)

  const Kind& kind() const { return kind_; }

 private:
  Kind kind_;
};

/// NumPy's `start:stop:step`. `{}` leaves a bound out, so `slice({}, {}, -1)` reverses an axis.
inline Subscript slice(std::optional<Dim> start, std::optional<Dim> stop, int64_t step = 1) {
  return Subscript::Slice{std::move(start), std::move(stop), step};
}
/// NumPy's `:`, `None` and `...`.
inline constexpr Subscript::Whole all;
inline constexpr Subscript::NewAxis new_axis;
inline constexpr Subscript::Ellipsis ellipsis;

}  // namespace supple::frontends

namespace supple {

using frontends::Value;
using frontends::Values;

}  // namespace supple
