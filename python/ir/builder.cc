// Python's BlockBuilder.

#include <algorithm>

#include "ir/ops/core.h"
#include "ir/rewriter.h"
#include "python/ir/bindings.h"
#include "python/ir/elements.h"
#include "python/ir/operands.h"
#include "python/ir/operators.h"
#include "python/ir/sizes.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace supple::python {
namespace {

using BuilderClass = nb::class_<BuilderHandle>;
using Use = Context::Use;

/// Defines a method whose first parameter is a Use of the builder.
template <class... Args, class... Extras>
void define_method(BuilderClass& type, const char* name, nb::object (*method)(const Use&, Args...),
                   const Extras&... extras) {
  const auto function = [method](const BuilderHandle& self, Args... args) {
    const Use builder(self.context);
    return builder.whole_or_not([&] { return method(builder, args...); });
  };
  type.def(name, function, extras...);
}

/// Calls a function that builds a block, and remembers whether it gave one value or a list.
class Body {
 public:
  Body(const Use& builder, nb::handle function, const char* what)
      : builder_(builder), function_(function), what_(what) {
    if (instance_of<Handle>(function) != nullptr)
      fail("{} must be a Python function that builds it, and not a value", what);
  }

  Vars operator()(const nb::tuple& arguments = {}) {
    const nb::object given = call_back(function_, arguments, what_);
    if (given.is_none()) fail("{} returns nothing; it must return a value, or a list", what_);
    is_single_ = !is_sequence(given);
    return to_vars(builder_, given);
  }
  BlockBuilder::LoopBody as_loop() {
    return [this](const Dim& index, const Vars& carried) {
      const nb::object all =
          nb::make_tuple(Size{index, Size::Compares::Never}) + builder_.context()->wrap(carried);
      return (*this)(nb::borrow<nb::tuple>(all));
    };
  }

  bool is_single() const { return is_single_; }
  nb::object like_its_results(const Vars& results) const {
    if (is_single_) return builder_.context()->wrap(results.at(0));
    return builder_.context()->wrap(results);
  }

 private:
  const Use& builder_;
  nb::handle function_;
  const char* what_;
  bool is_single_ = false;
};

Dim size_or_read(const Use& builder, nb::handle given, const char* what) {
  if (instance_of<Handle>(given) == nullptr) return to_dim(given, what);
  return builder->read_integer(to_value(builder, given));
}

Cond condition_or_read(const Use& builder, nb::handle given) {
  if (instance_of<Handle>(given) == nullptr) return to_cond(given, "the condition");
  const Value value = to_value(builder, given);
  if (!builder->facts().proves(eq(element_count(value.shape()), 1)))
    fail("a condition is one element, not {}\nnote: ir.where chooses element by element",
         value.type());
  return builder->read_condition(value);
}

void expect_own_signature(const Use& builder, const char* method) {
  if (builder.context()->is_lent())
    fail("a trace, a pass or a converter can't call {}: its function is made for it", method);
}

nb::object add_parameter(const Use& builder, nb::handle name, nb::handle type) {
  expect_own_signature(builder, "parameter");
  const std::string text = to_text(name, "the name");
  if (const auto* array = instance_of<ArrayType>(type))
    return builder.context()->wrap(builder->parameter(text, *array));
  const auto& tensor = to_instance<TensorType>(type, "the type", "a type, such as ir.f32(n, 4)");
  if (std::ranges::count(tensor.shape, varying_size()) > 0)
    fail("parameter \"{}\" needs a symbol for each size that varies, not None", text);
  return builder.context()->wrap(builder->parameter(text, tensor));
}

nb::object add_constant(const Use& builder, nb::handle value, nb::handle dtype) {
  if (dtype.is_none()) return builder.context()->wrap(to_value(builder, value));
  const DType to = to_dtype(dtype, "dtype");
  if (as_number(value) || instance_of<Size>(value) != nullptr)
    return builder.context()->wrap(to_operand(builder, value).in(*builder, to));
  // By way of an array, a list of floats keeps all its digits.
  const nb::object array = is_sequence(value) && to_tensor(value, "the constant").size() > 0
                               ? nb::module_::import_("numpy").attr("asarray")(value)
                               : nb::borrow(value);
  return builder.context()->wrap(to_value(builder, array).rounded(to));
}

nb::object add_shape_value(const Use& builder, nb::handle sizes) {
  return builder.context()->wrap(builder->shape_value(to_shape(sizes, "a size")));
}

nb::object add_range(const Use& builder, nb::handle start, nb::handle stop, nb::handle step) {
  const Dim first = stop.is_none() ? Dim(0) : to_dim(start, "start");
  const Dim end = to_dim(stop.is_none() ? start : stop, "stop");
  return builder.context()->wrap(frontends::arange(
      *builder, builder->resolve(first), builder->resolve(end), to_integer(step, "step")));
}

nb::object add_full(const Use& builder, nb::handle shape, nb::handle fill, nb::handle dtype) {
  const auto to = dtype.is_none() ? std::nullopt : std::optional(to_dtype(dtype, "dtype"));
  return builder.context()->wrap(
      full(*builder, to_shape(shape, "a size"), to_operand(builder, fill), to));
}

nb::object add_causal_mask(const Use& builder, nb::handle queries, nb::handle keys,
                           nb::handle dtype) {
  return builder.context()->wrap(frontends::causal_mask(
      *builder, to_dim(queries, "queries"), to_dim(keys, "keys"), to_dtype(dtype, "dtype")));
}

nb::object add_empty_array(const Use& builder) {
  return builder.context()->wrap(builder->emit(ops::EmptyArray{}));
}

nb::object add_call(const Use& builder, nb::handle op, nb::args operands, nb::kwargs attributes) {
  return emit_operator(builder, to_operator(op), operands, attributes);
}

nb::object add_check(const Use& builder, nb::handle condition, nb::handle message,
                     nb::args values) {
  const Cond required = condition_or_read(builder, condition);
  const std::string text =
      message.is_none() ? required.to_string() + " does not hold" : to_text(message, "the message");
  builder->check(required, values.empty() ? escape_braces(text) : text,
                 to_shape(values, "a value"));
  return nb::none();
}

nb::object add_shape_check(const Use& builder, nb::handle value, nb::handle shape) {
  const Shape pattern = to_shape(shape, "a size");
  const Var matched = builder->match_shape(to_value(builder, value), pattern);
  builder.context()->note_names(pattern);
  return builder.context()->wrap(matched);
}

nb::object read_integer(const Use& builder, nb::handle value) {
  return from_dim(builder->read_integer(to_value(builder, value)), Size::Compares::Never);
}

nb::object read_part(const Use& builder, nb::handle value, nb::handle whole) {
  return from_dim(builder->read_part(to_value(builder, value), to_dim(whole, "whole")),
                  Size::Compares::Never);
}

nb::object read_condition(const Use& builder, nb::handle value) {
  return from_cond(builder->read_condition(to_value(builder, value)));
}

nb::object add_branch(const Use& builder, nb::handle condition, nb::handle if_true,
                      nb::handle if_false) {
  Body first(builder, if_true, "the branch");
  Body second(builder, if_false, "the branch");
  const Vars results = builder->if_else(
      condition_or_read(builder, condition), [&] { return first(); }, [&] { return second(); });
  return (first.is_single() ? first : second).like_its_results(results);
}

nb::object add_loop(const Use& builder, nb::handle trips, nb::handle initial, nb::handle function) {
  Body body(builder, function, "the loop's body");
  const Dim count = size_or_read(builder, trips, "trips");
  return body.like_its_results(builder->loop(count, to_vars(builder, initial), body.as_loop()));
}

nb::object add_while_loop(const Use& builder, nb::handle initial, nb::handle function,
                          nb::handle most_trips) {
  Body body(builder, function, "the loop's body");
  const Dim most =
      most_trips.is_none() ? INT64_MAX : size_or_read(builder, most_trips, "most_trips");
  return body.like_its_results(
      builder->loop_while(to_vars(builder, initial), body.as_loop(), most));
}

std::vector<Type> to_types(nb::handle given) {
  std::vector<Type> types;
  for (const nb::object& item : items_of(given)) types.push_back(to_type(item, "a type"));
  return types;
}

nb::object add_closure(const Use& builder, nb::handle parameters, nb::handle results,
                       nb::handle function) {
  Body body(builder, function, "the closure's body");
  const std::vector<Type> types = to_types(parameters);
  for (const Type& type : types) builder.context()->note_names(sizes_of(type));
  return builder.context()->wrap(
      builder->lambda(types, to_types(results), [&](const Var& self, Vars arguments) {
        arguments.insert(arguments.begin(), self);
        return body(builder.context()->wrap(arguments));
      }));
}

nb::object function_type(const Use& builder, nb::handle parameters, nb::handle results) {
  return from_type(builder->function_type(to_types(parameters), to_types(results)));
}

nb::object add_function(const Use& builder, nb::handle function, nb::args arguments) {
  const Function& callee =
      to_instance<FunctionHandle>(function, "the function", "an ir.Function").function();
  const Vars args = to_vars(builder, arguments);
  const Vars& params = callee.body->params;
  if (args.size() != params.size())
    fail("{} takes {} arguments, not {}", callee.name, params.size(), args.size());
  const Substitution sizes = match_sizes(callee.body->binds, params, args);
  for (size_t i = 0; i < args.size(); ++i) {
    const Type wanted =
        map_dims(params[i].type(), [&](const Dim& d) { return d.substitute(sizes); });
    builder->check(fits(args[i].type(), wanted),
                   escape_braces(fmt::format("argument \"{}\" is {}, not {}", params[i].name(),
                                             to_string(args[i].type()), to_string(wanted))));
  }
  const std::string origin = builder->origin();
  const Vars results = Rewriter(*builder).inline_block(*callee.body, args);
  builder->set_origin(origin);
  if (results.size() == 1) return builder.context()->wrap(results[0]);
  return builder.context()->wrap(results);
}

/// Every method is a transaction.
nb::object attempt(const Use& /*builder*/, nb::handle function) {
  return call_back(function, {}, "the attempt");
}

nb::object finish(const Use& builder, nb::handle results, nb::handle names) {
  expect_own_signature(builder, "finish");
  const bool is_named = PyDict_Check(results.ptr());
  if (is_named && !names.is_none()) fail("the results have names already");
  std::vector<std::string> texts;
  if (is_named || !names.is_none()) {
    for (const nb::object& name : items_of(is_named ? nb::list(results) : nb::borrow(names)))
      texts.push_back(to_text(name, "a result's name"));
    for (const std::string& name : texts) {
      if (std::ranges::count(texts, name) > 1) fail("two results are called \"{}\"", name);
    }
  }
  const Vars values =
      to_vars(builder, is_named ? nb::list(results.attr("values")()) : nb::borrow(results));
  return nb::cast(FunctionHandle(builder->finish(values, texts)));
}

void define_inputs(BuilderClass& type) {
  define_method(type, "parameter", add_parameter, "name"_a, "type"_a,
                R"(Adds an input, which is a tensor or a tensor array.

Each symbol must be the whole size of some input's axis, as `n` is and `2*n` is not.)");
  define_method(type, "constant", add_constant, "value"_a, "dtype"_a = nb::none(),
                R"(Adds a copy of an array, or a number or a `Dim` as a scalar.

Without `dtype`, an array keeps its type, Python's floats become f32, and integers i64.)");
  define_method(type, "shape_value", add_shape_value, "sizes"_a, "Adds sizes as an i64 vector.");
  define_method(type, "arange", add_range, "start"_a, "stop"_a = nb::none(), "step"_a = 1,
                "Adds an i64 vector that counts as `range` does.");
  define_method(type, "full", add_full, "shape"_a, "fill"_a, "dtype"_a = nb::none(),
                "Adds a tensor whose elements are all the same.");
  define_method(type, "causal_mask", add_causal_mask, "queries"_a, "keys"_a, "dtype"_a = "f32",
                R"(Adds a mask for attention scores: minus infinity for a key after the query, or 0.

The queries stand at the last of the keys' positions, as they do with a cache.)");
  define_method(type, "empty_array", add_empty_array,
                "Adds a tensor array without elements. Those that it gets may differ in size.");
}

void define_checks(BuilderClass& type) {
  define_method(type, "check", add_check, "condition"_a, "message"_a = nb::none(), "values"_a,
                R"(Requires a condition, at run time unless it is proved. It is a fact from then on.

Args:
    condition: A `Cond`, or a bool scalar.
    message: The error if it fails.
    values: Sizes, one for each "{}" of the message.)");
  define_method(type, "match_shape", add_shape_check, "value"_a, "shape"_a,
                "Checks a tensor's shape, and returns it. A new symbol there names that size.");
  define_method(type, "read_integer", read_integer, "value"_a,
                "The only element of an integer or bool tensor, as a size that may be negative.");
  define_method(type, "read_part", read_part, "value"_a, "whole"_a,
                "As `read_integer`, but clamped to lie from 0 to `whole`.");
  define_method(type, "read_condition", read_condition, "value"_a,
                "Whether the only element of an integer or bool tensor is not 0.");
}

void define_control_flow(BuilderClass& type) {
  define_method(type, "if_else", add_branch, "condition"_a, "if_true"_a, "if_false"_a,
                R"(Adds a branch. If the facts decide the condition, only one side is built.

Args:
    condition: A `Cond`, or a bool scalar.
    if_true: A function without arguments, which gives a value or a list of values.
    if_false: The same. Its results may differ from the other side's in size, but not in rank.

Returns:
    One value or a tuple, as the sides do.)");
  define_method(type, "loop", add_loop, "trips"_a, "initial"_a, "body"_a, R"(Adds a counted loop.

Args:
    trips: The number of iterations: a size, or an integer scalar.
    initial: The carried value, or a list of them.
    body: Takes the iteration's number and each carried value. It gives their next values, and then
        any values to stack. It may be called several times, until the types settle.

Returns:
    The last carried values, and then each stacked value with a new first axis. They are one value
    or a tuple, as the body's results are.)");
  define_method(type, "loop_while", add_while_loop, "initial"_a, "body"_a,
                "most_trips"_a = nb::none(),
                R"(Adds a loop that runs while its first carried value, a bool scalar, is true.

It is like `loop`, but stacks nothing. To collect values, carry a tensor array.)");
  define_method(type, "closure", add_closure, "parameters"_a, "results"_a, "body"_a,
                R"(Adds a function as a value, whose body may use whatever is in scope.

Args:
    parameters: Their types. A new symbol in one takes its value from each call.
    results: Their types. A size that is None, or a new symbol, is known once the call returns.
    body: Takes the closure itself, for recursion, and each parameter. It gives the results.)");
  define_method(type, "function_type", function_type, "parameters"_a, "results"_a,
                "The type of such a closure, for a parameter or a result of another.");
}

}  // namespace

void define_builder(nb::module_& module) {
  BuilderClass type(module, "BlockBuilder", R"(Builds a function, and infers each type as it goes.

What an operator requires of its sizes is either proved, or refuted, which raises `Error` at once,
or checked at run time.

Args:
    name: The function's name.)");
  type.def(
      "__init__",
      [](BuilderHandle* self, nb::handle name) {
        const auto builder = std::make_shared<BlockBuilder>(to_text(name, "the name"));
        new (self) BuilderHandle{std::make_shared<Context>(builder, false), builder};
      },
      "name"_a = "main");
  define_inputs(type);
  define_checks(type);
  define_control_flow(type);
  define_method(type, "emit", add_call,
                "Calls an operator, given as itself or by name. No operand need be a value.");
  define_method(type, "compute", compute, "shape"_a, "element"_a,
                R"(Adds a tensor that is given element by element. It is fused like any operator.

An index that can't be proved to lie within its axis is checked at run time, and counts from the
end if it is negative.

Args:
    shape: The tensor's sizes.
    element: Takes an index for each axis, and gives an `Expr`, as in `lambda i, j: x[j, i] * 2`. It
        may use `sum`, `reduce` and `where`. If it gives a tuple, so does `compute`.)");
  define_method(type, "inline", add_function,
                "Copies a finished function's body, for those arguments, and gives its results.");
  define_method(
      type, "transaction", attempt, "attempt"_a,
      "Calls `attempt`, and gives its result. If it raises, all that it added is undone.");
  define_method(type, "finish", finish, "results"_a.none(), "names"_a = nb::none(),
                R"(Gives the function.

Args:
    results: A value, a list of values, or a dict of them by name.
    names: Their names. The default is "output", or "output_0", "output_1" and so on.)");
  type.def_prop_ro(
          "facts",
          [](const BuilderHandle& self) { return Facts{Use(self.context)->facts(), self.context}; },
          "A copy of what is known about sizes here, from checks, branches and loops.")
      .def_prop_rw(
          "origin", [](const BuilderHandle& self) { return to_str(Use(self.context)->origin()); },
          [](const BuilderHandle& self, nb::handle origin) {
            Use(self.context)->set_origin(to_text(origin, "the origin"));
          },
          "What errors, remarks and profiles call the bindings that follow. It can be set.");
}

}  // namespace supple::python
