#include "lowering/backends/registry.h"

#include <algorithm>
#include <numeric>

#include "ir/ops/layers.h"
#include "ir/ops/pointwise.h"
#include "vm/libraries/functions.h"

namespace supple {
namespace {

using vm::libraries::Activation;
using Verdict = std::variant<Offer, Refusal>;

/// About a microsecond of one core, which is what a library takes to look at a call.
constexpr int64_t call_cost = 1 << 15;
/// By default cuBLAS gets a product only if one factor is a fixed matrix of this many elements. A
/// smaller one is bound by launches and memory, where a fused epilogue wins.
constexpr int64_t least_default_matrix = 512 * 512;

Activation activation_of(const Chain& chain) {
  const Op& last = chain.links.back().op;
  if (last.is<ops::Relu>()) return Activation::Relu;
  if (last.is<ops::Sigmoid>()) return Activation::Sigmoid;
  return last.is<ops::Tanh>() ? Activation::Tanh : Activation::None;
}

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

/// With every list at its full length.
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

Verdict consider_channels_last(const Chain& chain) {
  Verdict answer = consider_convolution(chain, sliding_of(chain));
  if (auto* offer = std::get_if<Offer>(&answer)) {
    Offer::Order& order = offer->result_order;
    order.resize(chain.inputs[0].rank());
    std::iota(order.begin(), order.end(), 0);
    std::rotate(order.begin() + 1, order.begin() + 2, order.end());
    offer->input_orders = {order};
  }
  return answer;
}

/// cuDNN pads both sides alike, so it gets an image that has any other padding already.
Verdict consider_for_cudnn(const Chain& chain) {
  if (activation_of(chain) != Activation::None && chain.inputs.size() < 3) {
    return Refusal{"it applies an activation only after a bias"};
  }
  const ops::Sliding sliding = sliding_of(chain);
  if (sliding.pad_before == sliding.pad_after) return consider_convolution(chain, sliding);
  if (Verdict usual = consider_convolution(chain, sliding); std::holds_alternative<Refusal>(usual))
    return usual;
  const Shape none(sliding.strides.size());
  auto offer = std::get<Offer>(
      consider_convolution(chain, {sliding.strides, sliding.dilations, none, none}));
  offer.zeros_before = sliding.pad_before;
  offer.zeros_after = sliding.pad_after;
  for (Shape* zeros : {&offer.zeros_before, &offer.zeros_after})
    zeros->insert(zeros->begin(), 2, 0);
  return offer;
}

}  // namespace

std::vector<Backend> builtin_backends() {
  namespace functions = vm::libraries;
  const Pattern::Step matmul{{ops::MatMul::name}};
  const Pattern::Step conv{{ops::Conv::name}};
  const Pattern::Step bias{{ops::Add::name}, true};
  const Pattern::Step relu{{ops::Relu::name}, true};
  const Pattern::Step activation{{ops::Relu::name, ops::Sigmoid::name, ops::Tanh::name}, true};
  constexpr bool symbolic = true;
  return {
      {"onednn",
       "cpu",
       {{functions::matmul, {matmul, bias, activation}, symbolic, consider_matmul},
        {functions::conv_channels_last,
         {conv, bias, activation},
         symbolic,
         consider_channels_last}},
       call_cost},
      // A bias would cost cuBLAS a launch, and costs the generated kernel that follows nothing.
      {"cublas", "cuda", {{functions::matmul, {matmul}, symbolic, consider_matmul}}, call_cost},
      {"cudnn",
       "cuda",
       {{functions::conv, {conv, bias, relu}, symbolic, consider_for_cudnn}},
       call_cost},
  };
}

}  // namespace supple
