#pragma once

#include <functional>
#include <memory>
#include <string>

#include "frontends/value.h"

namespace supple::nn {

/// A weight of a module, which may stand in a formula. Copies refer to the same weight.
class Parameter : public frontends::Deferred {
 public:
  /// Keeps a copy of `value`.
  explicit Parameter(const Tensor& value);

  const Tensor& value() const;
  /// Keeps a copy of `value`. Throws Error unless it has the present type and shape.
  void set(const Tensor& value) const;
  /// Makes this and its copies refer to the weight of `other`, as an output layer may to that of
  /// an embedding. Throws Error unless they have the same type and shape.
  void tie_to(const Parameter& other) const;
  /// Refers to the same weight, and keeps doing so if this one is tied to another.
  Parameter alias() const;

  /// In a trace, the module's weight. In any other builder it is a constant, which is emitted once
  /// for as long as it stays in scope.
  Value in(BlockBuilder& builder) const override;
  /// In the builder of the module that is being called.
  operator Value() const override;  // NOLINT(google-explicit-constructor)
  Value operator[](const frontends::Subscript& subscript) const;
  Value operator[](std::initializer_list<frontends::Subscript> subscripts) const;

  bool operator==(const Parameter& other) const { return *weight_ == *other.weight_; }
  size_t hash() const { return std::hash<const void*>{}(weight_->get()); }

 private:
  friend class Tracer;
  struct Weight;

  Var constant_in(BlockBuilder& builder) const;

  /// Copies share the outer pointer, and tied parameters the inner one.
  std::shared_ptr<std::shared_ptr<Weight>> weight_;
};

struct NamedParameter {
  std::string name;
  Parameter parameter;
};

}  // namespace supple::nn

template <>
struct std::hash<supple::nn::Parameter> {
  size_t operator()(const supple::nn::Parameter& parameter) const { return parameter.hash(); }
};
