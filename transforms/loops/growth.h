#pragma once

#include <optional>
#include <unordered_map>

#include "ir/rewriter.h"
#include "transforms/dataflow.h"

/// Tensors that are appended to, in a loop or from call to call.
namespace supple {

/// The axis along which each growing value grows.
using GrowthAxes = std::unordered_map<Var, int64_t>;

/// Whether `next` is `start`, or a prefix of it, with more appended along `axis`, on some way
/// through the branches and loops between them. If so, it notes the values on the way in `axes`.
bool trace_growth(const Dataflow& flow, const Var& start, const Var& next, int64_t axis,
                  GrowthAxes& axes);
/// The same for any axis, which it gives.
std::optional<int64_t> trace_growth(const Dataflow& flow, const Var& start, const Var& next,
                                    GrowthAxes& axes);

/// A growing tensor is stored with that axis first.
Var to_stored_order(BlockBuilder& b, const Var& value, int64_t axis);
Var from_stored_order(BlockBuilder& b, const Var& stored, int64_t axis);

/// The rule that extends these values in their stored order. The rest of the graph sees a
/// transpose of that, which fuses into whatever reads it. `axes` must outlive it.
Rewriter::Rule growing_in_place(const GrowthAxes& axes);

}  // namespace supple
