#include "python/ir/operands.h"

#include <algorithm>
#include <unordered_map>

#include "frontends/nn/parameter.h"
#include "ir/expr_rewrite.h"
#include "ir/ops/core.h"
#include "ir/precision.h"
#include "python/ir/elements.h"
#include "python/ir/sizes.h"

namespace nb = nanobind;

namespace supple::python {
namespace {

using Objects = std::vector<nb::object>;

bool is_untyped(nb::handle object) { return instance_of<Size>(object) || as_number(object); }

/// The type that the numbers and sizes among `objects` take beside elements.
std::optional<DType> common_dtype(const Objects& objects, const Typing& typing) {
  std::optional<DType> dtype = typing.needs_floats ? std::optional(DType::F32) : std::nullopt;
  for (size_t i = typing.first_typed; i < objects.size(); ++i) {
    if (!is_untyped(objects[i])) return to_element(objects[i]).dtype();
    const nb::object number = as_number(objects[i]);
    if (number && PyFloat_Check(number.ptr())) dtype = DType::F32;
  }
  return dtype;
}

/// What `result` is, as one expression. It derives from scalars, whose expressions are `known`.
Expr inlined(BlockBuilder& scratch, const Var& result, std::unordered_map<Var, Expr>& known) {
  if (const auto found = known.find(result); found != known.end()) return found->second;
  if (result.tensor().rank() > 0) fail("an element can't be combined with {}", result.tensor());
  if (const std::optional<Tensor> constant = scratch.constant_value(result))
    return literal_at(*constant, 0);
  const Binding& binding = *scratch.producer(result);
  Exprs sources;
  for (const Var& arg : binding.args) sources.push_back(inlined(scratch, arg, known));
  const Definition definition = scratch.define(binding.op, binding.args);
  const auto source = [&](const Expr& node) {
    return node.kind() == Expr::Kind::Load ? sources.at(node.source()) : Expr();
  };
  for (const Definition::Stage& stage : definition.stages())
    sources.push_back(replace({stage.value}, source)[0]);
  return known[result] = sources.at(definition.result_sources().at(0));
}

/// Builds the formula on scalar tensors, and reads the element off the operators' definitions.
Element apply_to_elements(const Formula& formula, const Objects& objects, const Typing& typing) {
  const std::optional<DType> dtype = common_dtype(objects, typing);
  const bool has_only_numbers = std::ranges::all_of(
      objects, [](nb::handle each) { return static_cast<bool>(as_number(each)); });
  BlockBuilder scratch;
  Element parts;
  Operands as_typed;
  Operands widened;
  std::unordered_map<Var, Expr> known;
  int64_t parameters = 0;
  const auto scalar = [&](DType type) {
    return Value::parameter(scratch, std::to_string(parameters++), {type, {}});
  };
  for (const nb::object& object : objects) {
    if (as_number(object) && !has_only_numbers) {
      widened.push_back(as_typed.emplace_back(to_number(object)));
      continue;
    }
    const Element part =
        to_element(object, widened.size() < typing.first_typed ? std::nullopt : dtype);
    parts.include(part);
    as_typed.emplace_back(scalar(part.dtype()));
    const Value wide = scalar(part.expr.dtype());
    known[wide] = part.expr;
    widened.emplace_back(wide);
  }
  const DType type = formula(scratch, as_typed).dtype();
  return {Element::of(inlined(scratch, formula(scratch, widened), known)).expr,
          is_half(type) ? std::optional(type) : std::nullopt, parts.context, parts.depth};
}

Value true_divide(const ValueLike& a, const ValueLike& b) {
  Value quotient = a / b;
  if (!is_float(quotient.dtype()))
    fail("/ takes floats, not {}\nnote: use //, or convert with astype", quotient.dtype());
  return quotient;
}

struct BinaryMethod {
  const char* name;
  const char* reflected;
  Value (*formula)(const ValueLike&, const ValueLike&);
};

// clang-format off
constexpr BinaryMethod binary_methods[] = {
    {"__add__", "__radd__", frontends::operator+},
    {"__sub__", "__rsub__", frontends::operator-},
    {"__mul__", "__rmul__", frontends::operator*},
    {"__truediv__", "__rtruediv__", true_divide},
    {"__floordiv__", "__rfloordiv__", frontends::floor_divide},
    {"__mod__", "__rmod__", frontends::floor_mod},
    {"__pow__", "__rpow__", frontends::pow},
    {"__matmul__", "__rmatmul__", frontends::matmul},
    {"__and__", "__rand__", frontends::operator&},
    {"__or__", "__ror__", frontends::operator|},
    {"__xor__", "__rxor__", frontends::operator^},
    {"__lshift__", "__rlshift__", frontends::operator<<},
    {"__rshift__", "__rrshift__", frontends::operator>>},
    {"__eq__", nullptr, frontends::operator==},
    {"__ne__", nullptr, frontends::operator!=},
    {"__lt__", nullptr, frontends::operator<},
    {"__le__", nullptr, frontends::operator<=},
    {"__gt__", nullptr, frontends::operator>},
    {"__ge__", nullptr, frontends::operator>=},
};
// clang-format on

/// Where `==` can't be a formula, it compares identity.
bool compares_identity(nb::handle self, nb::handle other) {
  const auto is_finished = [](nb::handle object) {
    const Handle* value = instance_of<Handle>(object);
    return value != nullptr && value->context->is_finished();
  };
  return other.is_none() || nb::isinstance<nb::str>(other) || is_finished(self) ||
         is_finished(other);
}

}  // namespace

ValueLike to_number(nb::handle number) {
  const nb::object plain = as_number(number);
  if (PyBool_Check(plain.ptr())) return plain.is(Py_True);
  if (PyLong_Check(plain.ptr())) {
    if (int64_t integer = 0; nb::try_cast(plain, integer)) return integer;
    if (uint64_t large = 0; nb::try_cast(plain, large)) return large;
  }
  return to_double(plain, "an operand");
}

ValueLike to_operand(const Context::Use& builder, nb::handle object) {
  if (const Handle* value = instance_of<Handle>(object)) {
    const Context::Use own(value->context);
    builder->expect_in_scope({value->var});
    return Value(*builder, value->var);
  }
  if (const auto* parameter = instance_of<nn::Parameter>(object)) return parameter->in(*builder);
  if (uses_index(object)) {
    fail(
        "an index of a compute is used with a whole tensor, or outside its compute\n"
        "note: within the compute, give the tensor an index for each axis");
  }
  if (const Size* size = instance_of<Size>(object)) return builder->resolve(size->dim);
  if (as_number(object)) return to_number(object);
  if (const Condition* condition = instance_of<Condition>(object))
    return builder->emit(ops::ShapeValue{{select(condition->cond, 1, 0)}, {}, DType::Bool});
  if (const Element* element = instance_of<Element>(object))
    return emit_elements(builder, {}, {*element})[0];
  return to_tensor(object, "an operand");
}

Value to_value(const Context::Use& builder, nb::handle object) {
  return to_operand(builder, object).in(*builder);
}

Vars to_vars(const Context::Use& builder, nb::handle objects) {
  Vars vars;
  for (const nb::object& item : items_of(objects)) vars.push_back(to_value(builder, item));
  return vars;
}

ContextRef context_of(const Objects& objects) {
  for (const nb::object& object : objects) {
    if (const Handle* value = instance_of<Handle>(object)) return value->context;
    const Element* element = instance_of<Element>(object);
    if (element != nullptr && element->context) return element->context;
  }
  if (std::ranges::none_of(objects, instance_of<nn::Parameter>)) return nullptr;
  if (ContextRef calling = Context::Call::current()) return calling;
  fail(
      "outside the call of a module, a parameter needs a value beside it\n"
      "note: builder.constant(parameter) makes it one, and parameter.numpy() gives its elements");
}

bool are_elements(const Objects& objects) {
  bool has_value = false;
  bool has_element = false;
  for (const nb::object& object : objects) {
    if (const Handle* value = instance_of<Handle>(object)) {
      if (!value->var.is_tensor() || value->var.tensor().rank() > 0) return false;
      has_value = true;
    } else if (instance_of<Element>(object) != nullptr) {
      has_element = true;
    } else if (!is_untyped(object) && instance_of<Condition>(object) == nullptr) {
      return false;
    }
  }
  return !has_value || std::ranges::any_of(objects, uses_index) ||
         (has_element && context_of(objects)->open_computes > 0);
}

nb::object apply_formula(const Formula& formula, const Objects& objects, const Typing& typing) {
  if (are_elements(objects)) return nb::cast(apply_to_elements(formula, objects, typing));
  const ContextRef context = context_of(objects);
  if (!context) {
    for (const nb::object& object : objects) {
      if (!is_untyped(object) && !instance_of<Element>(object) && !instance_of<Condition>(object))
        to_tensor(object, "an operand");
    }
    fail("no operand is a value of a builder\nnote: builder.constant makes one of an array");
  }
  const Context::Use builder(context);
  Operands operands;
  for (const nb::object& object : objects) operands.push_back(to_operand(builder, object));
  return builder.whole_or_not([&] { return context->wrap(formula(*builder, operands)); });
}

nb::object choose(nb::handle condition, nb::handle if_true, nb::handle if_false) {
  const Objects objects{nb::borrow(condition), nb::borrow(if_true), nb::borrow(if_false)};
  const Typing typing{.first_typed = 1};
  const bool is_on_sizes = instance_of<Condition>(condition) || as_number(condition);
  if (is_on_sizes && is_dim(if_true) && is_dim(if_false)) {
    return combined_sizes(nb::make_tuple(condition, if_true, if_false),
                          select(to_cond(condition, "the condition"), to_dim(if_true, "a size"),
                                 to_dim(if_false, "a size")));
  }
  if (is_on_sizes && are_elements(objects)) {
    const std::optional<DType> dtype = common_dtype(objects, typing);
    const Element first = to_element(if_true, dtype);
    const Element second = to_element(if_false, dtype);
    if (first.dtype() != second.dtype())
      fail("the two sides differ in type: {} and {}", first.dtype(), second.dtype());
    Element result{guard(to_cond(condition, "the condition"), first.expr, second.expr), first.half};
    result.include(first);
    result.include(second);
    return nb::cast(result);
  }
  const auto formula = [](BlockBuilder& builder, const Operands& x) {
    return where(x[0].in(builder), x[1], x[2]);
  };
  return apply_formula(formula, objects, typing);
}

void define_arithmetic(nb::handle type) {
  const auto define = [&](const char* name, auto method, auto... extras) {
    nb::cpp_function_def(method, nb::scope(type), nb::name(name), nb::is_method(), extras...);
  };
  for (const BinaryMethod& method : binary_methods) {
    const Formula formula = [&method](BlockBuilder& /*builder*/, const Operands& x) {
      return method.formula(x[0], x[1]);
    };
    const bool is_equality =
        method.name == std::string_view("__eq__") || method.name == std::string_view("__ne__");
    const auto plain = [=](const nb::object& self, const nb::object& other) {
      if (is_equality && compares_identity(self, other)) return not_implemented();
      return apply_formula(formula, {self, other});
    };
    const auto reflected = [=](const nb::object& self, const nb::object& other) {
      return apply_formula(formula, {other, self});
    };
    define(method.name, plain, nb::arg().none());
    if (method.reflected != nullptr) define(method.reflected, reflected, nb::arg().none());
  }
  const auto define_unary = [&](const char* name, Value (*function)(const Value&)) {
    define(name, [function](const nb::object& self) {
      return apply_formula([&](BlockBuilder& b, const Operands& x) { return function(x[0].in(b)); },
                           {self});
    });
  };
  define_unary("__neg__", frontends::operator-);
  define_unary("__pos__", [](const Value& x) { return x; });
  define_unary("__invert__", frontends::operator~);
  define_unary("__abs__", frontends::abs);
  for (const char* name : {"__bool__", "__index__", "__float__"}) {
    define(name, [](nb::handle self) -> nb::object {
      fail(
          "Python needs a number or a bool here, but the {} has none until the model runs\n"
          "note: see ir.where, builder.if_else and the functions of ir; `is` compares two values",
          instance_of<Handle>(self) != nullptr ? "value" : "element");
    });
  }
  type.attr("__hash__") =
      nb::handle(reinterpret_cast<PyObject*>(&PyBaseObject_Type)).attr("__hash__");
  // So that `array + value` is left to the value.
  type.attr("__array_ufunc__") = nb::none();
}

}  // namespace supple::python
