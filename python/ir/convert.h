#pragma once

#include <nanobind/nanobind.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/type.h"
#include "python/module.h"

/// Python's objects as the IR's, and the reverse. Each `to_` function throws an Error for an object
/// of another kind, in which `what` names the argument.
namespace supple::python {

/// Python's `Dim`. A constant is a Python int instead.
struct Size {
  /// Whether Python's `if` may take `==` to compare the expressions.
  enum class Compares : uint8_t {
    /// It derives from an index or from data.
    Never,
    /// Only with another symbol. `if n == 1` would be built for one of its two outcomes.
    AsSymbol,
    /// It was read from a graph, and the question is about that graph.
    Always,
  };
  Dim dim;
  Compares compares = Compares::AsSymbol;
};

/// Python's `Cond`.
struct Condition {
  Cond cond;
  /// What `bool` gives, if anything.
  std::optional<bool> truth;
};

/// Python's `DType`.
struct ElementType {
  DType dtype;
};

/// Null unless `object` is a T.
template <class T>
T* instance_of(nanobind::handle object) {
  const bool is_one = nanobind::isinstance<T>(object) && nanobind::inst_ready(object);
  return is_one ? nanobind::inst_ptr<T>(object) : nullptr;
}

[[noreturn]] void refuse(std::string_view what, std::string_view wanted, nanobind::handle given);

template <class T>
T& to_instance(nanobind::handle object, std::string_view what, std::string_view wanted) {
  T* instance = instance_of<T>(object);
  if (instance == nullptr) refuse(what, wanted, object);
  return *instance;
}

inline nanobind::object not_implemented() { return nanobind::borrow(Py_NotImplemented); }

/// Python's own bool, int or float for such a number or a NumPy scalar. Otherwise null.
nanobind::object as_number(nanobind::handle object);
bool is_sequence(nanobind::handle object);
/// The items of a list, a tuple or a range, or else the object alone.
std::vector<nanobind::object> items_of(nanobind::handle object);

bool to_bool(nanobind::handle object, std::string_view what);
int64_t to_integer(nanobind::handle object, std::string_view what);
/// One integer, or several.
std::vector<int64_t> to_integers(nanobind::handle object, std::string_view what);
double to_double(nanobind::handle object, std::string_view what);
std::string to_text(nanobind::handle object, std::string_view what);
/// Whether it is a Dim or an integer.
bool is_dim(nanobind::handle object);
Dim to_dim(nanobind::handle object, std::string_view what);
/// One size, or several.
Shape to_shape(nanobind::handle object, std::string_view what);
Cond to_cond(nanobind::handle object, std::string_view what);
DType to_dtype(nanobind::handle object, std::string_view what);
Type to_type(nanobind::handle object, std::string_view what);
/// A copy. Python's floats become f32 and its integers i64, and an array keeps its type.
Tensor to_tensor(nanobind::handle object, std::string_view what);

/// A size that differs between an array's elements is None.
nanobind::object from_dim(const Dim& dim, Size::Compares compares = Size::Compares::AsSymbol);
/// A tuple whose `==` always compares the expressions.
nanobind::object from_shape(const Shape& shape, bool is_inspected = true);
nanobind::object from_cond(const Cond& cond);
nanobind::object from_type(const Type& type);
/// A read-only array that shares the elements.
nanobind::object from_constant(const Tensor& tensor);

/// Calls the user's `function`. It is an Error if that does not take those arguments.
nanobind::object call_back(nanobind::handle function, const nanobind::tuple& arguments,
                           std::string_view what);

}  // namespace supple::python
