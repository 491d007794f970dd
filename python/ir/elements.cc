#include "python/ir/elements.h"

#include <algorithm>

#include "frontends/value.h"
#include "ir/builder/checked_reads.h"
#include "ir/expr_rewrite.h"
#include "ir/ops/narrow.h"
#include "ir/precision.h"
#include "ir/text.h"
#include "python/ir/bindings.h"
#include "python/ir/operands.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace supple::python {
namespace {

/// The compiler walks expressions by recursion.
constexpr int64_t most_depth = 1000;

/// No two calls share an index, so one that outlives its call is noticed. It needs the GIL.
Dim unique_index() {
  static int64_t made = 0;
  return bound_symbol(made++);
}

/// Calls `function` with a new index for each extent.
struct Tabulation {
  Tabulation(const Shape& extents, nb::handle function, std::string_view what) {
    nb::list arguments;
    while (indices.size() < extents.size())
      arguments.append(Size{indices.emplace_back(unique_index()), Size::Compares::Never});
    const nb::object given = call_back(function, nb::tuple(arguments), what);
    is_single = !is_sequence(given);
    for (const nb::object& item : items_of(given)) elements.push_back(to_element(item));
    if (elements.empty()) fail("{} gives no element", what);
  }

  nb::object one_or_all(const nb::tuple& results) const {
    return is_single ? nb::object(results[0]) : nb::object(results);
  }

  Index indices;
  std::vector<Element> elements;
  bool is_single = true;
};

Reducer named_reducer(nb::handle name, DType dtype) {
  const std::string text = to_text(name, "the combiner");
  const std::optional<Fn> combiner = fn_named(text);
  if (!combiner || takes_words(*combiner))
    refuse("the combiner", R"("add", "multiply", "min", "max", "and", "or" or a function)", name);
  return simple_reducer(*combiner, dtype);
}

/// Also notes in `whole` what the combiner and the identities are made of.
Reducer custom_reducer(nb::handle combine, nb::handle identity, const Tabulation& body,
                       Element& whole) {
  nb::list lefts;
  nb::list rights;
  for (size_t i = 0; i < body.elements.size(); ++i) {
    const Element& value = body.elements[i];
    lefts.append(Element{left(value.expr.dtype(), i), value.half});
    rights.append(Element{right(value.expr.dtype(), i), value.half});
  }
  const auto expressions = [&](nb::handle given, std::string_view what) {
    const std::vector<nb::object> items = items_of(given);
    if (given.is_none() || items.size() != body.elements.size())
      fail("{} must give one result for each of the {} values", what, body.elements.size());
    Exprs parts;
    for (const nb::object& item : items) {
      const Element part = to_element(item, body.elements[parts.size()].dtype());
      if (part.context || !part.expr.symbols().empty())
        fail("{} can't read tensors or use sizes", what);
      whole.include(part);
      parts.push_back(part.expr);
    }
    return parts;
  };
  const nb::tuple partial =
      nb::make_tuple(body.one_or_all(nb::tuple(lefts)), body.one_or_all(nb::tuple(rights)));
  return {expressions(identity, "the identity"),
          expressions(call_back(combine, partial, "the combiner"), "the combiner")};
}

nb::object reduce_elements(nb::handle combiner, nb::handle extents, nb::handle element,
                           nb::handle identity) {
  if (instance_of<Handle>(extents) != nullptr)
    fail("this reduces an element's expression; to reduce a tensor, use a method such as x.sum()");
  const Shape sizes = to_shape(extents, "an extent");
  const Tabulation body(sizes, element, "the reduction's function");
  Element whole;
  Exprs values;
  for (const Element& value : body.elements) {
    whole.include(value);
    values.push_back(value.expr);
  }
  const bool is_named = nb::isinstance<nb::str>(combiner);
  if (is_named && (values.size() > 1 || !identity.is_none()))
    fail("several values, or an identity, need a function as the combiner");
  const Reducer reducer = is_named ? named_reducer(combiner, values[0].dtype())
                                   : custom_reducer(combiner, identity, body, whole);
  nb::list results;
  for (size_t component = 0; component < values.size(); ++component) {
    whole.expr = reduce(reducer, body.indices, sizes, values, component);
    whole.half = body.elements[component].half;
    results.append(Element(whole));
  }
  return body.one_or_all(nb::tuple(results));
}

/// A name that `match_shape` gave, or a symbol that a fact has replaced, proves nothing.
Exprs with_sizes_resolved(const BlockBuilder& builder, const Exprs& values) {
  Substitution sizes;
  for (const Expr& value : values) {
    for (const std::string& name : value.symbols()) {
      if (is_bound_symbol(name))
        fail("an index is used outside the compute or the reduction that it belongs to");
      if (!is_axis_symbol(name)) sizes[name] = builder.resolve(symbol(name));
    }
  }
  return substitute(values, sizes);
}

void refuse_stray_variables(const Exprs& values) {
  replace(values, [](const Expr& node) {
    if (node.kind() == Expr::Kind::Variable)
      fail("a combiner's argument is used outside the combiner");
    if (node.kind() != Expr::Kind::Reduce) return Expr();
    refuse_stray_variables({node.values().begin(), node.values().end()});
    refuse_stray_variables({node.identities().begin(), node.identities().end()});
    return node;
  });
}

}  // namespace

Element Element::of(const Expr& value) {
  if (!is_half(value.dtype())) return {value};
  return {cast(DType::F32, value), value.dtype()};
}

void Element::include(const Element& part) {
  if (context && part.context && context != part.context)
    fail("the expression reads values of two builders");
  if (part.context) context = part.context;
  depth = std::max(depth, part.depth + 1);
  if (depth > most_depth)
    fail("the expression is nested over {} deep\nnote: ir.sum adds any number of terms",
         most_depth);
}

bool uses_index(nb::handle object) {
  const auto has_index = [](const auto& user) {
    return std::ranges::any_of(user.symbols(), is_index_symbol);
  };
  if (const Size* size = instance_of<Size>(object)) return has_index(size->dim);
  if (const Condition* condition = instance_of<Condition>(object))
    return has_index(condition->cond);
  const Element* element = instance_of<Element>(object);
  return element != nullptr && has_index(element->expr);
}

Element to_element(nb::handle object, std::optional<DType> dtype) {
  if (const Element* element = instance_of<Element>(object)) return *element;
  if (const Handle* value = instance_of<Handle>(object)) return load_element(*value, {});
  if (const Condition* condition = instance_of<Condition>(object))
    return {cast(DType::Bool, index_value(select(condition->cond, 1, 0)))};
  if (dtype && is_half(*dtype)) return {to_element(object, DType::F32).expr, dtype};
  if (const Size* size = instance_of<Size>(object)) {
    const DType to = dtype.value_or(DType::I64);
    if (!is_float(to) && to != DType::I64)
      fail("a size may not fit an element of {}\nnote: convert that with astype(ir.i64)", to);
    return {cast(to, index_value(size->dim))};
  }
  if (!as_number(object)) refuse("an element", "an Expr, a Dim or a number", object);
  BlockBuilder scratch;
  return {literal_at(scratch.constant_value(to_number(object).in(scratch, dtype)).value(), 0)};
}

Element load_element(const Handle& tensor, const std::vector<nb::object>& index) {
  const Context::Use builder(tensor.context);
  builder->expect_in_scope({tensor.var});
  const TensorType type = builder->type_of(tensor.var);
  if (index.size() != type.shape.size())
    fail("an element of {} needs one index for each axis, but has {}", type, index.size());
  Element result{.context = tensor.context};
  Index at;
  std::vector<std::pair<size_t, Expr>> from_data;
  for (const nb::object& position : index) {
    if (is_dim(position)) {
      at.push_back(to_dim(position, "an index"));
      continue;
    }
    const Element data = to_element(position);
    result.include(data);
    from_data.emplace_back(at.size(), data.expr);
    at.push_back(unique_index());
  }
  const Element read = Element::of(load(type.dtype, tensor.context->source_of(tensor.var), at));
  result.expr = read.expr;
  result.half = read.half;
  for (const auto& [axis, position] : from_data)
    result.expr = lookup(at[axis], position, type.shape[axis], result.expr);
  return result;
}

Vars emit_elements(const Context::Use& builder, const Shape& shape,
                   const std::vector<Element>& elements) {
  Exprs values;
  for (const Element& element : elements) {
    if (element.context && element.context != builder.context())
      fail("the element reads a value of another builder");
    values.push_back(element.expr);
  }
  refuse_stray_variables(values);
  Vars args;
  values = transform(values, [&](const Expr& node) {
    if (node.kind() != Expr::Kind::Load) return node;
    const Var& source = builder.context()->source(node.source());
    if (std::ranges::count(args, source) == 0) args.push_back(source);
    return load(node.dtype(), std::ranges::find(args, source) - args.begin(), node.index());
  });
  Vars results = emit_checked(*builder, ops::Compute{shape, values}, args);
  for (size_t i = 0; i < results.size(); ++i) {
    if (const std::optional<DType> half = elements[i].half)
      results[i] = builder->emit(ops::Narrow{*half}, results[i]);
  }
  return results;
}

Vars emit_checked(BlockBuilder& builder, const Op& compute, const Vars& args) {
  ops::Compute plain = *compute.as<ops::Compute>();
  for (Dim& size : plain.shape) {
    size = builder.resolve(size);
    builder.check(ge(size, 0), "a compute's size is {}", {size});
  }
  plain.values = with_sizes_resolved(builder, plain.values);
  builder.define(plain, args);  // refuses loads that don't fit the arguments
  std::vector<TensorType> types;
  for (const Var& arg : args) types.push_back(builder.type_of(arg));
  return builder.emit_all(with_checked_reads(plain, types, builder.facts()), args);
}

nb::object compute(const Context::Use& builder, nb::handle shape, nb::handle element) {
  const Shape sizes = to_shape(shape, "a size");
  int& open = builder.context()->open_computes;
  ++open;
  const std::unique_ptr<int, void (*)(int*)> closing(&open, [](int* count) { --*count; });
  Tabulation body(sizes, element, "the compute's function");
  Substitution axes;
  for (size_t axis = 0; axis < sizes.size(); ++axis)
    axes[body.indices[axis].name()] = axis_symbol(axis);
  for (Element& each : body.elements) each.expr = substitute(each.expr, axes);
  return body.one_or_all(builder.context()->wrap(emit_elements(builder, sizes, body.elements)));
}

void define_elements(nb::module_& module) {
  nb::class_<Element> type(module, "Expr", R"(The formula for one element of `BlockBuilder.compute`.

Indexing a value with the compute's indices gives one. It has the arithmetic and the comparisons of
a `Value`, and the elementwise functions and operators take it too.)");
  define_arithmetic(type);
  type.def("__repr__", [](const Element& self) { return to_str(supple::to_text(self.expr)); })
      .def_prop_ro(
          "dtype", [](const Element& self) { return ElementType{self.dtype()}; },
          "The element type.")
      .def(
          "astype",
          [](const Element& self, nb::handle dtype) {
            Element result = Element::of(cast(to_dtype(dtype, "dtype"), self.expr));
            result.include(self);
            return result;
          },
          "dtype"_a, "Converts it to another element type.");
  module.def("reduce", reduce_elements, "combiner"_a, "extents"_a, "element"_a,
             "identity"_a = nb::none(), R"(Combines elements over a range of indices, in any order.

Args:
    combiner: "add", "multiply", "min", "max", "and" or "or". It may also be a function that merges
        two partial results, and is associative and commutative.
    extents: The length of the range, or one length for each of several indices. It may depend on
        the indices around it.
    element: Takes the indices, and gives an `Expr`. It may give a tuple, to reduce several values
        together. The combiner then takes two tuples, and the result is a tuple.
    identity: For a function as the combiner: the result of an empty range.)");
  module.def(
      "sum",
      [](nb::handle extents, nb::handle element) {
        return reduce_elements(nb::str("add"), extents, element, nb::none());
      },
      "extents"_a, "element"_a,
      "Adds elements, as in `ir.sum(k, lambda p: a[i, p] * b[p, j])`. See `reduce`.");
}

}  // namespace supple::python
