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

nb::str describe_signature(const Compiled& compiled) {
  auto list = [](const std::vector<vm::Port>& ports) {
    std::string text;
    for (const vm::Port& port : ports) text += (text.empty() ? "" : ", ") + describe(port);
    return text;
  };
  const vm::Program& program = compiled.executable.program();
  return to_str(
      fmt::format("<supple.Executable ({}) -> ({})>", list(program.inputs), list(program.outputs)));
}

nb::dict buckets_of(const Compiled& compiled) {
  nb::dict buckets;
  for (const auto& [name, sizes] : compiled.executable.program().buckets)
    buckets[to_str(name)] = sizes;
  return buckets;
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

}  // namespace

void define_executable(nb::module_& module) {
  define_port(module);
  nb::class_<Compiled>(module, "Executable", doc::executable)
      .def(
          "save",
          [](const Compiled& compiled, const fs::path& path) { compiled.executable.save(path); },
          "path"_a, nb::call_guard<WithoutGil>(), doc::save)
      .def_prop_ro(
          "inputs", [](const Compiled& compiled) { return compiled.executable.program().inputs; },
          nb::rv_policy::move, "The inputs, in the model's order.")
      .def_prop_ro(
          "outputs", [](const Compiled& compiled) { return compiled.executable.program().outputs; },
          nb::rv_policy::move, "The outputs, in the model's order.")
      .def_prop_ro("buckets", buckets_of,
                   "For each symbol with buckets, the sizes that have a specialized variant.")
      .def_ro("proof", &Compiled::proof,
              "The `ProofReport` of a compile with `prove=True`, or else None. It is not saved in "
              "the file.")
      .def("__getstate__", to_bytes)
      .def("__setstate__", from_bytes)
      .def("__repr__", describe_signature);
  module.def("load", load, "path"_a, nb::kw_only(), "mmap"_a = false, doc::load);
}

}  // namespace supple::python
