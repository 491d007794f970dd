// The operators of the registry. A new one needs no code here.

#include "python/ir/operators.h"

#include <fmt/format.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "ir/ops/core.h"
#include "ir/ops/memory.h"
#include "ir/ops/pointwise.h"
#include "ir/registry.h"
#include "ir/text.h"
#include "python/ir/bindings.h"
#include "python/ir/elements.h"
#include "python/ir/operands.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace supple::python {
namespace {

/// An attribute that Python can print and pass on, but not take apart.
struct Code {
  std::variant<std::vector<Expr>, loops::KernelRef> held;
};

nb::str text_of_code(const Code& code) {
  if (const auto* kernel = std::get_if<loops::KernelRef>(&code.held))
    return to_str(*kernel ? supple::to_text(**kernel) : "none");
  std::vector<std::string> values;
  for (const Expr& value : std::get<0>(code.held)) values.push_back(supple::to_text(value));
  return to_str(fmt::format("[{}]", fmt::join(values, ", ")));
}

struct FieldSetter {
  void operator()(bool* field) const { *field = to_bool(given, name); }
  void operator()(int64_t* field) const { *field = to_integer(given, name); }
  void operator()(double* field) const { *field = to_double(given, name); }
  void operator()(std::string* field) const { *field = to_text(given, name); }
  void operator()(DType* field) const { *field = to_dtype(given, name); }
  void operator()(Dim* field) const { *field = to_dim(given, name); }
  void operator()(Cond* field) const { *field = to_cond(given, name); }
  void operator()(std::vector<int64_t>* field) const { *field = to_integers(given, name); }
  void operator()(Shape* field) const { *field = to_shape(given, name); }
  void operator()(Tensor* field) const { *field = to_tensor(given, name); }
  void operator()(ArrayForm* field) const {
    const std::optional<ArrayForm> form = array_form_named(to_text(given, name));
    if (!form) refuse(name, R"("array", "optional" or "optional_list")", given);
    *field = *form;
  }
  template <class Field>
  void operator()(Field* field) const {
    const Code* code = instance_of<Code>(given);
    if (code == nullptr || !std::holds_alternative<Field>(code->held))
      refuse(name, "that attribute of another binding", given);
    *field = std::get<Field>(code->held);
  }

  nb::handle given;
  std::string name;
};

struct FieldGetter {
  nb::object operator()(const bool* field) const { return nb::cast(*field); }
  nb::object operator()(const int64_t* field) const { return nb::cast(*field); }
  nb::object operator()(const double* field) const { return nb::cast(*field); }
  nb::object operator()(const std::string* field) const { return to_str(*field); }
  nb::object operator()(const DType* field) const { return nb::cast(ElementType{*field}); }
  nb::object operator()(const Dim* field) const { return from_dim(*field, Size::Compares::Always); }
  nb::object operator()(const Cond* field) const { return from_cond(*field); }
  nb::object operator()(const std::vector<int64_t>* field) const {
    return nb::tuple(nb::cast(*field));
  }
  nb::object operator()(const Shape* field) const { return from_shape(*field); }
  nb::object operator()(const Tensor* field) const { return from_constant(*field); }
  nb::object operator()(const ArrayForm* field) const { return to_str(name_of(*field)); }
  nb::object operator()(const std::vector<Expr>* field) const { return nb::cast(Code{*field}); }
  nb::object operator()(const loops::KernelRef* field) const { return nb::cast(Code{*field}); }
};

/// "softmax(*operands, axis=-1)"
std::string usage_of(const Op& op) {
  std::string text = fmt::format("{}(*operands", op.name());
  for (const auto [name, value] : attributes_of(op))
    text += fmt::format(", {}={}", nb::str(name).c_str(), nb::repr(value).c_str());
  return text + ")";
}

Op with_attributes(const Op& op, const nb::kwargs& given) {
  return op.edited([&](const Attributes& attributes) {
    for (const auto [key, value] : given) {
      const std::string name = to_text(key, "a keyword");
      const auto found = std::ranges::find(attributes, name, &Attribute::name);
      if (found == attributes.end())
        fail("{} has no attribute {}\nnote: it is {}", op.name(), name, usage_of(op));
      std::visit(FieldSetter{value, fmt::format("{} of {}", name, op.name())}, found->field);
    }
  });
}

/// A list of values is spread, as for `concat([a, b])`.
std::vector<nb::object> spread(const nb::args& operands) {
  if (operands.size() == 1 && is_sequence(operands[0]) && context_of(items_of(operands[0])))
    return items_of(operands[0]);
  return items_of(operands);
}

/// A condition does not say what type the numbers beside it have.
size_t first_typed_operand(const Op& op) { return op.is<ops::Where>() ? 1 : 0; }

Vars arguments_of(BlockBuilder& builder, const Op& op, const Operands& operands) {
  const auto typed = operands.begin() + std::min(first_typed_operand(op), operands.size());
  Vars args;
  for (auto each = operands.begin(); each != typed; ++each) args.push_back(each->in(builder));
  const bool has_scalars = std::any_of(typed, operands.end(), std::mem_fn(&ValueLike::is_scalar));
  if (op.is_pointwise() && has_scalars) {
    for (const Value& value : ValueLike::together({typed, operands.end()}, &builder))
      args.push_back(value);
    return args;
  }
  for (auto each = typed; each != operands.end(); ++each) {
    const bool follows_tensor = !args.empty() && args[0].is_tensor();
    args.push_back(
        each->in(builder, follows_tensor ? std::optional(args[0].tensor().dtype) : std::nullopt));
  }
  return args;
}

/// Two operators trust the pass that makes them to stay within their arguments.
Vars emit_safely(BlockBuilder& builder, const Op& op, const Vars& args) {
  if (op.is<ops::Compute>()) return emit_checked(builder, op, args);
  if (const auto* view = op.as<ops::View>(); view != nullptr && args.size() == 1) {
    const Dim& start = view->byte_offset;
    const Dim end = start + TensorType{view->dtype, view->shape}.bytes();
    for (const Dim& size : view->shape) builder.check(ge(size, 0), "a view's size is {}", {size});
    const Dim bytes = builder.type_of(args[0]).bytes();
    builder.check(ge(start, 0) && eq(start % size_of(view->dtype), 0) && le(end, bytes),
                  "a view of bytes {} to {} is misaligned, or lies outside a tensor of {} bytes",
                  {start, end, bytes});
  }
  return builder.emit_all(op, args);
}

nb::object call_operator(const nb::object& self, const nb::args& operands,
                         const nb::kwargs& attributes) {
  const Op& plain = to_instance<OperatorHandle>(self, "self", "an operator").op;
  const std::vector<nb::object> objects = spread(operands);
  for (const nb::object& object : objects) {
    if (nb::hasattr(object, "_of_call")) return object.attr("_of_call")(self, operands, attributes);
  }
  if (plain.is_pointwise() && !objects.empty() && are_elements(objects)) {
    const Op op = with_attributes(plain, attributes);
    if (op.is<ops::Where>() && objects.size() == 3)
      return choose(objects[0], objects[1], objects[2]);
    const auto formula = [&](BlockBuilder& builder, const Operands& x) {
      return Value(builder, builder.emit(op, arguments_of(builder, op, x)));
    };
    return apply_formula(formula, objects);
  }
  const ContextRef context = context_of(objects);
  if (!context) {
    fail("no operand of {0} is a value of a builder\nnote: use builder.emit(ir.ops.{0}, ...)",
         plain.name());
  }
  return emit_operator(Context::Use(context), plain, operands, attributes);
}

}  // namespace

Op to_operator(nb::handle object) {
  if (const OperatorHandle* handle = instance_of<OperatorHandle>(object)) return handle->op;
  if (!nb::isinstance<nb::str>(object)) refuse("the operator", "one of ir.ops, or a name", object);
  const std::string name = to_text(object, "the operator");
  if (const std::optional<Op> op = find_operator(name)) return *op;
  fail("there is no operator {}", name);
}

nb::dict attributes_of(const Op& op) {
  nb::dict attributes;
  for (const auto& [name, field] : op.attributes())
    attributes[to_str(name)] = std::visit(FieldGetter(), field);
  return attributes;
}

nb::object emit_operator(const Context::Use& builder, const Op& op, const nb::args& operands,
                         const nb::kwargs& attributes) {
  const Op chosen = with_attributes(op, attributes);
  Operands given;
  bool may_hold_attributes = false;
  Vars results;
  try {
    for (const nb::object& object : spread(operands)) {
      may_hold_attributes |= !given.empty() && instance_of<Handle>(object) == nullptr;
      given.push_back(to_operand(builder, object));
    }
    results = emit_safely(*builder, chosen, arguments_of(*builder, chosen, given));
  } catch (const Error& error) {
    if (!may_hold_attributes || op.attributes().empty()) throw;
    fail("{}\nnote: attributes are keywords, as in {}", error.what(), usage_of(op));
  }
  if (results.size() == 1) return builder.context()->wrap(results[0]);
  return builder.context()->wrap(results);
}

void define_operators(nb::module_& module) {
  nb::class_<Code>(
      module, "Code",
      "An attribute that can be printed and passed on: a compute's values or a kernel.")
      .def("__repr__", text_of_code);
  nb::class_<OperatorHandle>(module, "Operator", R"(One of `ir.ops`, or the operator of a binding.

Calling it emits a binding, with operands by position and attributes by keyword. An elementwise
operator also takes the elements of a compute, and any operator gives a `Pattern` for patterns. It
is equal to the operator of the same name, and to that name.)")
      .def("__call__", call_operator)
      .def(
          "__eq__",
          [](const OperatorHandle& self, nb::handle other) {
            const OperatorHandle* handle = instance_of<OperatorHandle>(other);
            return handle != nullptr ? self.op.name() == handle->op.name()
                                     : to_str(self.op.name()).equal(other);
          },
          nb::arg().none())
      .def("__or__",
           [](nb::handle self, nb::handle other) {
             return nb::module_::import_("supple.ir").attr("is_op")(self) | other;
           })
      .def("__hash__", [](const OperatorHandle& self) { return nb::hash(to_str(self.op.name())); })
      .def(
          "__repr__",
          [](const OperatorHandle& self) { return to_str("<Operator " + usage_of(self.op) + ">"); })
      .def_prop_ro(
          "name", [](const OperatorHandle& self) { return to_str(self.op.name()); },
          "Its name in text IR.")
      .def_prop_ro(
          "attributes", [](const OperatorHandle& self) { return attributes_of(self.op); },
          "The value that each attribute has in a call that does not give one.")
      .def_prop_ro(
          "is_elementwise", [](const OperatorHandle& self) { return self.op.is_pointwise(); },
          "Whether it works element by element, with broadcasting.")
      .def_prop_ro(
          "is_pure", [](const OperatorHandle& self) { return self.op.effect() == Effect::None; },
          "Whether a pass may merge and move it: it does not check, draw or write to memory.")
      .def("_with", [](const OperatorHandle& self, const nb::kwargs& attributes) {
        return OperatorHandle{with_attributes(self.op, attributes)};
      });
  module.def("operators", [] {
    nb::dict operators;
    for (const Op& op : registered_operators()) operators[to_str(op.name())] = OperatorHandle{op};
    return operators;
  });
  module.def("to_operator", [](nb::handle op) { return OperatorHandle{to_operator(op)}; });
}

}  // namespace supple::python
