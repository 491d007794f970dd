#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <string_view>

#include "frontends/nn/module.h"
#include "python/ir/convert.h"

/// The module supple._compiler.nn, on which supple.nn builds its classes.
namespace supple::python {

/// Python's `Layer`: the C++ side of an `nn.Module`. That of a user's own module is empty.
struct LayerHandle {
  nn::AnyModule module;

  /// Throws Error unless it is a T. `what` and `wanted` are for that message.
  template <class T>
  const T& as(std::string_view what, std::string_view wanted) const {
    const auto* layer = dynamic_cast<const T*>(&*module);
    if (layer == nullptr) fail("{} must be {}", what, wanted);
    return *layer;
  }
};

/// The standard layer of that class name, from the arguments of its Python constructor.
LayerHandle make_layer(const std::string& kind, const nanobind::dict& arguments);

void define_parameters(nanobind::module_& module);
void define_layers(nanobind::module_& module);
void define_models(nanobind::module_& module);

inline void define_nn(nanobind::module_ module) {
  // Classes and functions take their `__module__` from this name.
  const nanobind::object own_name = module.attr("__name__");
  module.attr("__name__") = "supple.nn";
  for (const auto define : {define_parameters, define_layers, define_models}) define(module);
  module.attr("__name__") = own_name;
}

}  // namespace supple::python
