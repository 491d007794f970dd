#pragma once

#include "ir/module.h"
#include "transforms/remarks.h"
#include "transforms/size_hints.h"

/// The passes that need no target. Each gives a function with the same signature and results, and
/// its source opens with its rule and an example. Those that users call with their own sizes are in
/// buckets.h, and offloading is in offload/partition.h.
namespace supple {

// simplify/

/// Gives an operator's results, as the interpreter's `evaluate` does.
using Evaluator = std::function<std::vector<Tensor>(const Op&, const std::vector<Tensor>&)>;

/// Evaluates operators whose arguments are all constants, unless that would bloat them.
Function fold_constants_with(const Function& function, const Evaluator& evaluator);
/// The same, with the interpreter.
Function fold_constants(const Function& function);
/// Merges and cancels transposes, reshapes and slices, and drops operators that change nothing.
Function simplify_graph(const Function& function);
Function eliminate_common_subexpressions(const Function& function);
/// Also drops results of branches and loops that nothing uses.
Function eliminate_dead_code(const Function& function);
/// Turns batch norms into a scale and a shift, and moves such scales into the weights before them.
Function fold_batch_norms(const Function& function);
/// Turns a product of constant weights with rows that are looked up in a small constant table, as
/// embeddings are, into a lookup in the product of the two.
Function tabulate_products(const Function& function, const Evaluator& evaluator);
/// Turns the products of one value with several constant matrices, such as those that give queries,
/// keys and values, into slices of one product. Biases are joined too.
Function merge_sibling_products(const Function& function);
/// Moves a slice or an index back through the operators that treat its positions independently.
Function hoist_slices(const Function& function);
/// Defines a constant that several blocks have just once, at the start of the function.
Function share_constants(const Function& function);

enum class WeightFormat : uint8_t { Int8, Int4 };
/// Throws Error unless `name` is "int8" or "int4".
WeightFormat weight_format_named(const std::string& name);
struct QuantizeOptions {
  WeightFormat format = WeightFormat::Int8;
  /// Whether tensors may have been padded to a bucket.
  bool pads = false;
};
/// Rounds the constant weights of large products, and their activations. Unlike the other passes,
/// it changes the results.
Function quantize_weights(const Function& function, const QuantizeOptions& options,
                          const Remarks& remarks = {});

// loops/

/// Turns an array that a loop fills and that is then stacked into a stacked result of that loop.
/// Any other Stack becomes a loop of its own, so that none is left.
Function stack_arrays(const Function& function);
/// Makes a Concat that adds to a carried tensor take amortised time for what it adds alone.
Function grow_in_place(const Function& function);
/// Moves what does not change between iterations out of loops.
Function hoist_loop_invariants(const Function& function, const Remarks& remarks = {});
/// Turns the products of one value with several matrices from outside a loop into slices of one
/// product. The matrices are joined before the loop.
Function merge_products_in_loops(const Function& function);
/// Turns a product with `x[t]` in each iteration into one product over all of `x`, before the loop.
Function hoist_sequence_products(const Function& function, const Remarks& remarks = {});
/// Where a loop's step keeps its results only for the rows that a mask selects, as in a recurrent
/// layer with sequence lengths, computes only those rows.
Function skip_ended_rows(const Function& function, const SizeHints& hints);

// modules/ act on all functions together.

/// Gives each state tensor that is appended to its growing axis, and makes that take amortised time
/// for what is added alone. It changes the order of that tensor's axes in the signatures.
Module grow_state(const Module& module, const Remarks& remarks = {});
/// For a CPU: makes a scatter into a state tensor change that where it lies.
Module overwrite_state(Module module, const Remarks& remarks = {});
/// Makes equal constants of several functions share their memory.
Module share_weights(Module module);

// masking/

/// Where the results are proved not to depend on the positions that a mask hides, runs the rows of
/// a batch in groups of similar length. With `keeps_whole`, a batch without padding runs in a copy
/// of the function instead, which buckets can specialize.
Function skip_padding(const Function& function, bool keeps_whole, const SizeHints& hints,
                      const Remarks& remarks = {});
/// Whether some tensor has the shape of a mask. It is a quick test, and proves nothing.
bool may_have_mask(const Function& function);

// fusion/ decides what the kernels are.

/// Replaces each operator that has stages with one Compute per stage.
Function expand_definitions(const Function& function);
/// Reorders the axes of each Compute so that vectors run along the best one: a convolution's
/// channels come last, and what follows keeps that order. Each is followed by the transpose that
/// undoes this, which fusion then folds into its readers.
Function choose_layouts(const Function& function, const SizeHints& hints,
                        const Remarks& remarks = {});
/// Merges Computes where that repeats no real work.
Function fuse(const Function& function, const SizeHints& hints, const Remarks& remarks = {});
/// Where a fused Compute joins the results of reductions, such as convolutions, makes it a Concat
/// of Computes that each do one of them. Scheduling lets those write straight into its result. It
/// splits one that joins very many tensors too.
Function split_concatenations(const Function& function, const SizeHints& hints);

// memory/

/// Turns each CallKernel into a Launch that writes to explicit memory. What ends up in a result of
/// the function, a loop's stacked result or an array that a counted loop fills is written there in
/// the first place. A loop's carried values alternate between two buffers.
Function pass_destinations(const Function& function, bool has_device = false);
/// Lets a kernel put a result in place of an input that it reads element by element, and that
/// nothing needs afterwards.
Function overwrite_dead_inputs(const Function& function);
/// Moves allocations into an arena, where those that are never live together share space. Sizes
/// that the inputs' shapes don't give open a further region once they are known. What outlives an
/// iteration of its loop, or is made by a lambda, stays on the heap.
Function plan_memory(const Function& function, const SizeHints& hints);

}  // namespace supple
