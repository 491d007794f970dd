#include "frontends/nn/transformer.h"

#include "frontends/nn/building.h"

namespace supple::nn {

TransformerLayer::TransformerLayer(int64_t d_model, int64_t nhead,
                                   const TransformerOptions& options, bool has_memory)
    : width_(positive("d_model", d_model)),
      heads_(nhead),
      options_(options),
      widen_(d_model, positive("dim_feedforward", options.dim_feedforward), {.bias = options.bias}),
      narrow_(options.dim_feedforward, d_model, {.bias = options.bias}) {
  const MultiheadAttentionOptions attention{options.bias, options.batch_first};
  add_module("self_attn", attentions_.emplace_back(d_model, nhead, attention));
  if (has_memory) add_module("multihead_attn", attentions_.emplace_back(d_model, nhead, attention));
  add_module("linear1", widen_);
  add_module("linear2", narrow_);
  const LayerNormOptions norm{.eps = options.layer_norm_eps, .bias = options.bias};
  for (size_t block = 0; block <= attentions_.size(); ++block)
    add_module(fmt::format("norm{}", block + 1), norms_.emplace_back(d_model, norm));
}

Value TransformerLayer::residual(const Value& x, const LayerNorm& norm,
                                 const std::function<Value(const Value&)>& block) const {
  return options_.norm_first ? x + block(norm(x)) : norm(x + block(x));
}

Value TransformerLayer::self_attention_block(const Value& x, const AttentionMasks& masks) const {
  return residual(x, norms_[0], [&](const Value& h) { return attentions_[0](h, h, h, masks); });
}

Value TransformerLayer::memory_block(const Value& x, const Value& memory,
                                     const AttentionMasks& masks) const {
  return residual(x, norms_[1],
                  [&](const Value& h) { return attentions_[1](h, memory, memory, masks); });
}

Value TransformerLayer::feed_forward_block(const Value& x) const {
  return residual(x, norms_.back(),
                  [&](const Value& h) { return narrow_(options_.activation(widen_(h))); });
}

Value TransformerEncoderLayer::forward(Value x) const { return (*this)(x, AttentionMasks()); }

Value TransformerEncoderLayer::operator()(const Value& x, const AttentionMasks& masks) const {
  return as_call(x.builder(),
                 [&] { return Values{feed_forward_block(self_attention_block(x, masks))}; })[0];
}

Value TransformerDecoderLayer::forward(Value x, Value memory) const {
  return (*this)(x, memory, AttentionMasks());
}

Value TransformerDecoderLayer::operator()(const Value& x, const Value& memory,
                                          const AttentionMasks& masks,
                                          const AttentionMasks& memory_masks) const {
  return as_call(x.builder(), [&] {
    const Value attended = self_attention_block(x, masks);
    return Values{feed_forward_block(memory_block(attended, memory, memory_masks))};
  })[0];
}

TransformerEncoder::TransformerEncoder(const TransformerEncoderLayer& layer, int64_t num_layers,
                                       std::optional<AnyModule> norm)
    : norm_(std::move(norm)) {
  for (int64_t i = 0; i < positive("num_layers", num_layers); ++i)
    add_module(fmt::format("layers.{}", i), layers_.emplace_back(layer.clone()));
  if (norm_) add_module("norm", **norm_);
}

Value TransformerEncoder::forward(Value x) const { return (*this)(x, AttentionMasks()); }

Value TransformerEncoder::operator()(const Value& x, const AttentionMasks& masks) const {
  Value y = x;
  for (const TransformerEncoderLayer& layer : layers_) y = layer(y, masks);
  return norm_ ? (**norm_)(y) : y;
}

TransformerDecoder::TransformerDecoder(const TransformerDecoderLayer& layer, int64_t num_layers,
                                       std::optional<AnyModule> norm)
    : norm_(std::move(norm)) {
  for (int64_t i = 0; i < positive("num_layers", num_layers); ++i)
    add_module(fmt::format("layers.{}", i), layers_.emplace_back(layer.clone()));
  if (norm_) add_module("norm", **norm_);
}

Value TransformerDecoder::forward(Value x, Value memory) const {
  return (*this)(x, memory, AttentionMasks());
}

Value TransformerDecoder::operator()(const Value& x, const Value& memory,
                                     const AttentionMasks& masks,
                                     const AttentionMasks& memory_masks) const {
  Value y = x;
  for (const TransformerDecoderLayer& layer : layers_) y = layer(y, memory, masks, memory_masks);
  return norm_ ? (**norm_)(y) : y;
}

}  // namespace supple::nn
