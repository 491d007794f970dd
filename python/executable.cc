#include "python/executable.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "python/docstrings.h"
#include "python/gil.h"
#include "python/module.h"
#include "vm/format/file_format.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace supple::python {
namespace {

namespace fs = std::filesystem;

std::string describe(const vm::Port& port) { return port.name + ": " + port.type_text(); }

std::vector<vm::Port> copy_of(std::span<const vm::Port> ports) {
  return {ports.begin(), ports.end()};
}

nb::str describe_functions(const Compiled& compiled) {
  const vm::Program& program = compiled.executable.program();
  std::string text;
  for (const vm::FunctionInfo& function : program.functions) {
    if (!text.empty()) text += "; ";
    text += (program.functions.size() > 1 ? function.name : "") + describe_signature(function);
  }
  if (!program.state.empty())
    text += fmt::format(", with {} state tensor{}", program.state.size(),
                        program.state.size() == 1 ? "" : "s");
  return to_str(fmt::format("<supple.Executable {}>", text));
}

nb::dict buckets_of(const Compiled& compiled) {
  nb::dict buckets;
  for (const vm::FunctionInfo& function : compiled.executable.program().functions) {
    for (const auto& [name, sizes] : function.buckets) buckets[to_str(name)] = sizes;
  }
  return buckets;
}

/// What a caller sees of a function.
struct PublicSignature {
  std::vector<vm::Port> inputs;
  std::vector<vm::Port> outputs;
  std::string text;
};

PublicSignature signature_of(const vm::FunctionInfo& function) {
  return {copy_of(function.inputs()), copy_of(function.outputs()), describe_signature(function)};
}

nb::dict functions_of(const Compiled& compiled) {
  nb::dict functions;
  for (const vm::FunctionInfo& function : compiled.executable.program().functions)
    functions[to_str(function.name)] = signature_of(function);
  return functions;
}

std::vector<vm::Port> state_of(const Compiled& compiled) {
  std::vector<vm::Port> ports;
  for (const vm::StateInfo& tensor : compiled.executable.program().state)
    ports.push_back(tensor.port);
  return ports;
}

std::string numpy_name(const vm::Port& port) {
  const std::string name(name_of(port.dtype));
  if (port.dtype == DType::Bool) return name;
  const char* kind = port.dtype == DType::BF16       ? "bfloat"
                     : is_float(port.dtype)          ? "float"
                     : is_signed_integer(port.dtype) ? "int"
                                                     : "uint";
  return kind + std::to_string(8 * size_of(port.dtype));
}

nb::object shape_of(const vm::Port& port) {
  if (port.any_rank) return nb::none();
  nb::list shape;
  for (const vm::Axis& axis : port.axes)
    shape.append(axis.size >= 0 ? nb::object(nb::int_(axis.size)) : to_str(axis.text));
  return nb::tuple(shape);
}

const char* kind_of(const vm::Port& port) {
  if (!port.array) return "tensor";
  if (port.array == ArrayForm::List) return "list";
  return port.array == ArrayForm::Optional ? "optional" : "optional_list";
}

/// The content of its file.
nb::bytes to_bytes(const Compiled& compiled) {
  const vm::Program& program = compiled.executable.program();
  std::string content;
  {
    const WithoutGil released;
    vm::write_program(program, [&](std::string_view part) { content += part; });
  }
  return nb::bytes(content.data(), content.size());
}

void from_bytes(Compiled& compiled, const nb::bytes& content) {
  new (&compiled) Compiled{Executable(vm::copy_program({content.c_str(), content.size()}))};
}

Compiled load(const fs::path& path, bool mmap) {
  return {[&] {
    const WithoutGil released;
    return Executable::load(path, {.mmap = mmap});
  }()};
}

void define_port(nb::module_& module) {
  nb::class_<vm::Port>(module, "Port", "Describes one input or output of an `Executable`.")
      .def_prop_ro(
          "name", [](const vm::Port& port) { return to_str(port.name); },
          "The name that the model gives it.")
      .def_prop_ro("dtype", numpy_name, "The element type, by its NumPy name, such as `float32`.")
      .def_prop_ro("shape", shape_of,
                   "An int for each fixed axis, and a string such as `2*n + 1` for each dynamic "
                   "one. None if the rank is unknown.")
      .def_prop_ro("kind", kind_of,
                   "Whether it is a tensor, an ONNX sequence (`list`), an optional tensor or an "
                   "optional sequence.")
      .def("__repr__",
           [](const vm::Port& port) { return to_str("<supple.Port " + describe(port) + ">"); });
}

void define_signature(nb::module_& module) {
  nb::class_<PublicSignature>(module, "Signature",
                              "The inputs and outputs of one function, without its state.")
      .def_ro("inputs", &PublicSignature::inputs, nb::rv_policy::copy,
              "The inputs, in the model's order.")
      .def_ro("outputs", &PublicSignature::outputs, nb::rv_policy::copy,
              "The outputs, in the model's order.")
      .def("__repr__", [](const PublicSignature& signature) {
        return to_str("<supple.Signature " + signature.text + ">");
      });
}

}  // namespace

std::string describe_signature(const vm::FunctionInfo& function) {
  auto list = [](std::span<const vm::Port> ports) {
    std::string text;
    for (const vm::Port& port : ports) text += (text.empty() ? "" : ", ") + describe(port);
    return text;
  };
  return fmt::format("({}) -> ({})", list(function.inputs()), list(function.outputs()));
}

void define_executable(nb::module_& module) {
  define_port(module);
  define_signature(module);
  nb::class_<Compiled>(module, "Executable", doc::executable)
      .def(
          "save",
          [](const Compiled& compiled, const fs::path& path) { compiled.executable.save(path); },
          "path"_a, nb::call_guard<WithoutGil>(), doc::save)
      .def_prop_ro(
          "inputs",
          [](const Compiled& compiled) {
            return copy_of(compiled.executable.program().function().inputs());
          },
          nb::rv_policy::move,
          "The inputs of `main`, or of the only function, in the model's order.")
      .def_prop_ro(
          "outputs",
          [](const Compiled& compiled) {
            return copy_of(compiled.executable.program().function().outputs());
          },
          nb::rv_policy::move, "The outputs of that function, in the model's order.")
      .def_prop_ro("functions", functions_of, "The `Signature` of each function, by its name.")
      .def_prop_ro("state", state_of, nb::rv_policy::move,
                   "The tensors of a `State`, each as the input that it feeds.")
      .def_prop_ro("buckets", buckets_of,
                   "For each symbol with buckets, the sizes that have a specialized variant.")
      .def_ro("proof", &Compiled::proof,
              "The `ProofReport` of a compile with `prove=True`, or else None. It is not saved in "
              "the file.")
      .def("__getstate__", to_bytes)
      .def("__setstate__", from_bytes)
      .def("__repr__", describe_functions);
  module.def("load", load, "path"_a, nb::kw_only(), "mmap"_a = false, doc::load);
}

}  // namespace supple::python
