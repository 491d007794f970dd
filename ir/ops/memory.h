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

  Attributes attributes() { return {{"kernel", &kernel}, {"symbols", &symbols}}; }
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

  Attributes attributes() { return {{"dtype", &dtype}, {"shape", &shape}}; }
  std::vector<Type> infer(Definition& d) const;
};

/// Uninitialised bytes that a VM keeps between calls. They last until this binding runs again.
struct Arena {
  static constexpr auto name = "arena";
  static constexpr Effect effect = Effect::Mutates;
  Dim bytes;

  Attributes attributes() { return {{"bytes", &bytes}}; }
  std::vector<Type> infer(Definition& d) const;
};

/// (tensor, more): the two joined along axis 0. It reserves room to grow, so that extending its
/// result again copies only what is added.
struct Extend {
  static constexpr auto name = "extend";

  std::vector<Type> infer(Definition& d) const;
};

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

  std::vector<Type> infer(Definition& d) const;
};

/// (tensor): the same elements, on the heap. It copies them unless they are there already.
/// Append, and a function's results, do so by themselves.
struct Keep {
  static constexpr auto name = "keep";
  static constexpr Effect effect = Effect::Mutates;

  std::vector<Type> infer(Definition& d) const;
};

}  // namespace supple::ops
