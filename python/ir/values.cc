// Python's Value: its formulas, and what it tells of the graph.

#include <algorithm>
#include <unordered_set>

#include "ir/interpreter.h"
#include "ir/ops/core.h"
#include "ir/precision.h"
#include "python/ir/bindings.h"
#include "python/ir/elements.h"
#include "python/ir/functions.h"
#include "python/ir/operands.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace supple::python {
namespace {

using frontends::Subscript;
using ValueClass = nb::class_<Handle>;

/// Applies `formula` to the value, which must be in scope.
template <class Formula>
nb::object derived(const Handle& self, const Formula& formula) {
  const Context::Use builder(self.context);
  builder->expect_in_scope({self.var});
  return builder.whole_or_not(
      [&] { return self.context->wrap(formula(Value(*builder, self.var))); });
}

TensorType tensor_type_of(const Handle& self) {
  self.var.tensor();  // refuses an array or a function
  return std::get<TensorType>(self.context->type_of(self.var));
}

/// For methods that take `(2, 3)` or `2, 3`.
nb::handle listed(const nb::args& arguments) {
  return arguments.size() == 1 ? nb::handle(arguments[0]) : nb::handle(arguments);
}

Subscript to_subscript(const Context::Use& builder, nb::handle entry) {
  const auto position = [&](nb::handle given) {
    if (instance_of<Handle>(given) != nullptr)
      return builder->read_integer(to_value(builder, given));
    return builder->resolve(to_dim(given, "a subscript"));
  };
  if (entry.is_none()) return frontends::new_axis;
  if (entry.is(Py_Ellipsis)) return frontends::ellipsis;
  if (PyBool_Check(entry.ptr())) refuse("a subscript", "a position", entry);
  if (is_dim(entry)) return position(entry);
  if (!PySlice_Check(entry.ptr())) return to_value(builder, entry);
  const auto bound = [&](const char* name) {
    const nb::object given = entry.attr(name);
    return given.is_none() ? std::nullopt : std::optional(position(given));
  };
  const nb::object step = entry.attr("step");
  return Subscript::Slice{bound("start"), bound("stop"),
                          step.is_none() ? 1 : to_integer(step, "a slice's step")};
}

/// Within a compute, `x[0]` is an element too, so that it is read only where it is needed.
bool names_an_element(const Handle& self, const std::vector<nb::object>& entries) {
  if (std::ranges::any_of(entries, uses_index)) return true;
  const auto is_position = [](nb::handle entry) {
    return is_dim(entry) || instance_of<Element>(entry) != nullptr;
  };
  return self.context->open_computes > 0 && std::ssize(entries) == self.var.tensor().rank() &&
         std::ranges::all_of(entries, is_position);
}

nb::object subscripted(const Handle& self, nb::handle key) {
  const Context::Use builder(self.context);
  if (!self.var.is_tensor()) {
    return derived(self, [&](const Value& array) {
      const Dim index = builder->resolve(to_dim(key, "an array's index"));
      const Shape length = sizes_of(self.var.type());
      const Dim from_front =
          length.empty() ? index : select(lt(index, 0), index + length[0], index);
      return builder->emit(ops::ReadArray{from_front}, array.var());
    });
  }
  const auto entries = PyTuple_Check(key.ptr()) ? items_of(key) : std::vector{nb::borrow(key)};
  if (names_an_element(self, entries)) return nb::cast(load_element(self, entries));
  std::vector<Subscript> subscripts;
  for (const nb::object& entry : entries) subscripts.push_back(to_subscript(builder, entry));
  return derived(self, [&](const Value& x) { return x.index(subscripts); });
}

int64_t fixed_length(const Handle& self) {
  const Shape sizes = sizes_of(self.context->type_of(self.var));
  if (sizes.empty() || !sizes[0].constant()) {
    fail("Python can't iterate over {}, or take its len\nnote: see builder.loop and value.length",
         to_string(self.var.type()));
  }
  return *sizes[0].constant();
}

nb::object iterate(const Handle& self) {
  const int64_t length = fixed_length(self);
  nb::list rows;
  for (int64_t i = 0; i < length; ++i) rows.append(subscripted(self, nb::int_(i)));
  return nb::iter(rows);
}

/// The bindings that compute `value` from constants alone, each after those that it uses.
std::optional<std::vector<const Binding*>> steps_from_constants(const Handle& value) {
  std::vector<const Binding*> steps;
  std::unordered_set<Var> known;
  for (Vars pending{value.var}; !pending.empty();) {
    if (known.contains(pending.back())) {
      pending.pop_back();
      continue;
    }
    const Binding* step = value.context->producer(pending.back());
    if (step == nullptr || !step->blocks.empty() || !step->op.symbols().empty() ||
        step->op.effect() != Effect::None || !pending.back().is_tensor() ||
        !static_shape(pending.back().tensor().shape)) {
      return std::nullopt;
    }
    const auto unknown =
        std::ranges::find_if_not(step->args, [&](const Var& arg) { return known.contains(arg); });
    if (unknown != step->args.end()) {
      pending.push_back(*unknown);
      continue;
    }
    if (!step->op.is<ops::Constant>()) {
      // An array of 16 bits could not hold what the program computes with.
      const std::optional<Definition> stages = stages_of(*step);
      if (!stages || needs_widening(step->op, *stages)) return std::nullopt;
    }
    steps.push_back(step);
    known.insert(step->results.begin(), step->results.end());
  }
  return steps;
}

nb::object constant_of(const Handle& self) {
  const auto steps = steps_from_constants(self);
  if (!steps) fail("a value of type {} is not a constant", to_string(self.var.type()));
  std::unordered_map<Var, Tensor> tensors;
  for (const Binding* step : *steps) {
    std::vector<Tensor> args;
    for (const Var& arg : step->args) args.push_back(tensors.at(arg));
    const auto* constant = step->op.as<ops::Constant>();
    const auto results =
        constant != nullptr ? std::vector{constant->value} : evaluate(step->op, args);
    for (size_t i = 0; i < results.size(); ++i) tensors[step->results[i]] = results[i];
  }
  return from_constant(tensors.at(self.var));
}

void define_facts_of_values(ValueClass& type) {
  type.def("__repr__",
           [](const Handle& self) {
             const std::string& name = self.var.name();
             return to_str(fmt::format("<Value {}{}{}>", name, name.empty() ? "" : ": ",
                                       to_string(self.context->type_of(self.var))));
           })
      .def_prop_ro(
          "name", [](const Handle& self) { return to_str(self.var.name()); },
          "A parameter's name. Other values may have none, which is the empty string.")
      .def_prop_ro(
          "type", [](const Handle& self) { return from_type(self.context->type_of(self.var)); },
          "Its type, with the sizes simplified by what is known.")
      .def_prop_ro(
          "shape",
          [](const Handle& self) {
            return from_shape(tensor_type_of(self).shape, self.context->is_inspected());
          },
          "A tensor's sizes: an int for each that is fixed, and a `Dim` for each other.")
      .def_prop_ro(
          "dtype", [](const Handle& self) { return ElementType{self.var.tensor().dtype}; },
          "A tensor's element type.")
      .def_prop_ro(
          "ndim", [](const Handle& self) { return self.var.tensor().rank(); },
          "A tensor's number of axes.")
      .def_prop_ro(
          "builder",
          [](const Handle& self) {
            const Context::Use alive(self.context);
            return BuilderHandle{self.context, self.context->owned_builder()};
          },
          "The builder that it lives in.")
      .def_prop_ro(
          "producer",
          [](const Handle& self) -> nb::object {
            const Binding* binding = self.context->producer(self.var);
            return binding == nullptr ? nb::none()
                                      : nb::cast(BindingHandle{self.context, *binding});
          },
          "The binding that computes it, or None for a parameter of a function or a block.")
      .def_prop_ro(
          "users",
          [](const Handle& self) {
            nb::list users;
            for (const Binding* user : self.context->users(self.var)) {
              if (user != nullptr)
                users.append(BindingHandle{self.context->context_of_users(), *user});
            }
            return users;
          },
          R"(The binding of each use as an argument.

They are known in a finished function. In a rewrite, they are the users in the original.)")
      .def_prop_ro(
          "use_count", [](const Handle& self) { return self.context->users(self.var).size(); },
          "The number of its uses, which includes those as the result of a function or a block.")
      .def_prop_ro(
          "is_constant", [](const Handle& self) { return steps_from_constants(self).has_value(); },
          "Whether it is a constant, or computed from constants alone, as a transposed weight is.")
      .def("numpy", constant_of, "A constant's elements, as a read-only array.")
      .def("__array__", [](const Handle& self, const nb::args& /*dtype*/, const nb::kwargs&) {
        if (!steps_from_constants(self))
          fail("NumPy can't compute with a value\nnote: use the functions of ir and ir.ops");
        return constant_of(self).attr("copy")();
      });
}

void define_shape_methods(ValueClass& type) {
  const auto on_axis = [&](const char* name, Value (Value::*method)(int64_t) const,
                           const char* doc) {
    const auto function = [method](const Handle& self, nb::handle axis) {
      return derived(self, [&](const Value& x) { return (x.*method)(to_integer(axis, "axis")); });
    };
    type.def(name, function, "axis"_a, doc);
  };
  const auto to_sizes = [&](const char* name, Value (Value::*method)(const Shape&) const,
                            const char* doc) {
    const auto function = [method](const Handle& self, const nb::args& sizes) {
      return derived(
          self, [&](const Value& x) { return (x.*method)(to_shape(listed(sizes), "a size")); });
    };
    type.def(name, function, doc);
  };
  const auto transposed = [](const Handle& self, const nb::args& axes) {
    return derived(self, [&](const Value& x) {
      std::vector<int64_t> order = to_integers(listed(axes), "an axis");
      for (int64_t axis = x.rank(); axes.empty() && axis > 0;) order.push_back(--axis);
      return x.transpose(order);
    });
  };
  on_axis("squeeze", &Value::squeeze, "Removes an axis, which must have size 1.");
  on_axis("unsqueeze", &Value::unsqueeze, "Adds an axis of size 1, which is `axis` of the result.");
  to_sizes("reshape", &Value::reshape, "The same elements in another shape. One size may be -1.");
  to_sizes("expand", &Value::expand, "Broadcasts it and the shape against each other.");
  type.def("transpose", transposed, "Puts the axes in that order, or without one reverses them.")
      .def_prop_ro(
          "T",
          [=](const Handle& self) { return transposed(self, nb::borrow<nb::args>(nb::tuple())); },
          "The axes in reverse order.")
      .def(
          "swapaxes",
          [](const Handle& self, nb::handle first, nb::handle second) {
            return derived(self, [&](const Value& x) {
              return x.swap_axes(to_integer(first, "an axis"), to_integer(second, "an axis"));
            });
          },
          "first"_a, "second"_a, "Exchanges two axes.")
      .def(
          "flatten",
          [](const Handle& self, nb::handle first, nb::handle last) {
            return derived(self, [&](const Value& x) {
              return x.flatten(to_integer(first, "an axis"), to_integer(last, "an axis"));
            });
          },
          "first"_a = 0, "last"_a = -1, "Merges the axes from `first` to `last`, both included.")
      .def(
          "astype",
          [](const Handle& self, nb::handle dtype) {
            return derived(self,
                           [&](const Value& x) { return x.rounded(to_dtype(dtype, "dtype")); });
          },
          "dtype"_a, "Converts the elements. To an integer, a float is truncated and saturated.");
}

void define_reductions(ValueClass& type) {
  using frontends::Axes;
  using frontends::ReduceOptions;
  const auto over_axes = [&](const char* name,
                             Value (*formula)(const Value&, const Axes&, const ReduceOptions&),
                             const char* doc) {
    const auto function = [formula](const Handle& self, nb::handle axis, nb::handle keepdims) {
      const Axes axes = axis.is_none() ? Axes() : Axes(to_integers(axis, "axis"));
      const ReduceOptions options{to_bool(keepdims, "keepdims")};
      return derived(self, [&](const Value& x) { return formula(x, axes, options); });
    };
    type.def(name, function, "axis"_a = nb::none(), "keepdims"_a = false, doc);
  };
  const auto position = [&](const char* name,
                            Value (*formula)(const Value&, int64_t, const ReduceOptions&),
                            const char* doc) {
    const auto function = [formula](const Handle& self, nb::handle axis, nb::handle keepdims) {
      const ReduceOptions options{to_bool(keepdims, "keepdims")};
      return derived(self,
                     [&](const Value& x) { return formula(x, to_integer(axis, "axis"), options); });
    };
    type.def(name, function, "axis"_a, "keepdims"_a = false, doc);
  };
  over_axes("sum", frontends::sum, "The sum over one axis, several, or by default all.");
  over_axes("prod", frontends::prod, "The product over one axis, several, or by default all.");
  over_axes("mean", frontends::mean, "The mean over one axis, several, or by default all.");
  over_axes("max", frontends::max, "The maximum. That of no elements is the type's lowest value.");
  over_axes("min", frontends::min, "The minimum. That of no elements is the type's highest value.");
  position("argmax", frontends::argmax, "The i64 position of the first maximum along an axis.");
  position("argmin", frontends::argmin, "The i64 position of the first minimum along an axis.");
}

void define_arrays_and_closures(ValueClass& type) {
  type.def(
          "append",
          [](const Handle& self, nb::handle element) {
            const Context::Use builder(self.context);
            return self.context->wrap(
                builder->emit(ops::Append{}, self.var, to_value(builder, element).var()));
          },
          "element"_a, "A longer tensor array. This one is unchanged.")
      .def(
          "stack",
          [](const Handle& self) {
            return self.context->wrap(Context::Use(self.context)->emit(ops::Stack{}, self.var));
          },
          "The elements of a tensor array along a new first axis. They must have one shape.")
      .def_prop_ro(
          "length",
          [](const Handle& self) {
            const Shape sizes = sizes_of(self.context->type_of(self.var));
            if (sizes.empty()) fail("{} has no length", to_string(self.var.type()));
            return from_dim(sizes[0]);
          },
          "The length of a tensor array, or of a tensor's first axis.")
      .def("__call__", [](const Handle& self, const nb::args& arguments) -> nb::object {
        const Context::Use builder(self.context);
        const Vars results = builder->invoke(self.var, to_vars(builder, arguments));
        if (results.size() == 1) return self.context->wrap(results[0]);
        return self.context->wrap(results);
      });
}

}  // namespace

void define_values(nb::module_& module) {
  ValueClass type(module, "Value", R"(A tensor, a tensor array or a closure in a graph.

Tensors have NumPy's operators, broadcasting and indexing, and each use adds bindings to their
builder. The other operand may be an array, a number or a `Dim`. A number or a `Dim` takes the
tensor's element type, and otherwise no type is promoted. Indexing a tensor array reads an element,
and calling a closure invokes it.

A value can be used only in the block that made it, or one within that, and only while its builder
exists. Those of a finished `Function` can just be read. Since `==` compares elements, use `is` to
ask whether two are the same value.)");
  define_arithmetic(type);
  define_facts_of_values(type);
  define_shape_methods(type);
  define_reductions(type);
  define_arrays_and_closures(type);
  type.def("__getitem__", subscripted, nb::arg().none())
      .def("__iter__", iterate, "Iterates over the first axis, which must have a fixed size.")
      .def("__len__", fixed_length)
      .def("__setitem__", [](const Handle& /*self*/, const nb::args& /*entry*/) {
        fail("a value never changes\nnote: make a new one, as with ir.where or ir.ops.scatter");
      });
}

}  // namespace supple::python
