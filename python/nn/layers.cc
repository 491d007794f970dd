// Python's Layer: calling a C++ module on Python's values.

#include "frontends/nn/nn.h"
#include "python/gil.h"
#include "python/ir/operands.h"
#include "python/nn/bindings.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace supple::python {
namespace {

struct WrittenInPython : nn::Module {};

/// That of the first value among the inputs, or else that of the module that is being called.
ContextRef context_of_inputs(const std::vector<nb::object>& inputs) {
  ContextRef context = context_of(inputs);
  if (!context) context = Context::Call::current();
  if (context) return context;
  fail(
      "a layer builds a function, so it takes values of a builder, and not arrays alone\n"
      "note: to run a model, compile what nn.trace gives");
}

/// The inputs of one call, in their builder.
class LayerInputs {
 public:
  explicit LayerInputs(const std::vector<nb::object>& inputs)
      : builder_(context_of_inputs(inputs)) {}

  BlockBuilder& builder() const { return *builder_; }
  Value value(nb::handle given) const { return to_value(builder_, given); }
  std::optional<Value> optional(nb::handle given) const {
    if (given.is_none()) return std::nullopt;
    return value(given);
  }
  /// From `(key_padding_mask, attn_mask, is_causal)`.
  nn::AttentionMasks masks(const nb::tuple& given) const {
    return {optional(given[0]), optional(given[1]), to_bool(given[2], "is_causal")};
  }
  nb::object result(const Value& value) const { return builder_.context()->wrap(value); }
  nb::object results(const Values& values) const {
    return builder_.context()->wrap(vars_of(values));
  }

 private:
  Context::Use builder_;
};

nb::object run_layer(const LayerHandle& self, const nb::args& given) {
  const LayerInputs in(items_of(given));
  Values values;
  for (const nb::handle each : given) values.push_back(in.value(each));
  return in.results((*self.module)(values));
}

nb::object call_within(const LayerHandle& self, const nb::list& values, nb::handle body) {
  const ContextRef context =
      values.empty() ? Context::Call::current() : context_of(items_of(values));
  if (!context) return sleeping_at_exit(body);
  const Context::Use builder(context);
  const Context::Call call(context);
  return builder.whole_or_not([&] {
    nb::object result;
    (*self.module).as_call(*builder, [&] {
      result = sleeping_at_exit(body);
      return Values();
    });
    return result;
  });
}

nb::object attend_by_heads(const LayerHandle& self, const nb::object& query, const nb::object& key,
                           const nb::object& value, const nb::tuple& masks) {
  const LayerInputs in({query, key, value});
  const auto& layer = self.as<nn::MultiheadAttention>("the layer", "a MultiheadAttention");
  return in.result(layer(in.value(query), in.value(key), in.value(value), in.masks(masks)));
}

nb::object attend_with_cache(const LayerHandle& self, const nb::object& input, nb::handle past,
                             nb::handle key_padding_mask, nb::handle positions) {
  const LayerInputs in({input});
  const auto& layer = self.as<nn::GroupedQueryAttention>("the layer", "a GroupedQueryAttention");
  const Value x = in.value(input);
  const std::vector<nb::object> parts = items_of(past);
  if (!past.is_none() && parts.size() != 2) refuse("the cache", "a pair of keys and values", past);
  nn::KvCache cache = past.is_none() ? layer.empty_cache(in.builder(), x.dim(0))
                                     : nn::KvCache{in.value(parts[0]), in.value(parts[1])};
  const Value y = layer(x, cache, {in.optional(key_padding_mask), in.optional(positions)});
  return in.results({y, cache.keys, cache.values});
}

nb::object encode_sequence(const LayerHandle& self, const nb::object& x, const nb::tuple& masks) {
  const LayerInputs in({x});
  const auto run = [&](const auto& layer) {
    return in.result(layer(in.value(x), in.masks(masks)));
  };
  if (const auto* stack = dynamic_cast<const nn::TransformerEncoder*>(&*self.module))
    return run(*stack);
  return run(self.as<nn::TransformerEncoderLayer>("the layer", "an encoder"));
}

nb::object decode_sequence(const LayerHandle& self, const nb::object& x, const nb::object& memory,
                           const nb::tuple& masks, const nb::tuple& memory_masks) {
  const LayerInputs in({x, memory});
  const auto run = [&](const auto& layer) {
    return in.result(layer(in.value(x), in.value(memory), in.masks(masks), in.masks(memory_masks)));
  };
  if (const auto* stack = dynamic_cast<const nn::TransformerDecoder*>(&*self.module))
    return run(*stack);
  return run(self.as<nn::TransformerDecoderLayer>("the layer", "a decoder"));
}

nb::object dot_product_attention(const nb::object& query, const nb::object& key,
                                 const nb::object& value, nb::handle attn_mask,
                                 nb::handle is_causal, nb::handle scale, nb::handle past) {
  const LayerInputs in({query, key, value});
  nn::DotProductOptions options{in.optional(attn_mask), to_bool(is_causal, "is_causal")};
  if (!scale.is_none()) options.scale = to_double(scale, "scale");
  options.past = to_dim(past, "past");
  return in.result(
      nn::scaled_dot_product_attention(in.value(query), in.value(key), in.value(value), options));
}

}  // namespace

void define_layers(nb::module_& module) {
  const auto any = [] { return nb::arg().none(); };
  nb::class_<LayerHandle>(module, "Layer")
      .def("__init__", [](LayerHandle* self) { new (self) LayerHandle{WrittenInPython()}; })
      .def("__init__",
           [](LayerHandle* self, nb::handle kind, const nb::dict& arguments) {
             new (self) LayerHandle(make_layer(to_text(kind, "the kind"), arguments));
           })
      .def("parameters",
           [](const LayerHandle& self) {
             nb::dict all;
             for (const auto& [name, parameter] : (*self.module).parameter_names())
               all[to_str(name)] = parameter.alias();
             return all;
           })
      .def("tie",
           [](const LayerHandle& self, nb::handle name, const nn::Parameter& other) {
             (*self.module).parameter(to_text(name, "the name")).tie_to(other);
           })
      .def("within", call_within)
      .def("run", run_layer)
      .def("attend", attend_by_heads, any(), any(), any(), any())
      .def("attend_with_cache", attend_with_cache, any(), any(), any(), any())
      .def("encode", encode_sequence, any(), any())
      .def("decode", decode_sequence, any(), any(), any(), any())
      .def(
          "cache_type",
          [](const LayerHandle& self, nb::handle batch, nb::handle past) {
            return self.as<nn::GroupedQueryAttention>("the layer", "a GroupedQueryAttention")
                .cache_type(to_dim(batch, "batch"), to_dim(past, "past"));
          },
          any(), any());

  module.def(
      "scaled_dot_product_attention", dot_product_attention, "query"_a.none(), "key"_a.none(),
      "value"_a.none(), "attn_mask"_a = nb::none(), nb::kw_only(), "is_causal"_a = false,
      "scale"_a = nb::none(), "past"_a = 0,
      R"(Attention on tensors of (batch, heads, time, width). A query that sees no key gives zeros.

Args:
    query: The queries.
    key: It may have fewer heads, each of which then serves a group of the query's.
    value: It has as many heads as the key.
    attn_mask: It broadcasts to (batch, heads, queries, keys). Floats are added to the scores. As
        bools, true keeps a key.
    is_causal: Hides from query i the keys after `past + i`.
    scale: The factor of the scores. The default is `1 / sqrt(width)`.
    past: How many of the keys come from a cache.)");
}

}  // namespace supple::python
