#pragma once

#include <set>
#include <string>
#include <vector>

#include "arith/premises.h"
#include "ir/kernel.h"

namespace supple::proofs {

/// A statement that encloses or precedes a point in a kernel, and the fact that it gives there.
struct Step {
  const loops::Stmt* statement;
  Premise premise;

  const loops::For* loop() const { return statement->as<loops::For>(); }
};
using Path = std::vector<Step>;

/// A load or a store. An access through a window is listed again for the window's source.
struct Access {
  int64_t buffer;
  Dim offset;
  bool writes;
  Path path;
  /// Whether its offset depends on an index that comes from data.
  bool guarded;
  /// As in a Store.
  std::optional<Fn> atomic;
};

struct KernelAccesses {
  /// In the order of the program.
  std::vector<Access> accesses;
  /// The path to each LetIndex, which is its last step.
  std::vector<Path> definitions;
};

/// `renaming` gives other names to some of the kernel's symbols.
KernelAccesses find_accesses(const loops::Kernel& kernel, const Substitution& renaming);

/// The symbols that the kernel takes or introduces.
Shape symbols_of(const loops::Kernel& kernel);

/// Appends primes to `name` until it is not in `taken`, and adds it there.
Dim unused_symbol(std::string name, std::set<std::string>& taken);

}  // namespace supple::proofs
