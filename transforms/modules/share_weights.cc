// Makes the equal constants of a module's functions one tensor in memory.
//
//   fn encode:  w = constant(value=W)           fn encode:  w = constant(value=W)
//   fn decode:  w = constant(value=copy)   =>   fn decode:  w = constant(value=W)
//
// It runs between passes. A weight then takes its memory once, and later passes can tell by its
// address that they have already packed it.

#include <unordered_set>

#include "ir/rewriter.h"
#include "transforms/passes.h"

namespace supple {
namespace {

/// Smaller ones are not worth rebuilding a function for.
constexpr int64_t least_shared_bytes = 4096;

}  // namespace

Module share_weights(Module module) {
  if (module.functions.size() < 2) return module;
  std::unordered_set<Op> known;
  for (Function& function : module.functions) {
    std::unordered_map<const Binding*, Tensor> copies;
    for_each_binding(*function.body, [&](const Binding& binding) {
      const auto* constant = binding.op.as<ops::Constant>();
      if (constant == nullptr || constant->value.bytes() < least_shared_bytes) return;
      const Tensor& first = known.insert(binding.op).first->as<ops::Constant>()->value;
      if (first.data() != constant->value.data()) copies.emplace(&binding, first);
    });
    if (copies.empty()) continue;
    function = rewrite(function, [&](Rewriter& rewriter, const Call& call) -> Replacement {
      const auto found = copies.find(&call.original);
      if (found == copies.end()) return unchanged;
      return Vars{rewriter.builder().constant(found->second)};
    });
  }
  return module;
}

}  // namespace supple
