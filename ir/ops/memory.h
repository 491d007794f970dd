#pragma once

#include "ir/op.h"

/// The operators of a lowered graph: kernels, and the memory that they work in.
namespace supple::ops {

/// (inputs...): the kernel's outputs, as new tensors.
struct CallKernel {
  static constexpr auto name = "call_kernel";
  std::shared_ptr<const loops::Kernel> kernel;
  /// A value for each of the kernel's symbols.
  Shape symbols;
  /// Pairs of the kernel's buffers, an input and then an output, that may be the same memory.
  std::vector<int64_t> overwritable;
  /// The kernel fills only part of its first output. One more argument gives the rest.
  bool continues = false;

  Attributes attributes() {
    return {{"kernel", &kernel},
            {"symbols", &symbols},
            {"overwritable", &overwritable},
            {"continues", &continues}};
  }
  std::vector<Type> infer(Definition& d) const;
};

/// (inputs..., outputs...): runs the kernel, which fills the outputs.
struct Launch : CallKernel {
  static constexpr auto name = "launch";
  static constexpr Effect effect = Effect::Mutates;

  std::vector<Type> infer(Definition& d) const;
};

/// (tensor): part of the argument's memory as another tensor.
struct View {
  static constexpr auto name = "view";
  DType dtype = DType::F32;
  Shape shape;
  Dim byte_offset;

  Attributes attributes() {
    return {{"dtype", &dtype}, {"shape", &shape}, {"byte_offset", &byte_offset}};
  }
  std::vector<Type> infer(Definition& d) const;
};

/// An uninitialised tensor on the heap.
struct Allocate {
  static constexpr auto name = "allocate";
  static constexpr Effect effect = Effect::Mutates;
  DType dtype = DType::F32;
  Shape shape;
  /// If it is not negative, this is the memory of that result of the function, which a caller may
  /// supply.
  int64_t output = -1;
  /// It is for host code, in a function that is placed on a device.
  bool on_host = false;

  Attributes attributes() {
    return {{"dtype", &dtype}, {"shape", &shape}, {"output", &output}, {"on_host", &on_host}};
  }
  std::vector<Type> infer(Definition& d) const;
};

/// Uninitialised bytes that a VM keeps between calls. They last until their slot is taken again.
struct Arena {
  static constexpr auto name = "arena";
  static constexpr Effect effect = Effect::Mutates;
  Dim bytes;
  int64_t slot = 0;

  Attributes attributes() { return {{"bytes", &bytes}, {"slot", &slot}}; }
  std::vector<Type> infer(Definition& d) const;
};

/// (tensor, more): the two joined along axis 0. It reserves room to grow, so that extending its
/// result again copies only what is added.
struct Extend {
  static constexpr auto name = "extend";

  std::vector<Type> infer(Definition& d) const;
};

/// (base, offsets, updates): as a Scatter that replaces. The VM runs it, on a CPU alone, and
/// changes a state's tensor where it lies if nothing else needs the old value.
struct Overwrite {
  static constexpr auto name = "overwrite";

  std::vector<Type> infer(Definition& d) const;
};

/// Whether the VM finds the memory of the operator's result, which may be its first argument's.
inline bool updates_in_place(const Op& op) { return op.is<Extend>() || op.is<Overwrite>(); }

/// (inputs..., outputs...): runs host code, which fills the outputs.
struct RunBuiltin {
  static constexpr auto name = "run_builtin";
  static constexpr Effect effect = Effect::Mutates;
  int64_t builtin = 0;
  Shape integers;

  Attributes attributes() { return {{"builtin", &builtin}, {"integers", &integers}}; }
  std::vector<Type> infer(Definition& d) const;
};

/// (destination, source)
struct Copy {
  static constexpr auto name = "copy";
  static constexpr Effect effect = Effect::Mutates;
  /// The source is on the host, and the destination on a device.
  bool to_device = false;

  Attributes attributes() { return {{"to_device", &to_device}}; }

  std::vector<Type> infer(Definition& d) const;
};

}  // namespace supple::ops
