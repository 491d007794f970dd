#pragma once

#include <algorithm>

#include "lowering/kernels/choices.h"
#include "lowering/kernels/loop_builder.h"
#include "support/target.h"

namespace supple {

/// A Compute and its arguments, with symbols that are named by their position alone.
struct KernelKey {
  Op compute;
  Sources sources;
  Placement placement;
  Shape symbols;

  bool operator==(const KernelKey& other) const {
    return compute == other.compute && placement == other.placement &&
           std::ranges::equal(sources, other.sources, [](const Source& a, const Source& b) {
             return a.type == b.type && a.constant == b.constant;
           });
  }
  struct Hash {
    size_t operator()(const KernelKey& key) const { return key.compute.hash(); }
  };

  loops::Cost cost() const;
};

/// Also gives, in `values`, the graph's symbol for each of the key's.
KernelKey key_of(const Op& compute, Sources sources, const Placement& placement, Shape& values);

loops::Kernel schedule_for_cpu(const KernelKey& key, const Target& target, Choices& choices);

}  // namespace supple
