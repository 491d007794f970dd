// Finished functions and modules: reading them as objects, their text, and the interpreter.

#include "python/ir/functions.h"

#include <nanobind/stl/filesystem.h>

#include <algorithm>

#include "frontends/text_file.h"
#include "ir/interpreter.h"
#include "ir/text.h"
#include "ir/verifier.h"
#include "python/arrays.h"
#include "python/interrupts.h"
#include "python/ir/bindings.h"
#include "python/ir/convert.h"
#include "python/ir/operators.h"
#include "transforms/state.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace supple::python {
namespace {

namespace fs = std::filesystem;

struct BlockHandle {
  ContextRef context;
  std::shared_ptr<const Block> block;
};

/// What `str` leaves out, so that printing a model does not print its weights.
constexpr int64_t most_printed_elements = 64;

fs::path to_path(nb::handle object) {
  fs::path path;
  if (!nb::try_cast(object, path)) refuse("the path", "a string or a Path", object);
  return path;
}

nb::list bindings_of(const ContextRef& context, const Block& block) {
  nb::list bindings;
  for (const Binding& binding : block.bindings) bindings.append(BindingHandle{context, binding});
  return bindings;
}

std::string types_of(const Vars& values) {
  std::string text;
  for (const Var& value : values) {
    if (!text.empty()) text += ", ";
    text += (value.name().empty() ? "" : value.name() + ": ") + to_string(value.type());
  }
  return text;
}

Datum to_datum(nb::handle given, const Var& param) {
  const auto tensor = [&](nb::handle array) -> Tensor {
    return view_as_tensor(dense_array(array), "input", param.name()).clone();
  };
  const auto* array = std::get_if<ArrayType>(&param.type());
  if (array != nullptr && given.is_none()) return {};
  if (array == nullptr || array->form == ArrayForm::Optional) return tensor(given);
  if (!is_sequence(given)) fail("input \"{}\" must be a list of arrays", param.name());
  std::vector<Tensor> tensors;
  for (const nb::object& item : items_of(given)) tensors.push_back(tensor(item));
  return tensors;
}

/// A result may be one of the function's constants, so each is copied.
nb::object from_datum(const Datum& result, const std::string& name) {
  if (const auto* tensor = std::get_if<Tensor>(&result))
    return view_as_array(tensor->clone(), name);
  if (std::holds_alternative<std::monostate>(result)) return nb::none();
  nb::list arrays;
  for (const Tensor& tensor : std::get<std::vector<Tensor>>(result))
    arrays.append(from_datum(tensor, name));
  return arrays;
}

std::vector<nb::object> inputs_in_order(const Vars& params, nb::handle inputs) {
  if (!is_sequence(inputs) && !PyDict_Check(inputs.ptr()))
    refuse("the inputs", "a dict of arrays by name, or a list of arrays", inputs);
  if (nb::len(inputs) != params.size())
    fail("the function takes ({}), but {} inputs are given", types_of(params), nb::len(inputs));
  if (is_sequence(inputs)) return items_of(inputs);
  std::vector<nb::object> ordered;
  for (const Var& param : params) {
    if (!nb::borrow<nb::dict>(inputs).contains(to_str(param.name())))
      fail("input \"{}\" is missing", param.name());
    ordered.emplace_back(inputs[to_str(param.name())]);
  }
  return ordered;
}

nb::list run_interpreter(nb::handle given, nb::handle inputs) {
  const Function function =
      to_instance<FunctionHandle>(given, "the function", "an ir.Function").function();
  std::vector<Datum> data;
  for (const nb::object& input : inputs_in_order(function.body->params, inputs))
    data.push_back(to_datum(input, function.body->params.at(data.size())));
  {
    const InterruptibleWork work;
    data = interpret_data(function, data);
  }
  nb::list results;
  for (size_t i = 0; i < data.size(); ++i)
    results.append(from_datum(data[i], function.result_names[i]));
  return results;
}

/// What functions and modules have in common.
template <class T>
void define_text_forms(nb::class_<T>& type) {
  type.def("__str__",
           [](nb::pointer_and_handle<T> self) {
             return to_str(supple::to_text(*as_module(self.h), {most_printed_elements}));
           })
      .def(
          "to_text",
          [](nb::pointer_and_handle<T> self) {
            return to_str(supple::to_text(*as_module(self.h)));
          },
          "Text IR that `parse` reads back. Unlike `str`, it has the elements of large constants.")
      .def(
          "save",
          [](nb::pointer_and_handle<T> self, nb::handle path) {
            save_text(*as_module(self.h), to_path(path));
          },
          "path"_a,
          R"(Writes text IR, which `load` and every command read if the name ends in ".sir".

Large constants go into a second file, whose name has ".safetensors" added.)");
}

void define_binding(nb::module_& module) {
  nb::class_<BindingHandle>(module, "Binding", "One statement of a graph: `results = op(args)`.")
      .def("__repr__",
           [](const BindingHandle& self) {
             const Binding& binding = self.binding;
             return to_str(fmt::format("<Binding {}({}) -> ({}){}{}>", binding.op.name(),
                                       types_of(binding.args), types_of(binding.results),
                                       binding.origin.empty() ? "" : " from ", binding.origin));
           })
      .def(
          "__eq__",
          [](const BindingHandle& self, nb::handle other) {
            const BindingHandle* handle = instance_of<BindingHandle>(other);
            if (handle == nullptr || handle->context != self.context) return false;
            const auto parts = [](const Binding& b) {
              return std::tie(b.results, b.args, b.binds, b.blocks, b.op);
            };
            return parts(self.binding) == parts(handle->binding);
          },
          nb::arg().none())
      .def("__hash__",
           [](const BindingHandle& self) {
             const Vars& results = self.binding.results;
             return results.empty() ? self.binding.op.hash() : results[0].hash();
           })
      .def_prop_ro(
          "op", [](const BindingHandle& self) { return OperatorHandle{self.binding.op}; },
          "The operator. Calling it emits one with this binding's attributes.")
      .def_prop_ro(
          "attributes", [](const BindingHandle& self) { return attributes_of(self.binding.op); },
          "The operator's attributes, by name.")
      .def_prop_ro(
          "args", [](const BindingHandle& self) { return self.context->wrap(self.binding.args); },
          "The operands.")
      .def_prop_ro(
          "results",
          [](const BindingHandle& self) { return self.context->wrap(self.binding.results); },
          "The values that it defines. A check has none.")
      .def_prop_ro(
          "symbols", [](const BindingHandle& self) { return from_shape(self.binding.binds); },
          "The symbols that it defines, such as a size that depends on data.")
      .def_prop_ro(
          "blocks",
          [](const BindingHandle& self) {
            nb::list blocks;
            for (const auto& block : self.binding.blocks)
              blocks.append(BlockHandle{self.context, block});
            return nb::tuple(blocks);
          },
          "The two sides of a branch, or the body of a loop or a closure.")
      .def_prop_ro(
          "origin", [](const BindingHandle& self) { return to_str(self.binding.origin); },
          R"doc(Where in the model it comes from, such as `node "fc1" (Gemm)`.)doc");
  nb::class_<BlockHandle>(module, "Block", "Nested bindings, which may use the values around them.")
      .def_prop_ro(
          "parameters",
          [](const BlockHandle& self) { return self.context->wrap(self.block->params); },
          "A loop's carried values, or a closure's parameters and then the closure itself.")
      .def_prop_ro(
          "bindings",
          [](const BlockHandle& self) { return bindings_of(self.context, *self.block); },
          "Its own bindings, in order.")
      .def_prop_ro(
          "results",
          [](const BlockHandle& self) { return self.context->wrap(self.block->results); },
          "The values that it yields.");
}

void define_function(nb::module_& module) {
  using Self = const FunctionHandle&;
  nb::class_<FunctionHandle> type(module, "Function",
                                  R"(A whole model, as a graph that never changes.

`supple.compile` takes one. `str` gives its text IR, without the elements of large constants.)");
  define_text_forms(type);
  type.def("__repr__",
           [](Self self) {
             const Block& body = *self.function().body;
             return to_str(fmt::format("<Function {}({}) -> ({})>", self.function().name,
                                       types_of(body.params), types_of(body.results)));
           })
      .def_prop_ro(
          "name", [](Self self) { return to_str(self.function().name); }, "Its name.")
      .def_prop_ro(
          "parameters", [](Self self) { return self.context->wrap(self.function().body->params); },
          "The inputs.")
      .def_prop_ro(
          "symbols", [](Self self) { return from_shape(self.function().body->binds); },
          "The symbols that get their values from the inputs' shapes.")
      .def_prop_ro(
          "bindings", [](Self self) { return bindings_of(self.context, *self.function().body); },
          "The bindings of its body, in order.")
      .def_prop_ro(
          "results", [](Self self) { return self.context->wrap(self.function().body->results); },
          "The outputs.")
      .def_prop_ro(
          "result_names",
          [](Self self) {
            nb::list names;
            for (const std::string& name : self.function().result_names) names.append(to_str(name));
            return nb::tuple(names);
          },
          "The outputs' names.")
      .def(
          "walk",
          [](Self self) {
            nb::list all;
            for_each_binding(*self.function().body, [&](const Binding& binding) {
              all.append(BindingHandle{self.context, binding});
            });
            return all;
          },
          "All bindings in order, each followed by those in its blocks.");
}

Module new_module(nb::handle functions, nb::handle state) {
  if (!PyDict_Check(functions.ptr()) || nb::len(functions) == 0)
    refuse("functions", "a dict of one or more functions by name", functions);
  Module module;
  for (const auto [name, function] : nb::borrow<nb::dict>(functions)) {
    module.add(to_text(name, "a function's name"),
               to_instance<FunctionHandle>(function, "a function", "an ir.Function").function());
  }
  if (state.is_none()) return module;
  if (!PyDict_Check(state.ptr()))
    refuse("state", R"(a dict such as {"past.*": "present.*"})", state);
  std::map<std::string, std::string> pairs;
  for (const auto [input, output] : nb::borrow<nb::dict>(state))
    pairs[to_text(input, "an input's name")] = to_text(output, "an output's name");
  return with_state(module, pairs);
}

void define_module_class(nb::module_& module) {
  nb::class_<Module> type(module, "Module", R"(Functions that compile into one executable.

They share weights and memory. Indexing it with a name gives that function.

Args:
    functions: The functions, by name.
    state: For each input to keep in a `supple.State`, the output that feeds it. Both may have `*`.)");
  define_text_forms(type);
  type.def(
          "__init__",
          [](Module* self, nb::handle functions, nb::handle state) {
            new (self) Module(new_module(functions, state));
          },
          "functions"_a, "state"_a = nb::none())
      .def("__getitem__",
           [](const Module& self, nb::handle name) {
             return FunctionHandle(self[to_text(name, "a function's name")]);
           })
      .def_prop_ro(
          "functions",
          [](const Module& self) {
            nb::dict functions;
            for (const Function& each : self.functions)
              functions[to_str(each.name)] = FunctionHandle(each);
            return functions;
          },
          "The functions, by name.")
      .def_prop_ro(
          "state",
          [](const Module& self) {
            nb::dict pairs;
            for (const StateTensor& each : self.state)
              pairs[to_str(each.input)] = to_str(each.output);
            return pairs;
          },
          "For each input of the state, the output that feeds it.");
}

}  // namespace

std::optional<Module> as_module(nb::handle object) {
  if (const Module* module = instance_of<Module>(object)) return *module;
  const FunctionHandle* handle = instance_of<FunctionHandle>(object);
  return handle == nullptr ? std::nullopt : std::optional(Module(handle->function()));
}

nb::object from_module(const Module& module) {
  if (module.functions.size() > 1 || !module.state.empty()) return nb::cast(Module(module));
  return nb::cast(FunctionHandle(module.functions.at(0)));
}

void define_functions(nb::module_& module) {
  define_binding(module);
  define_function(module);
  define_module_class(module);
  module.def(
      "parse",
      [](nb::handle text) {
        const Module parsed = parse_module(to_text(text, "the text"));
        verify(parsed);
        return from_module(parsed);
      },
      "text"_a, "Reads text IR. It gives a `Module` if there are several functions, or state.");
  module.def(
      "load", [](nb::handle path) { return from_module(load_module(to_path(path))); }, "path"_a,
      "As `parse`, for a file that `save` or `supple opt` wrote, with its weights.");
  module.def("interpret", run_interpreter, "function"_a, "inputs"_a,
             R"(Runs a function without compiling it. This is slow, and is the reference for passes.

Args:
    function: A function at any level of the IR.
    inputs: A dict of arrays by name, or a list in the order of the parameters.

Returns:
    A list of new arrays.)");
}

}  // namespace supple::python
