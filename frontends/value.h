#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "ir/block_builder.h"

namespace supple::frontends {

/// A tensor and the builder that it lives in, so that compositions read as formulas.
class Value {
 public:
  Value(BlockBuilder& builder, Var var) : builder_(&builder), var_(std::move(var)) {}

  BlockBuilder& builder() const { return *builder_; }
  const Var& var() const { return var_; }
  TensorType type() const { return builder_->type_of(var_); }
  DType dtype() const { return var_.tensor().dtype; }
  Shape shape() const { return builder_->shape_of(var_); }
  int64_t rank() const { return var_.tensor().rank(); }
  Dim dim(int64_t axis) const { return type().dim(axis); }
  int64_t checked_axis(int64_t axis) const { return var_.tensor().checked_axis(axis); }
  /// `what` names this value in the error.
  void expect_shape(const std::string& what, const Shape& expected) const;

  /// Emits `op` with this as its first argument.
  template <class... Rest>
  Value apply(const Op& op, const Rest&... rest) const {
    return {*builder_, builder_->emit(op, Vars{var_, rest.var()...})};
  }
  /// A constant of the same element type.
  Value scalar(double number) const;
  /// As a 16-bit float it is an intermediate, and so keeps the precision of f32.
  Value cast(DType to) const;
  /// An explicit cast, which rounds to a 16-bit float too.
  Value rounded(DType to) const;
  /// The 16-bit floats as f32, for formulas that mix them with f32 or name literals. Others stay.
  Value widened() const;

  Value reshape(const Shape& to) const;
  Value expand(const Shape& to) const;
  Value transpose(std::vector<int64_t> order) const;
  Value slice(int64_t axis, const Dim& start, const Dim& count, int64_t step = 1) const;
  Value take(int64_t axis, const Dim& index) const;
  /// Adds an axis of size 1, at a position of the result that counts from the front.
  Value unsqueeze(int64_t axis) const;
  /// Shapes a vector so that it broadcasts along axis 1 of `image`.
  Value per_channel_of(const Value& image) const;

 private:
  BlockBuilder* builder_;
  Var var_;
};
using Values = std::vector<Value>;

Value operator+(const Value& a, const Value& b);
Value operator-(const Value& a, const Value& b);
Value operator*(const Value& a, const Value& b);
Value operator/(const Value& a, const Value& b);
Value operator<(const Value& a, const Value& b);
Value operator-(const Value& a);
inline Value operator+(const Value& a, double b) { return a + a.scalar(b); }
inline Value operator-(const Value& a, double b) { return a - a.scalar(b); }
inline Value operator-(double a, const Value& b) { return b.scalar(a) - b; }
inline Value operator*(const Value& a, double b) { return b == 1 ? a : a * a.scalar(b); }
inline Value operator/(const Value& a, double b) { return b == 1 ? a : a / a.scalar(b); }
inline Value operator<(const Value& a, double b) { return a < a.scalar(b); }
inline Value operator>(const Value& a, double b) { return a.scalar(b) < a; }

Value where(const Value& condition, const Value& if_true, const Value& if_false);
Value clamp(const Value& x, double low, double high);
Value concat(const Values& parts, int64_t axis);
/// With NumPy's rule for vectors.
Value matmul(const Value& a, const Value& b);

}  // namespace supple::frontends
