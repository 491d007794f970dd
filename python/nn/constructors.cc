// Makes each standard layer from the arguments of its Python class.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "frontends/nn/nn.h"
#include "python/nn/bindings.h"

namespace nb = nanobind;

namespace supple::python {
namespace {

/// Products of two such sizes don't overflow.
constexpr int64_t largest_layer_size = INT32_MAX;

class LayerArguments {
 public:
  explicit LayerArguments(const nb::dict& given) : given_(given) {}

  nb::object get(const char* name) const { return given_[name]; }
  bool flag(const char* name) const { return to_bool(get(name), name); }
  int64_t axis(const char* name) const { return to_integer(get(name), name); }
  double number(const char* name) const {
    const double number = to_double(get(name), name);
    if (!std::isfinite(number)) refuse(name, "finite", get(name));
    return number;
  }
  double epsilon(const char* name = "eps") const {
    if (number(name) < 0) refuse(name, "at least 0", get(name));
    return number(name);
  }
  /// The position of a string among those that are known.
  size_t choice(const char* name, const std::vector<std::string>& known) const {
    const auto found = std::ranges::find(
        known, nb::isinstance<nb::str>(get(name)) ? to_text(get(name), name) : "");
    if (found == known.end())
      refuse(name, fmt::format("\"{}\"", fmt::join(known, "\" or \"")), get(name));
    return found - known.begin();
  }

  std::vector<int64_t> sizes(const char* name, int64_t least = 1) const {
    std::vector<int64_t> sizes = to_integers(get(name), name);
    for (const int64_t size : sizes) {
      if (size < least) refuse(name, fmt::format("at least {}", least), get(name));
      if (size > largest_layer_size) refuse(name, "less than 2**31", get(name));
    }
    return sizes;
  }
  /// One integer, or for a Size2d also a pair.
  template <class Size = int64_t>
  Size size(const char* name, int64_t least = 1) const {
    const std::vector<int64_t> all = sizes(name, least);
    if (all.size() == 1) return all[0];
    if constexpr (std::is_same_v<Size, nn::Size2d>) {
      if (all.size() == 2) return {all[0], all[1]};
      refuse(name, "an integer or a pair", get(name));
    }
    refuse(name, "an integer", get(name));
  }
  template <class Size = int64_t>
  std::optional<Size> optional_size(const char* name) const {
    if (get(name).is_none()) return std::nullopt;
    return size<Size>(name);
  }
  template <class T>
  const T& layer(const char* name, const char* wanted) const {
    return to_instance<LayerHandle>(get(name), name, wanted).as<T>(name, wanted);
  }

 private:
  const nb::dict& given_;
};

using Given = const LayerArguments&;

template <class Layer>
nn::AnyModule without_arguments(Given /*none*/) {
  return Layer();
}

template <class Size>
nn::AnyModule new_conv(Given a) {
  return nn::Conv<Size>(a.size("in_channels"), a.size("out_channels"), a.size<Size>("kernel_size"),
                        {a.size<Size>("stride"), a.size<Size>("padding", 0),
                         a.size<Size>("dilation"), a.size("groups"), a.flag("bias")});
}

template <class Size>
nn::AnyModule new_conv_transpose(Given a) {
  return nn::ConvTranspose<Size>(
      a.size("in_channels"), a.size("out_channels"), a.size<Size>("kernel_size"),
      {a.size<Size>("stride"), a.size<Size>("padding", 0), a.size<Size>("output_padding", 0),
       a.size("groups"), a.flag("bias"), a.size<Size>("dilation")});
}

template <class Size>
nn::AnyModule new_max_pool(Given a) {
  return nn::MaxPool<Size>(a.size<Size>("kernel_size"),
                           {a.optional_size<Size>("stride"), a.size<Size>("padding", 0),
                            a.size<Size>("dilation"), a.flag("ceil_mode")});
}

template <class Size>
nn::AnyModule new_average_pool(Given a) {
  return nn::AvgPool<Size>(a.size<Size>("kernel_size"),
                           {a.optional_size<Size>("stride"), a.size<Size>("padding", 0),
                            a.flag("ceil_mode"), a.flag("count_include_pad")});
}

template <class Size>
nn::AnyModule new_adaptive_pool(Given a) {
  return nn::AdaptiveAvgPool<Size>(a.size<Size>("output_size"));
}

nn::AnyModule new_batch_norm(Given a) {
  return nn::BatchNorm(a.size("num_features"), {a.epsilon(), a.flag("affine")});
}

nn::Nonlinearity nonlinearity_of(Given a) {
  return a.choice("nonlinearity", {"tanh", "relu"}) == 0 ? nn::Nonlinearity::Tanh
                                                         : nn::Nonlinearity::Relu;
}

template <class Layer>
nn::AnyModule new_recurrent(Given a) {
  nn::RecurrentOptions options{a.size("num_layers"), a.flag("bias"), a.flag("batch_first"),
                               a.flag("bidirectional")};
  if constexpr (std::is_same_v<Layer, nn::LSTM>) options.proj_size = a.size("proj_size", 0);
  if constexpr (std::is_same_v<Layer, nn::RNN>) options.nonlinearity = nonlinearity_of(a);
  return Layer(a.size("input_size"), a.size("hidden_size"), options);
}

template <class Cell>
nn::AnyModule new_cell(Given a) {
  nn::CellOptions options{a.flag("bias")};
  if constexpr (std::is_same_v<Cell, nn::RNNCell>) options.nonlinearity = nonlinearity_of(a);
  return Cell(a.size("input_size"), a.size("hidden_size"), options);
}

nn::AnyModule new_grouped_attention(Given a) {
  nn::GroupedQueryAttentionOptions options{a.optional_size("num_kv_heads"),
                                           a.optional_size("head_dim"), a.flag("bias")};
  if (!a.get("rotary").is_none())
    options.rotary = a.layer<nn::RotaryEmbedding>("rotary", "a RotaryEmbedding");
  return nn::GroupedQueryAttention(a.size("embed_dim"), a.size("num_heads"), options);
}

nn::Activation activation_of(Given a) {
  if (!nb::isinstance<nb::str>(a.get("activation")))
    return a.layer<nn::Activation>("activation",
                                   R"("relu", "gelu" or a standard activation layer)");
  if (a.choice("activation", {"relu", "gelu"}) == 0) return nn::ReLU();
  return nn::GELU();
}

template <class Layer>
nn::AnyModule new_transformer_layer(Given a) {
  return Layer(a.size("d_model"), a.size("nhead"),
               {a.size("dim_feedforward"), activation_of(a), a.epsilon("layer_norm_eps"),
                a.flag("batch_first"), a.flag("norm_first"), a.flag("bias")});
}

struct Constructor {
  std::string_view kind;
  nn::AnyModule (*make)(Given);
};

using Made = nn::AnyModule;

constexpr Constructor layer_constructors[] = {
    {"Linear",
     [](Given a) -> Made {
       return nn::Linear(a.size("in_features"), a.size("out_features"), {a.flag("bias")});
     }},
    {"Embedding",
     [](Given a) -> Made {
       return nn::Embedding(a.size("num_embeddings"), a.size("embedding_dim"));
     }},
    {"Flatten",
     [](Given a) -> Made { return nn::Flatten(a.axis("start_dim"), a.axis("end_dim")); }},

    {"LayerNorm",
     [](Given a) -> Made {
       return nn::LayerNorm(a.sizes("normalized_shape"),
                            {a.epsilon(), a.flag("elementwise_affine"), a.flag("bias")});
     }},
    {"RMSNorm",
     [](Given a) -> Made {
       const auto epsilon = a.get("eps").is_none() ? std::nullopt : std::optional(a.epsilon());
       return nn::RMSNorm(a.sizes("normalized_shape"), {epsilon, a.flag("elementwise_affine")});
     }},
    {"GroupNorm",
     [](Given a) -> Made {
       return nn::GroupNorm(a.size("num_groups"), a.size("num_channels"),
                            {a.epsilon(), a.flag("affine")});
     }},
    {"BatchNorm1d", new_batch_norm},
    {"BatchNorm2d", new_batch_norm},

    {"Conv1d", new_conv<int64_t>},
    {"Conv2d", new_conv<nn::Size2d>},
    {"ConvTranspose1d", new_conv_transpose<int64_t>},
    {"ConvTranspose2d", new_conv_transpose<nn::Size2d>},
    {"MaxPool1d", new_max_pool<int64_t>},
    {"MaxPool2d", new_max_pool<nn::Size2d>},
    {"AvgPool1d", new_average_pool<int64_t>},
    {"AvgPool2d", new_average_pool<nn::Size2d>},
    {"AdaptiveAvgPool1d", new_adaptive_pool<int64_t>},
    {"AdaptiveAvgPool2d", new_adaptive_pool<nn::Size2d>},

    {"LSTM", new_recurrent<nn::LSTM>},
    {"GRU", new_recurrent<nn::GRU>},
    {"RNN", new_recurrent<nn::RNN>},
    {"LSTMCell", new_cell<nn::LSTMCell>},
    {"GRUCell", new_cell<nn::GRUCell>},
    {"RNNCell", new_cell<nn::RNNCell>},

    {"MultiheadAttention",
     [](Given a) -> Made {
       return nn::MultiheadAttention(a.size("embed_dim"), a.size("num_heads"),
                                     {a.flag("bias"), a.flag("batch_first"),
                                      a.optional_size("kdim"), a.optional_size("vdim")});
     }},
    {"RotaryEmbedding",
     [](Given a) -> Made {
       return nn::RotaryEmbedding(a.size("dim"), {a.number("base"), a.flag("interleaved")});
     }},
    {"GroupedQueryAttention", new_grouped_attention},
    {"TransformerEncoderLayer", new_transformer_layer<nn::TransformerEncoderLayer>},
    {"TransformerDecoderLayer", new_transformer_layer<nn::TransformerDecoderLayer>},
    {"TransformerEncoder",
     [](Given a) -> Made {
       return nn::TransformerEncoder(
           a.layer<nn::TransformerEncoderLayer>("encoder_layer", "a TransformerEncoderLayer"),
           a.size("num_layers"));
     }},
    {"TransformerDecoder",
     [](Given a) -> Made {
       return nn::TransformerDecoder(
           a.layer<nn::TransformerDecoderLayer>("decoder_layer", "a TransformerDecoderLayer"),
           a.size("num_layers"));
     }},

    {"LeakyReLU", [](Given a) -> Made { return nn::LeakyReLU(a.number("negative_slope")); }},
    {"ELU", [](Given a) -> Made { return nn::ELU(a.number("alpha")); }},
    {"GELU",
     [](Given a) -> Made { return nn::GELU({a.choice("approximate", {"none", "tanh"}) == 1}); }},
    {"Softmax", [](Given a) -> Made { return nn::Softmax(a.axis("dim")); }},
    {"LogSoftmax", [](Given a) -> Made { return nn::LogSoftmax(a.axis("dim")); }},
    {"ReLU", without_arguments<nn::ReLU>},
    {"ReLU6", without_arguments<nn::ReLU6>},
    {"SiLU", without_arguments<nn::SiLU>},
    {"Mish", without_arguments<nn::Mish>},
    {"Softplus", without_arguments<nn::Softplus>},
    {"Hardsigmoid", without_arguments<nn::Hardsigmoid>},
    {"Hardswish", without_arguments<nn::Hardswish>},
    {"Tanh", without_arguments<nn::Tanh>},
    {"Sigmoid", without_arguments<nn::Sigmoid>},
    {"Identity", without_arguments<nn::Identity>},
    {"Dropout", without_arguments<nn::Dropout>},
};

}  // namespace

LayerHandle make_layer(const std::string& kind, const nb::dict& arguments) {
  const auto* found = std::ranges::find(layer_constructors, kind, &Constructor::kind);
  if (found == std::end(layer_constructors)) fail("there is no layer called {}", kind);
  return {with_context(kind, [&] { return found->make(LayerArguments(arguments)); })};
}

}  // namespace supple::python
