#pragma once

#include <nanobind/nanobind.h>

#include <optional>
#include <vector>

#include "vm/format/program.h"

namespace supple::python {

/// Reads the objects with a `__cuda_array_interface__` that one call is given.
class DeviceArrays {
 public:
  // These refer to the elements of `value`, or give nothing if it has no such interface. They throw
  // Error unless it is dense.
  std::optional<Tensor> view_input(nanobind::handle value, const vm::Port& port);
  std::optional<Tensor> view_output(nanobind::handle value, const vm::Port& port);

  /// Where work on those arrays may still be in progress.
  const std::vector<void*>& streams() const { return streams_; }

 private:
  std::optional<Tensor> view(nanobind::handle value, const vm::Port& port, bool is_output);
  Tensor read(const nanobind::dict& interface, DType expected, bool is_output);

  std::vector<void*> streams_;
};

}  // namespace supple::python
