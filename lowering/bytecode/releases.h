#pragma once

#include <unordered_map>
#include <unordered_set>

#include "ir/function.h"

namespace supple {

/// When the VM can let go of each value that may own memory on the heap.
class Releases {
 public:
  /// `state` are the parameters that have owners.
  Releases(const Block& body, const Vars& state);

  /// The values of the same block that nothing after this binding uses.
  const Vars& after(const Binding& binding) const { return find(&binding); }
  /// The results that the block makes, which are done with once they are passed on.
  const Vars& after(const Block& block) const { return find(&block); }

 private:
  const Vars& find(const void* place) const;
  void find_owners(const Block& block);
  /// `dying` are values from outside that nothing uses after the block.
  void plan(const Block& block, const Vars& dying = {});

  std::unordered_set<Var> owners_;
  /// The owners that may hold a part of the state.
  std::unordered_set<Var> from_state_;
  std::unordered_map<const void*, Vars> released_;
};

}  // namespace supple
