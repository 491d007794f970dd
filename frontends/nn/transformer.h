#pragma once

#include <optional>
#include <vector>

#include "frontends/nn/activations.h"
#include "frontends/nn/attention.h"
#include "frontends/nn/norms.h"

/// PyTorch's transformer layers, for sequences of (time, batch, features), or with `batch_first`
/// (batch, time, features).
namespace supple::nn {

struct TransformerOptions {
  int64_t dim_feedforward = 2048;
  Activation activation = ReLU();
  double layer_norm_eps = 1e-5;
  bool batch_first = false;
  /// Whether each block normalizes its input, rather than its sum with that input.
  bool norm_first = false;
  bool bias = true;
};

/// What an encoder's and a decoder's layer share: blocks of attention and then a feed-forward
/// block, each with a residual connection and a norm.
class TransformerLayer : public Module {
 protected:
  TransformerLayer(int64_t d_model, int64_t nhead, const TransformerOptions& options,
                   bool has_memory);

  Value self_attention_block(const Value& x, const AttentionMasks& masks) const;
  Value memory_block(const Value& x, const Value& memory, const AttentionMasks& masks) const;
  Value feed_forward_block(const Value& x) const;
  /// A layer with parameters of its own, which start with the values of this one's.
  template <class Layer>
  Layer clone_as() const {
    Layer other(width_, heads_, options_);
    for (const auto& [name, parameter] : other.parameters())
      parameter.set(this->parameter(name).value());
    return other;
  }

 private:
  Value residual(const Value& x, const LayerNorm& norm,
                 const std::function<Value(const Value&)>& block) const;

  int64_t width_;
  int64_t heads_;
  TransformerOptions options_;
  std::vector<MultiheadAttention> attentions_;
  Linear widen_;
  Linear narrow_;
  std::vector<LayerNorm> norms_;
};

/// It has "self_attn", "linear1", "linear2", "norm1" and "norm2".
class TransformerEncoderLayer : public TransformerLayer {
 public:
  TransformerEncoderLayer(int64_t d_model, int64_t nhead, const TransformerOptions& options = {})
      : TransformerLayer(d_model, nhead, options, false) {}
  using Module::forward;
  using Module::operator();
  Value forward(Value x) const override;
  Value operator()(const Value& x, const AttentionMasks& masks) const;
  TransformerEncoderLayer clone() const { return clone_as<TransformerEncoderLayer>(); }
};

/// It also has "multihead_attn", which attends to the encoder's output, the memory, and "norm3".
class TransformerDecoderLayer : public TransformerLayer {
 public:
  TransformerDecoderLayer(int64_t d_model, int64_t nhead, const TransformerOptions& options = {})
      : TransformerLayer(d_model, nhead, options, true) {}
  using Module::forward;
  using Module::operator();
  Value forward(Value x, Value memory) const override;
  Value operator()(const Value& x, const Value& memory, const AttentionMasks& masks,
                   const AttentionMasks& memory_masks = {}) const;
  TransformerDecoderLayer clone() const { return clone_as<TransformerDecoderLayer>(); }
};

/// Clones of a layer, as "layers.0", "layers.1" and so on, and then optionally a "norm".
class TransformerEncoder : public Module {
 public:
  TransformerEncoder(const TransformerEncoderLayer& layer, int64_t num_layers,
                     std::optional<AnyModule> norm = {});
  using Module::forward;
  using Module::operator();
  Value forward(Value x) const override;
  Value operator()(const Value& x, const AttentionMasks& masks) const;

 private:
  std::vector<TransformerEncoderLayer> layers_;
  std::optional<AnyModule> norm_;
};

class TransformerDecoder : public Module {
 public:
  TransformerDecoder(const TransformerDecoderLayer& layer, int64_t num_layers,
                     std::optional<AnyModule> norm = {});
  using Module::forward;
  using Module::operator();
  Value forward(Value x, Value memory) const override;
  Value operator()(const Value& x, const Value& memory, const AttentionMasks& masks,
                   const AttentionMasks& memory_masks = {}) const;

 private:
  std::vector<TransformerDecoderLayer> layers_;
  std::optional<AnyModule> norm_;
};

}  // namespace supple::nn
