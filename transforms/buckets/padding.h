#pragma once

#include <functional>
#include <vector>

#include "ir/block_builder.h"
#include "transforms/buckets.h"
#include "transforms/padding/padding_proof.h"

namespace supple {

/// Applies `change` to a tensor, or to each tensor in an array.
Var map_tensors(BlockBuilder& builder, const Var& value,
                const std::function<Var(const Var&)>& change);

/// Emits the variants of a function that run on padded inputs.
class Padding {
 public:
  /// `facts` hold on entry. Throws Error if a pad value does not fit, or the proof fails.
  Padding(const Function& function, const Buckets& buckets, const Analyzer& facts);

  /// The condition under which the model's checks on sizes pass both before and after padding.
  Cond allows(const SymbolValues& bucket) const;
  /// Emits the sizes before padding as tensors. Call it outside the variants, which then load them
  /// as data and keep their static shapes.
  Vars emit_true_sizes(BlockBuilder& builder) const;
  /// Pads the inputs, runs the function and trims its results. Padding and trimming are in
  /// branches, so an exact match skips them, and fusion keeps them out of the function's kernels.
  Vars emit_variant(BlockBuilder& builder, const Vars& inputs, const Vars& true_sizes,
                    const SymbolValues& bucket) const;

 private:
  /// The symbols are padded one after the other, each with a proof of its own.
  struct Step {
    /// The name that the buckets go by. The model may tie it to another symbol, `size`.
    std::string name;
    Dim size;
    Cond needs;
    std::vector<std::vector<PaddedAxis>> padded_axes;
  };

  void add_step(const std::string& name, const Dim& size, bool trusted);
  /// The padded sizes after the first `count` steps.
  Substitution sizes_after(size_t count, const SymbolValues& bucket) const;
  Var pad(BlockBuilder& builder, const Var& value, size_t input, const SymbolValues& bucket) const;
  Var trim(BlockBuilder& builder, const Var& value, size_t result,
           const SymbolValues& bucket) const;

  /// Its parameters are the inputs, and then each step's size before padding.
  Function function_;
  /// The scalar that pads each input.
  std::vector<Tensor> fills_;
  std::vector<Step> steps_;
};

}  // namespace supple
