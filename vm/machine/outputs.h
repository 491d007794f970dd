#pragma once

#include <memory>
#include <span>
#include <vector>

#include "vm/cuda/queue.h"
#include "vm/format/program.h"
#include "vm/memory/memory.h"

namespace supple::vm {

/// Gets one call's outputs from the registers to the caller, copying only those that were not
/// computed in their place.
class Outputs {
 public:
  /// All four outlive this object. `device` is null on the CPU; otherwise an output on the host is
  /// filled only when the device's call ends.
  Outputs(const Program& program, std::span<const int64_t> registers, Memory& memory,
          cuda::Queue* device);

  /// Starts a call that gives these.
  void begin(std::span<const Port> ports) { ports_ = ports; }

  /// Makes this call write to the caller's memory. Throws Error if that can't be right for any
  /// sizes, or if it overlaps itself or one of `inputs`.
  void supply(std::span<const Tensor> outputs, std::span<const Port> input_ports,
              std::span<const Tensor> inputs);
  /// Where to compute `output`.
  Held place(size_t output, int64_t bytes);

  /// Ends a call whose outputs were supplied.
  void fill_supplied();
  /// These end any other call. The results share memory with nothing else.
  Tensor take_tensor(size_t output);
  Datum take_array(size_t output, const Held& array);

  /// Forgets the call.
  void clear();

 private:
  struct Place {
    std::shared_ptr<void> fresh;
    Owner interim;
    bool direct = false;  ///< kernels can write to the supplied memory
  };

  int64_t size_of_axis(const Axis& axis) const;
  std::vector<int64_t> shape_of(const Port& port) const;
  std::byte* source_of(size_t output) const;
  bool would_be_overwritten(size_t output) const;
  void deliver(const Tensor& target, const std::byte* source);
  Tensor copy_of(DType dtype, std::vector<int64_t> shape, const std::byte* source);
  std::vector<Tensor> copy_list(DType dtype, const Held& array);

  std::span<const Port> ports_;
  std::span<const int64_t> registers_;
  Memory& memory_;
  cuda::Queue* device_;
  std::span<const Tensor> supplied_;
  std::vector<Place> places_;
};

/// Throws Error unless `count` is the number of `ports`.
void check_output_count(std::span<const Port> ports, size_t count);

}  // namespace supple::vm
