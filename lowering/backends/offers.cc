// What the built-in back ends share: the checks and offers for GEMMs and convolutions.

#include "lowering/backends/offers.h"

#include <algorithm>

namespace supple::backends {
namespace {

/// By default cuBLAS gets a product only if one factor is a fixed matrix of this many elements. A
/// smaller one is bound by launches and memory, where a fused epilogue wins.
constexpr int64_t least_default_matrix = 512 * 512;

/// Any third input must have one element for each of `count` positions along the result's `axis`.
std::optional<Refusal> check_operands(const Chain& chain, int64_t axis, const Dim& count) {
  const TensorType& result = chain.results[0];
  if (result.dtype != DType::F32) return Refusal{fmt::format("it takes f32, not {}", result.dtype)};
  if (chain.inputs.size() < 3) return std::nullopt;
  const int64_t rank = std::max(chain.inputs[0].rank(), chain.inputs[1].rank());
  Shape added = chain.inputs[2].shape;
  added.insert(added.begin(), result.rank() - added.size(), 1);
  Shape per_channel(rank, 1);
  per_channel[axis < 0 ? rank + axis : axis] = count;
  if (added == per_channel) return std::nullopt;
  return Refusal{"what is added is not a bias"};
}

}  // namespace

Activation activation_of(const Chain& chain) {
  const Op& last = chain.links.back().op;
  if (last.is<ops::Relu>()) return Activation::Relu;
  if (last.is<ops::Sigmoid>()) return Activation::Sigmoid;
  return last.is<ops::Tanh>() ? Activation::Tanh : Activation::None;
}

Verdict consider_matmul(const Chain& chain) {
  if (auto refusal = check_operands(chain, -1, chain.inputs[1].dim(-1))) return *refusal;
  if (!chain.requested) {
    if (chain.in_loop) return Refusal{"by default, a step of a loop stays one fused kernel"};
    const auto is_large = [](const TensorType& factor) {
      return (factor.dim(-2) * factor.dim(-1)).constant().value_or(0) >= least_default_matrix;
    };
    if (!is_large(chain.inputs[0]) && !is_large(chain.inputs[1])) {
      return Refusal{fmt::format("by default, it takes a fixed matrix of at least {} elements",
                                 least_default_matrix)};
    }
  }
  return Offer{{static_cast<int64_t>(activation_of(chain))}};
}

ops::Sliding sliding_of(const Chain& chain) {
  ops::Sliding sliding = chain.links[0].op.as<ops::Conv>()->sliding;
  const size_t axes = chain.inputs[0].rank() - 2;
  sliding.strides.resize(axes, 1);
  sliding.dilations.resize(axes, 1);
  sliding.pad_before.resize(axes, 0);
  sliding.pad_after.resize(axes, 0);
  return sliding;
}

Verdict consider_convolution(const Chain& chain, const ops::Sliding& sliding) {
  if (auto refusal = check_operands(chain, 1, chain.inputs[1].dim(0))) return *refusal;
  if (sliding.strides.size() > 3) return Refusal{"it takes at most three spatial axes"};

  Shape integers{static_cast<int64_t>(activation_of(chain)),
                 chain.links[0].op.as<ops::Conv>()->groups};
  integers.insert(integers.end(), sliding.strides.begin(), sliding.strides.end());
  integers.insert(integers.end(), sliding.dilations.begin(), sliding.dilations.end());
  for (const Shape* pads : {&sliding.pad_before, &sliding.pad_after}) {
    for (const Dim& pad : *pads) {
      if (!Analyzer().proves(ge(pad, 0))) return Refusal{"its padding may be negative"};
      integers.push_back(pad);
    }
  }
  return Offer{integers};
}

}  // namespace supple::backends
