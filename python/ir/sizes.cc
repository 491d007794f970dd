// Symbolic integers, conditions on them, and the analyzer.

#include "python/ir/sizes.h"

#include <nanobind/stl/optional.h>

#include <algorithm>

#include "python/ir/bindings.h"
#include "python/ir/elements.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace supple::python {
namespace {

using Compares = Size::Compares;

bool has_operand(const nb::tuple& operands, Compares compares) {
  return std::any_of(operands.begin(), operands.end(), [&](nb::handle operand) {
    const Size* size = instance_of<Size>(operand);
    return size != nullptr && size->compares == compares;
  });
}

/// With a float, a size acts as an f32 element. Values and elements have their own methods.
nb::object as_f32_with(const Size& self, const std::string& method, nb::handle other) {
  if (!as_number(other) && !is_dim(other)) return not_implemented();
  return nb::cast(Element{cast(DType::F32, index_value(self.dim))}).attr(method.c_str())(other);
}

/// Without `combine`, the result is never an integer.
void define_size_arithmetic(nb::class_<Size>& type, const std::string& name,
                            Dim (*combine)(const Dim&, const Dim&)) {
  for (const bool is_reflected : {false, true}) {
    const std::string method = fmt::format("__{}{}__", is_reflected ? "r" : "", name);
    type.def(method.c_str(), [=](const Size& self, nb::handle other) {
      if (combine == nullptr || !is_dim(other)) return as_f32_with(self, method, other);
      const Dim dim = to_dim(other, "the operand");
      return combined_sizes(nb::make_tuple(self, other),
                            is_reflected ? combine(dim, self.dim) : combine(self.dim, dim));
    });
  }
}

const Dim& nonzero(const Dim& divisor) {
  if (divisor == 0) fail("a size is divided by 0");
  return divisor;
}

nb::object power_of_size(const Size& self, nb::handle exponent) {
  if (!is_dim(exponent)) return as_f32_with(self, "__pow__", exponent);
  const int64_t count = to_integer(exponent, "the exponent of a size");
  if (count < 0 || count > 63) fail("the exponent of a size must be from 0 to 63, not {}", count);
  nb::object result = nb::int_(1);
  for (int64_t i = 0; i < count; ++i) result = result * nb::cast(self, nb::rv_policy::copy);
  return result;
}

/// Where `==` compares expressions, it gives `if_different` for two that differ.
void define_size_comparison(nb::class_<Size>& type, const char* method,
                            Cond (*compare)(const Dim&, const Dim&),
                            std::optional<bool> if_different = {}) {
  const auto method_body = [=](const Size& self, nb::handle other) {
    if (!is_dim(other)) return as_f32_with(self, method, other);
    nb::object result = from_cond(compare(self.dim, to_dim(other, "the operand")));
    std::optional<bool>& truth = instance_of<Condition>(result)->truth;
    const nb::tuple sides = nb::make_tuple(self, other);
    const bool are_symbols = self.dim.is_symbol() && to_dim(other, "the operand").is_symbol();
    if (!truth && !has_operand(sides, Compares::Never) &&
        (are_symbols || has_operand(sides, Compares::Always)))
      truth = if_different;
    return result;
  };
  type.def(method, method_body, nb::arg().none());
}

nb::object symbols_named(const SymbolNames& names) {
  Shape symbols;
  for (const std::string& name : names) symbols.push_back(symbol(name));
  return from_shape(symbols);
}

Substitution to_substitution(nb::handle values) {
  if (!PyDict_Check(values.ptr())) refuse("the values", "a dict by symbol", values);
  Substitution replacements;
  for (const auto [key, value] : nb::borrow<nb::dict>(values)) {
    const Dim name = nb::isinstance<nb::str>(key) ? user_symbol(key) : to_dim(key, "a key");
    if (!name.is_symbol()) refuse("a key", "a symbol", key);
    const Dim size = to_dim(value, "a symbol's value");
    if (!may_be_negative(name.name()) && !Analyzer().proves(ge(size, 0)))
      fail("{} is never negative, but {} may be", name, size);
    replacements[name.name()] = size;
  }
  return replacements;
}

void define_dim(nb::module_& module) {
  nb::class_<Size> type(module, "Dim", R"(A symbolic integer: a size or an index.

It has `+`, `-`, `*`, `//`, `%` and `**`, and is kept in canonical form, so `(n + 1) * 2` is
`2*n + 2`. A result that is constant is a Python int. With a float, or under `/`, it gives an f32
`Expr`.

A comparison gives a `Cond`. Python's `if` can take that only where it holds, or fails, for all
sizes. The exceptions are `==` and `!=` between two shapes, between two symbols, and on a size that a
pass reads from its graph: those tell whether the expressions are the same.)");
  define_size_arithmetic(type, "add", [](const Dim& a, const Dim& b) { return a + b; });
  define_size_arithmetic(type, "sub", [](const Dim& a, const Dim& b) { return a - b; });
  define_size_arithmetic(type, "mul", [](const Dim& a, const Dim& b) { return a * b; });
  define_size_arithmetic(type, "floordiv",
                         [](const Dim& a, const Dim& b) { return a / nonzero(b); });
  define_size_arithmetic(type, "mod", [](const Dim& a, const Dim& b) { return a % nonzero(b); });
  define_size_arithmetic(type, "truediv", nullptr);
  define_size_comparison(type, "__eq__", eq, false);
  define_size_comparison(type, "__ne__", ne, true);
  define_size_comparison(type, "__lt__", lt);
  define_size_comparison(type, "__le__", le);
  define_size_comparison(type, "__gt__", gt);
  define_size_comparison(type, "__ge__", ge);
  type.attr("__array_ufunc__") = nb::none();
  const auto refuse_number = [](const Size& self) -> nb::object {
    fail(
        "{} has no value until the model runs, so Python can't use it as a number\n"
        "note: see BlockBuilder.loop, BlockBuilder.if_else, BlockBuilder.constant and ir.ops",
        self.dim);
  };
  type.def("__pow__", power_of_size)
      .def("__rpow__",
           [](const Size& self, nb::handle base) { return as_f32_with(self, "__rpow__", base); })
      .def("__neg__",
           [](const Size& self) { return combined_sizes(nb::make_tuple(self), -self.dim); })
      .def("__abs__",
           [](const Size& self) {
             return combined_sizes(nb::make_tuple(self), max(self.dim, -self.dim));
           })
      .def("__hash__", [](const Size& self) { return self.dim.hash(); })
      .def("__index__", refuse_number)
      .def("__bool__", refuse_number)
      .def("__repr__", [](const Size& self) { return to_str(self.dim.to_string()); })
      .def_prop_ro(
          "name",
          [](const Size& self) -> nb::object {
            return self.dim.is_symbol() ? to_str(self.dim.name()) : nb::none();
          },
          "The name, if this is a lone symbol.")
      .def_prop_ro(
          "symbols", [](const Size& self) { return symbols_named(self.dim.symbols()); },
          "The symbols that it uses.")
      .def(
          "substitute",
          [](const Size& self, nb::handle values) {
            return combined_sizes(nb::make_tuple(self),
                                  self.dim.substitute(to_substitution(values)));
          },
          "values"_a, "Replaces symbols, which a dict gives as themselves or by name.");
  module.def(
      "symbol", [](nb::handle name) { return Size{user_symbol(name)}; }, "name"_a,
      "An unknown size, which may be 0 but is never negative. Equal names are one symbol.");
}

void define_cond(nb::module_& module) {
  nb::class_<Condition> type(module, "Cond", R"(A statement about sizes, such as `n % 4 == 0`.

Combine conditions with `&`, `|` and `~`. Python's `if`, `and`, `or` and `not` need an answer at
once, and raise `Error` where there is none.)");
  const auto connect = [&](std::initializer_list<const char*> methods, auto combine) {
    for (const char* method : methods) {
      type.def(method, [=](const Condition& self, nb::handle other) {
        if (instance_of<Condition>(other) == nullptr && !as_number(other)) return not_implemented();
        return from_cond(combine(self.cond, to_cond(other, "the operand")));
      });
    }
  };
  connect({"__and__", "__rand__"}, [](const Cond& a, const Cond& b) { return a && b; });
  connect({"__or__", "__ror__"}, [](const Cond& a, const Cond& b) { return a || b; });
  type.attr("__array_ufunc__") = nb::none();
  type.def("__invert__", [](const Condition& self) { return from_cond(!self.cond); })
      .def(
          "__bool__",
          [](const Condition& self) {
            if (self.truth) return *self.truth;
            fail(
                "whether {} is not known until the model runs\n"
                "note: ask builder.facts.proves, or use builder.check, builder.if_else or ir.where",
                self.cond);
          })
      .def("__repr__", [](const Condition& self) { return to_str(self.cond.to_string()); });
}

Dim size_for(const Facts& facts, const Dim& dim) {
  if (!facts.context) return dim;
  const Context::Use builder(facts.context);
  Substitution sizes;
  for (const std::string& name : dim.symbols()) {
    if (!is_reserved_name(name)) sizes[name] = builder->resolve(symbol(name));
  }
  return dim.substitute(sizes);
}

Cond condition_for(const Facts& facts, nb::handle condition) {
  return to_cond(condition, "the condition").map([&](const Dim& dim) {
    return size_for(facts, dim);
  });
}

void define_analyzer(nb::module_& module) {
  nb::class_<Facts>(module, "Analyzer", R"(Facts about symbols, and what follows from them.

`BlockBuilder.facts` gives one that knows the checks and the branch conditions so far.)")
      .def(nb::init())
      .def(
          "assume",
          [](Facts& self, nb::handle fact) { self.analyzer.assume(condition_for(self, fact)); },
          "fact"_a, "Adds a fact to this analyzer. A builder learns facts from `check` instead.")
      .def(
          "proves",
          [](const Facts& self, nb::handle condition) {
            return self.analyzer.proves(condition_for(self, condition));
          },
          "condition"_a, "Whether the condition always holds. False also if that is unknown.")
      .def(
          "decide",
          [](const Facts& self, nb::handle condition) -> std::optional<bool> {
            const Answer answer = self.analyzer.decide(condition_for(self, condition));
            return answer == Answer::Unknown ? std::nullopt : std::optional(answer == Answer::Yes);
          },
          "condition"_a, "True if the condition always holds, False if it never does, or None.")
      .def(
          "simplify",
          [](const Facts& self, nb::handle expression) {
            if (instance_of<Condition>(expression) != nullptr)
              return from_cond(self.analyzer.simplify(condition_for(self, expression)));
            const Dim size = size_for(self, to_dim(expression, "the expression"));
            return combined_sizes(nb::make_tuple(expression), self.analyzer.simplify(size));
          },
          "expression"_a, "A size or a condition that is equal under the facts, and simpler.")
      .def(
          "bounds",
          [](const Facts& self, nb::handle size) {
            const Interval range = self.analyzer.bounds(size_for(self, to_dim(size, "the size")));
            return nb::make_tuple(range.low, range.high);
          },
          "size"_a, "The least and the greatest value, each None if there is no known bound.")
      .def(
          "example",
          [](const Facts& self, nb::handle condition) -> nb::object {
            const auto values = self.analyzer.example(condition_for(self, condition));
            if (!values) return nb::none();
            nb::dict named;
            for (const auto& [name, value] : *values) named[to_str(name)] = value;
            return named;
          },
          "condition"_a, "Values by symbol name that meet the facts and the condition, or None.");
}

}  // namespace

Dim user_symbol(nb::handle name) {
  const std::string text = to_text(name, "a symbol's name");
  if (text.empty() || is_reserved_name(text))
    fail("a symbol's name can't be empty or start with _ or $, as \"{}\" does", text);
  return symbol(text);
}

nb::object combined_sizes(const nb::tuple& operands, const Dim& result) {
  return from_dim(result,
                  has_operand(operands, Compares::Never) ? Compares::Never : Compares::AsSymbol);
}

void define_sizes(nb::module_& module) {
  define_dim(module);
  define_cond(module);
  define_analyzer(module);
}

}  // namespace supple::python
