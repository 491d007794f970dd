#pragma once

#include <functional>
#include <vector>

#include "ir/block_builder.h"
#include "transforms/buckets.h"
#include "transforms/buckets/padding_proof.h"

namespace supple {

/// Applies `change` to a tensor, or to each tensor in an array.
Var map_tensors(BlockBuilder& builder, const Var& value,
                const std::function<Var(const Var&)>& change);

/// A function, made ready to run at larger sizes than its inputs have.
class Padding {
 public:
  /// `facts` hold on entry. Throws Error if a pad value does not fit, or the proof fails.
  Padding(const Function& function, const Buckets& buckets, const Analyzer& facts);

  /// When the model's checks on sizes let it run at this bucket.
  Cond allows(const SymbolValues& bucket) const;
  /// Emits the sizes before padding as tensors. Emitted outside of a variant, they are data to it.
  Vars emit_true_sizes(BlockBuilder& builder) const;
  /// Pads the inputs, runs the function and trims its results. The first and the last are each in a
  /// branch, which an exact match skips, and which keeps them out of the function's kernels.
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

  /// After the inputs, it takes each step's true size.
  Function function_;
  /// The scalar that pads each input.
  std::vector<Tensor> fills_;
  std::vector<Step> steps_;
};

}  // namespace supple
