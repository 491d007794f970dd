// What Python code adds to the compiler: rewrite rules, and converters for ONNX operators.

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <unordered_set>

#include "frontends/onnx/custom.h"
#include "ir/rewriter.h"
#include "python/gil.h"
#include "python/ir/bindings.h"
#include "python/ir/operands.h"
#include "transforms/passes.h"

namespace nb = nanobind;

namespace supple::python {
namespace {

/// Copies each binding, and then offers its result to Python. So a rule sees only values of the new
/// function, the matched one among them, and a copy that it replaces is left as dead code.
class PythonRule {
 public:
  PythonRule(const Context::Use& builder, nb::handle find, std::string name)
      : builder_(builder), find_(find), name_(std::move(name)) {}

  bool has_replaced() const { return has_replaced_; }

  Replacement operator()(Rewriter& rewriter, const Call& call) {
    note_originals(call.args, call.original.args);
    Vars results = rewriter.copy(call);
    note_originals(results, call.original.results);
    // The builder gives back an earlier value for an operator that changes nothing.
    if (results.empty() || !builder_->producer(results[0]) || !offered_.insert(results[0]).second)
      return results;
    builder_->set_origin(call.original.origin);
    const nb::object replace =
        call_back(find_, nb::make_tuple(builder_.context()->wrap(results[0])), "the pattern");
    if (replace.is_none() || !replace_with(replace, results)) return results;
    note_originals(results, call.original.results);
    offered_.insert(results.begin(), results.end());
    has_replaced_ = true;
    return results;
  }

 private:
  void note_originals(const Vars& values, const Vars& originals) const {
    for (size_t i = 0; i < values.size(); ++i)
      builder_.context()->note_original(values[i], originals[i]);
  }

  /// A rule that declines must leave no checks behind.
  bool replace_with(nb::handle replace, Vars& results) const {
    bool is_declined = false;
    try {
      builder_->transaction([&] {
        const nb::object given = call_back(replace, {}, "the rule");
        is_declined = given.is_none();
        if (is_declined) fail("undone");
        results = with_context(name_, [&] { return in_place_of(results, given); });
      });
    } catch (const Error&) {
      if (!is_declined) throw;
    }
    return !is_declined;
  }

  Vars in_place_of(const Vars& matched, nb::handle given) const {
    Vars values = to_vars(builder_, given);
    const Binding& binding = *builder_->producer(matched[0]);
    if (values.size() != matched.size())
      fail("{} has {} results, but the rule gives {}", binding.op.name(), matched.size(),
           values.size());
    const Substitution own_sizes = match_sizes(binding.binds, matched, values);
    for (size_t i = 0; i < values.size(); ++i) {
      const Type wanted =
          map_dims(matched[i].type(), [&](const Dim& size) { return size.substitute(own_sizes); });
      if (!builder_->facts().proves(fits(values[i].type(), wanted))) {
        fail("it gives {} in place of {}, the result of {}{}{}", to_string(values[i].type()),
             to_string(wanted), binding.op.name(), binding.origin.empty() ? "" : " in ",
             binding.origin);
      }
    }
    return values;
  }

  const Context::Use& builder_;
  nb::handle find_;
  std::string name_;
  std::unordered_set<Var> offered_;
  bool has_replaced_ = false;
};

/// `find` takes a value, and gives None or a function that gives its replacement or None.
nb::object rewrite_values(nb::handle given, nb::handle find, const std::string& name) {
  const FunctionHandle& original =
      to_instance<FunctionHandle>(given, "the model", "an ir.Function");
  const Function& function = original.function();
  BlockBuilder builder(function.name);
  const Context::Loan loan(builder);
  loan.use().context()->set_original(original.context);
  PythonRule rule(loan.use(), find, name);
  const Vars params = copy_parameters(builder, function);
  for (size_t i = 0; i < params.size(); ++i)
    loan.use().context()->note_original(params[i], function.body->params[i]);
  const Vars results = Rewriter(builder, std::ref(rule)).inline_block(*function.body, params);
  if (!rule.has_replaced()) return nb::borrow(given);
  return nb::cast(
      FunctionHandle(eliminate_dead_code(builder.finish(results, function.result_names))));
}

struct AttributeConverter {
  nb::object operator()(int64_t number) const { return nb::cast(number); }
  nb::object operator()(double number) const { return nb::cast(number); }
  nb::object operator()(const std::string& text) const { return to_str(text); }
  nb::object operator()(const Tensor& tensor) const { return from_constant(tensor.clone()); }
  template <class Item>
  nb::object operator()(const std::vector<Item>& items) const {
    nb::list list;
    for (const Item& item : items) list.append((*this)(item));
    return list;
  }
  template <class Other>
  nb::object operator()(const Other& /*value*/) const {
    fail("attribute \"{}\" is of a kind that a converter in Python can't read", name);
  }

  const std::string& name;
};

/// `converter` has the names of the attributes that it reads, and is called as a function.
Values convert_in_python(nb::handle converter, onnx::Node& node) {
  const WithGil gil;
  const Context::Loan loan(node.builder());
  nb::list inputs;
  for (size_t i = 0; i < node.input_count(); ++i) {
    const std::optional<Value> input = node.optional_input(i);
    inputs.append(input ? loan.use().context()->wrap(input->var()) : nb::none());
  }
  nb::dict attributes;
  for (const nb::handle key : converter.attr("attributes")) {
    const std::string name = to_text(key, "a keyword");
    if (const onnx::AttributeValue* value = node.find_attribute(name))
      attributes[key] = std::visit(AttributeConverter{name}, *value);
  }
  const nb::object given =
      call_back(converter, nb::make_tuple(inputs, attributes), "the converter");
  if (given.is_none()) fail("the converter returns nothing");
  return frontends::values_of(node.builder(), to_vars(loan.use(), given));
}

}  // namespace

void define_extensions(nb::module_& module) {
  module.def("rewrite_values", rewrite_values);
  module.def("register_converter", [](nb::handle name, nb::handle converter, nb::handle opset) {
    const auto convert = [converter](onnx::Node& node) {
      return convert_in_python(converter, node);
    };
    onnx::register_converter(to_text(name, "the name"), convert, to_integer(opset, "first_opset"));
    converter.inc_ref();  // the registry outlives the interpreter
  });
}

}  // namespace supple::python
