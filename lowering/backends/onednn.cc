// oneDNN takes GEMMs and channels-last convolutions, each with a bias and an activation.

#include <algorithm>
#include <numeric>

#include "lowering/backends/offers.h"

namespace supple::backends {
namespace {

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

}  // namespace

Backend onednn() {
  const Pattern::Step bias{{ops::Add::name}, true};
  const Pattern::Step activation{{ops::Relu::name, ops::Sigmoid::name, ops::Tanh::name}, true};
  const Pattern matmul{.function = vm::libraries::matmul,
                       .steps = {Pattern::Step{{ops::MatMul::name}}, bias, activation},
                       .takes_symbols = true,
                       .consider = consider_matmul};
  const Pattern conv{.function = vm::libraries::conv_channels_last,
                     .steps = {Pattern::Step{{ops::Conv::name}}, bias, activation},
                     .takes_symbols = true,
                     .consider = consider_channels_last};
  return {"onednn", "cpu", {matmul, conv}, call_cost};
}

}  // namespace supple::backends
