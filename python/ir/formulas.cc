// The functions of frontends/value.h that are not methods or operators in Python.

#include "python/ir/bindings.h"
#include "python/ir/operands.h"
#include "python/ir/sizes.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace supple::python {
namespace {

struct UnaryFormula {
  const char* name;
  Value (*formula)(const Value&);
  const char* doc;
};

constexpr UnaryFormula unary_formulas[] = {
    {"exp", frontends::exp, "The exponential of each element."},
    {"log", frontends::log, "The natural logarithm of each element."},
    {"sqrt", frontends::sqrt, "The square root of each element."},
    {"rsqrt", frontends::rsqrt, "`1 / sqrt(x)`"},
    {"tanh", frontends::tanh, "The hyperbolic tangent of each element."},
    {"erf", frontends::erf, "The error function of each element."},
    {"sin", frontends::sin, "The sine of each element."},
    {"cos", frontends::cos, "The cosine of each element."},
    {"relu", frontends::relu, "`maximum(x, 0)`"},
    {"sigmoid", frontends::sigmoid, "`1 / (1 + exp(-x))`"},
    {"silu", frontends::silu, "`x * sigmoid(x)`"},
    {"gelu", frontends::gelu, "The exact GELU of each element."},
    {"gelu_tanh", frontends::gelu_tanh, "GELU's approximation by tanh."},
    {"softplus", frontends::softplus, "`log(1 + exp(x))`, without overflow."},
};

/// `function` takes the builder and the tensor, and gives one value or several.
template <class Function>
nb::object on_tensor(nb::handle x, const Function& function) {
  const ContextRef context = context_of({nb::borrow(x)});
  if (!context) refuse("x", "a value", x);
  const Context::Use builder(context);
  return builder.whole_or_not([&]() -> nb::object {
    const auto result = function(to_value(builder, x));
    if constexpr (std::is_same_v<decltype(result), const Values>) {
      return context->wrap(vars_of(result));
    } else {
      return context->wrap(result);
    }
  });
}

/// Null unless one of the operands is a pattern, for which the operator of that name is meant.
nb::object as_pattern(const char* name, const nb::tuple& operands,
                      const nb::dict& attributes = {}) {
  for (const nb::handle operand : operands) {
    if (nb::hasattr(operand, "_of_call"))
      return operand.attr("_of_call")(name, operands, attributes);
  }
  return {};
}

void define_elementwise(nb::module_& module) {
  for (const UnaryFormula& unary : unary_formulas) {
    const auto function = [&unary](const nb::object& x) {
      if (nb::object pattern = as_pattern(unary.name, nb::make_tuple(x))) return pattern;
      const auto formula = [&](BlockBuilder& b, const Operands& operands) {
        return unary.formula(operands[0].in(b));
      };
      return apply_formula(formula, {x}, {.needs_floats = true});
    };
    module.def(unary.name, function, "x"_a, unary.doc);
  }
  const auto define_extreme = [&](const char* name, Dim (*of_sizes)(const Dim&, const Dim&),
                                  Value (*of_values)(const ValueLike&, const ValueLike&),
                                  const char* doc) {
    const auto function = [=](const nb::object& a, const nb::object& b) {
      if (nb::object pattern = as_pattern(name, nb::make_tuple(a, b))) return pattern;
      if (is_dim(a) && is_dim(b))
        return combined_sizes(nb::make_tuple(a, b), of_sizes(to_dim(a, "a"), to_dim(b, "b")));
      return apply_formula([&](BlockBuilder&, const Operands& x) { return of_values(x[0], x[1]); },
                           {a, b});
    };
    module.def(name, function, "a"_a, "b"_a, doc);
  };
  define_extreme("maximum", supple::max, frontends::maximum,
                 "The greater of two tensors, elements or sizes. It is NaN if either is.");
  define_extreme("minimum", supple::min, frontends::minimum,
                 "The lesser of two tensors, elements or sizes. It is NaN if either is.");
  module.def(
      "clamp",
      [](const nb::object& x, const nb::object& low, const nb::object& high) {
        const auto formula = [](BlockBuilder& b, const Operands& operands) {
          return clamp(operands[0].in(b), operands[1], operands[2]);
        };
        return apply_formula(formula, {x, low, high});
      },
      "x"_a, "low"_a, "high"_a, "`minimum(maximum(x, low), high)`");
  const auto where = [](nb::handle condition, nb::handle a, nb::handle b) {
    const nb::object pattern = as_pattern("where", nb::make_tuple(condition, a, b));
    return pattern ? pattern : choose(condition, a, b);
  };
  module.def("where", where, "condition"_a, "if_true"_a, "if_false"_a,
             R"(Chooses between two tensors, elements or sizes.

The condition is a bool tensor, a bool element or a `Cond`. In a compute, the side that is not chosen
may index outside its tensor.)");
}

void define_on_axes(nb::module_& module) {
  const auto along_axis = [&](const char* name, Value (*formula)(const Value&, int64_t),
                              const char* doc) {
    const auto function = [=](nb::handle x, nb::handle axis) {
      const nb::dict attributes;
      attributes["axis"] = axis;
      if (nb::object pattern = as_pattern(name, nb::make_tuple(x), attributes)) return pattern;
      return on_tensor(x, [&](const Value& v) { return formula(v, to_integer(axis, "axis")); });
    };
    module.def(name, function, "x"_a, "axis"_a = -1, doc);
  };
  along_axis("softmax", frontends::softmax, "The softmax along an axis.");
  along_axis("log_softmax", frontends::log_softmax, "The logarithm of the softmax along an axis.");
  along_axis("cumsum", frontends::cumsum, "The running totals along an axis.");

  const auto triangle = [&](const char* name, Value (*formula)(const Value&, const Dim&),
                            const char* doc) {
    const auto function = [formula](nb::handle x, nb::handle diagonal) {
      return on_tensor(x, [&](const Value& v) { return formula(v, to_dim(diagonal, "diagonal")); });
    };
    module.def(name, function, "x"_a, "diagonal"_a = 0, doc);
  };
  triangle("tril", frontends::tril, "Zeroes what lies above a diagonal of the last two axes.");
  triangle("triu", frontends::triu, "Zeroes what lies below a diagonal of the last two axes.");
}

void define_joins(nb::module_& module) {
  const auto join = [&](const char* name, Value (*formula)(const Values&, int64_t),
                        const char* doc) {
    const auto function = [formula](nb::handle parts, nb::handle axis) {
      const ContextRef context = context_of(items_of(parts));
      if (!is_sequence(parts) || !context) refuse("the parts", "a list with a value in it", parts);
      const Context::Use builder(context);
      const Values values = frontends::values_of(*builder, to_vars(builder, parts));
      return builder.whole_or_not(
          [&] { return context->wrap(formula(values, to_integer(axis, "axis"))); });
    };
    module.def(name, function, "parts"_a, "axis"_a = 0, doc);
  };
  join("concat", frontends::concat, "Joins tensors along an axis.");
  join("stack", frontends::stack, "Joins tensors of one shape along a new axis.");
  module.def(
      "split",
      [](nb::handle x, nb::handle parts, nb::handle axis) {
        return on_tensor(x, [&](const Value& v) {
          const int64_t along = to_integer(axis, "axis");
          return is_sequence(parts) ? split(v, to_shape(parts, "a size"), along)
                                    : chunk(v, to_integer(parts, "parts"), along);
        });
      },
      "x"_a, "parts"_a, "axis"_a = 0,
      "Splits along an axis, into that number of equal parts, or into parts of those sizes.");
}

}  // namespace

void define_formulas(nb::module_& module) {
  define_elementwise(module);
  define_on_axes(module);
  define_joins(module);
}

}  // namespace supple::python
