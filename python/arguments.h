#pragma once

#include <nanobind/nanobind.h>

#include <span>
#include <vector>

#include "python/device_arrays.h"
#include "vm/format/program.h"

namespace supple::python {

/// Puts the inputs of one function in its order, from the forms in which Python gives them.
class InputOrder {
 public:
  explicit InputOrder(std::span<const vm::Port> ports);

  /// From a dict, another mapping, a list or a tuple.
  std::vector<nanobind::object> of(nanobind::handle inputs) const;
  std::vector<nanobind::object> of(const nanobind::args& positional,
                                   const nanobind::dict& named) const;

 private:
  std::vector<nanobind::object> by_name(const nanobind::dict& inputs) const;
  [[noreturn]] void reject_names(const nanobind::dict& inputs) const;

  std::span<const vm::Port> ports_;
  std::vector<nanobind::str> names_;
};

/// Replaces `value` with what keeps the result's elements alive.
Datum datum_from(nanobind::object& value, const vm::Port& port, DeviceArrays& on_device);
nanobind::object to_python(const Datum& output, const std::string& name);

}  // namespace supple::python
