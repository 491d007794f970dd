#pragma once

#include <variant>

#include "ir/ops/layers.h"
#include "ir/ops/pointwise.h"
#include "transforms/offload.h"
#include "vm/libraries/functions.h"

/// The built-in back ends, and what their offers have in common.
namespace supple::backends {

Backend onednn();
Backend cublas();
Backend cudnn();

using vm::libraries::Activation;
using Verdict = std::variant<Offer, Refusal>;

/// About a microsecond of one core, which is what a library takes to look at a call.
inline constexpr int64_t call_cost = 1 << 15;

Activation activation_of(const Chain& chain);
/// Of a chain that starts with a Conv, with every list at its full length.
ops::Sliding sliding_of(const Chain& chain);

Verdict consider_matmul(const Chain& chain);
Verdict consider_convolution(const Chain& chain, const ops::Sliding& sliding);

}  // namespace supple::backends
