// Python's Model: a tree of modules as one C++ module, to trace it and to load its weights.

#include <nanobind/stl/filesystem.h>

#include "frontends/nn/nn.h"
#include "python/ir/operands.h"
#include "python/nn/bindings.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace supple::python {
namespace {

class ModuleTree : public nn::Module {
 public:
  explicit ModuleTree(const LayerHandle& root) : Module(*root.module) {}

  void add_layer(nb::handle path, const LayerHandle& layer) {
    add_module(to_text(path, "a name"), *layer.module);
  }
  void add_weight(nb::handle name, const nn::Parameter& parameter) {
    add_parameter(to_text(name, "a name"), parameter);
  }
};

std::vector<nn::Input> inputs_of_trace(const nb::dict& given) {
  std::vector<nn::Input> inputs;
  for (const auto [key, value] : given) {
    const std::string name = to_text(key, "an input's name");
    const auto& type = to_instance<TensorType>(value, fmt::format("input \"{}\"", name),
                                               "a type, such as ir.f32(n, 4)");
    if (std::ranges::count(type.shape, varying_size()) > 0)
      fail("input \"{}\" needs a symbol for each size that varies, not None", name);
    inputs.push_back({name, type});
  }
  return inputs;
}

/// `forward` takes the inputs, and gives the list of outputs and that of their names.
FunctionHandle trace_tree(const ModuleTree& self, const nb::dict& inputs, bool passes_weights,
                          nb::handle forward) {
  nn::Tracer tracer(self, inputs_of_trace(inputs),
                    passes_weights ? nn::Weights::Passed : nn::Weights::Bound);
  const Context::Loan loan(tracer);
  const ContextRef& context = loan.use().context();
  const Context::Call call(context);
  const nb::object given = call_back(forward, context->wrap(tracer.inputs()), "forward");
  std::vector<std::string> names;
  for (const nb::object& name : items_of(given[1]))
    names.push_back(to_text(name, "an output's name"));
  return FunctionHandle(tracer.finish(to_vars(loan.use(), given[0]), names));
}

nn::LoadOptions load_options(nb::handle prefix, nb::handle strict) {
  return {to_text(prefix, "prefix"), to_bool(strict, "strict")};
}

void load_arrays(const ModuleTree& self, const nb::dict& arrays, nb::handle prefix,
                 nb::handle strict) {
  nn::StateDict state;
  for (const auto [key, array] : arrays) {
    const std::string name = to_text(key, "a tensor's name");
    state.emplace(name, to_tensor(array, fmt::format("tensor \"{}\"", name)));
  }
  nn::load_state_dict(self, state, load_options(prefix, strict));
}

void load_file(const ModuleTree& self, nb::handle given, nb::handle prefix, nb::handle strict) {
  std::filesystem::path path;
  if (!nb::try_cast(given, path)) refuse("the path", "a string or a Path", given);
  nn::load_safetensors(self, path, load_options(prefix, strict));
}

}  // namespace

void define_models(nb::module_& module) {
  const auto any = [] { return nb::arg().none(); };
  nb::class_<ModuleTree>(module, "Model")
      .def(nb::init<const LayerHandle&>())
      .def("add_layer", &ModuleTree::add_layer)
      .def("add_parameter", &ModuleTree::add_weight)
      .def("trace", trace_tree)
      .def("load_state_dict", load_arrays, any(), any(), any())
      .def("load_safetensors", load_file, any(), any(), any());
  module.def(
      "manual_seed", [](nb::handle seed) { nn::manual_seed(to_integer(seed, "the seed")); },
      "seed"_a.none(),
      R"(Restarts the random numbers that new layers draw their parameters from.

Each thread has its own, which start from seed 0, so a program builds the same model every time.)");
}

}  // namespace supple::python
