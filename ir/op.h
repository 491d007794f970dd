#pragma once

#include <memory>
#include <string_view>
#include <typeinfo>
#include <variant>
#include <vector>

#include "ir/definition.h"

namespace supple {

namespace loops {
struct Kernel;
}

/// A field of an operator. Printing, parsing, comparing and substituting all go through these.
struct Attribute {
  std::string_view name;
  std::variant<bool*, int64_t*, double*, std::string*, DType*, Dim*, Cond*, std::vector<int64_t>*,
               Shape*, Tensor*, ArrayForm*, std::vector<Expr>*,
               std::shared_ptr<const loops::Kernel>*>
      field;
};
using Attributes = std::vector<Attribute>;

/// What passes may do with an operator. One that declares no static `effect` has None.
enum class Effect : uint8_t {
  /// May be merged, moved and dropped. It can still fail, if it uses data as an index.
  None,
  /// May be dropped, but never merged, folded or moved.
  Random,
  /// Never dropped, since later bindings rely on what it has checked.
  Checks,
  /// Allocates memory or writes to it, so it is never dropped, merged or moved.
  Mutates,
};

/// An operator is a struct with a `name`, `attributes()` if it has fields, and one of:
///   - `Expr element(Expr...) const`, if it is elementwise, with broadcasting;
///   - `Operand define(Definition&, Operand...) const`, which may also take or give a vector;
///   - `std::vector<Type> infer(Definition&) const`, if it has no stages and the VM runs it.
template <class T>
concept Operator = requires { std::string_view(T::name); };

/// Any operator with its attributes. It is type-erased, immutable, and compared by value.
class Op {
 public:
  template <Operator T>
  Op(T op)  // NOLINT(google-explicit-constructor): every operator is an Op
      : self_(std::make_shared<Model<T>>(std::move(op))) {}

  std::string_view name() const { return self_->name(); }
  Effect effect() const { return self_->effect(); }
  /// Whether it is defined by `element`.
  bool is_pointwise() const { return self_->is_pointwise(); }

  /// Null unless the operator is exactly a T.
  template <Operator T>
  const T* as() const {
    const Concept& self = *self_;
    return typeid(self) == typeid(Model<T>) ? &static_cast<const Model<T>&>(self).op : nullptr;
  }
  template <Operator T>
  bool is() const {
    return as<T>() != nullptr;
  }

  /// For reading only; `edited` changes them.
  Attributes attributes() const { return self_->attributes(); }
  /// A copy, with the changes that `edit` makes through its attributes.
  Op edited(const std::function<void(const Attributes&)>& edit) const;
  /// A copy, with `change` applied to each size in its attributes.
  Op map_dims(const DimMap& change) const;
  /// The free symbols of its attributes, which excludes the indices that its expressions bind.
  SymbolNames symbols() const;

  /// Fills in `definition`. Throws Error if the arguments don't fit.
  void define(Definition& definition) const { self_->define(definition); }

  size_t hash() const;
  friend bool operator==(const Op& a, const Op& b);

 private:
  struct Concept {
    virtual ~Concept() = default;
    virtual std::string_view name() const = 0;
    virtual Effect effect() const = 0;
    virtual bool is_pointwise() const = 0;
    virtual Attributes attributes() = 0;
    virtual std::shared_ptr<Concept> clone() const = 0;
    virtual void define(Definition& definition) const = 0;
  };

  template <class T>
  struct Model final : Concept {
    explicit Model(T value) : op(std::move(value)) {}

    std::string_view name() const override { return T::name; }
    bool is_pointwise() const override {
      return requires { &T::element; };
    }
    std::shared_ptr<Concept> clone() const override { return std::make_shared<Model>(op); }

    Effect effect() const override {
      if constexpr (requires { T::effect; }) return T::effect;
      return Effect::None;
    }
    Attributes attributes() override {
      if constexpr (requires { op.attributes(); }) return op.attributes();
      return {};
    }
    void define(Definition& d) const override {
      if constexpr (requires { &T::element; }) {
        define_pointwise(d, &T::element);
      } else if constexpr (requires { &T::infer; }) {
        d.set_results(op.infer(d));
      } else if constexpr (requires { op.define(d, d.operands()); }) {
        d.set_results(op.define(d, d.operands()));
      } else {
        define_spread(d, &T::define);
      }
    }

    template <class Base, class... Args>
    void define_pointwise(Definition& d, Expr (Base::* /*element*/)(Args...) const) const {
      d.set_results(d.pointwise(sizeof...(Args), [&](const std::vector<Expr>& values) {
        return [&]<size_t... I>(std::index_sequence<I...>) {
          return op.element(values[I]...);
        }(std::index_sequence_for<Args...>{});
      }));
    }
    template <class Result, class Base, class... Args>
    void define_spread(Definition& d,
                       Result (Base::* /*define*/)(Definition&, Args...) const) const {
      [[maybe_unused]] const std::vector<Operand> operands = d.operands(sizeof...(Args));
      [&]<size_t... I>(std::index_sequence<I...>) {
        d.set_results(op.define(d, operands[I]...));
      }(std::index_sequence_for<Args...>{});
    }

    T op;
  };

  std::shared_ptr<Concept> self_;
};

}  // namespace supple

template <>
struct std::hash<supple::Op> {
  size_t operator()(const supple::Op& op) const { return op.hash(); }
};
