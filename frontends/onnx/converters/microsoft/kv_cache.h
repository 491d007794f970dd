#pragma once

#include <optional>
#include <string>

#include "frontends/onnx/node.h"

/// The KV cache of GroupQueryAttention, in which each sequence of a batch has a length of its own.
namespace supple::onnx {

/// Where the tokens of a step lie. The tensors are i64 vectors with a number for each sequence.
/// They depend on no layer's own data, so CSE leaves one copy for the whole model.
struct DecoderStep {
  /// No sequence is longer.
  Dim total;
  /// With the new tokens, and without padding.
  Value lengths;
  /// The position of the step's first query.
  Value first_query;
  /// How many keys came before the step, and how many of its own enter the cache.
  Value earlier;
  Value added;
};

/// Tensors of (batch, heads, slots, width).
struct KvCache {
  Value keys;
  Value values;
  /// How many positions of each sequence come before its slot 0, if there may be any.
  std::optional<Value> evicted = {};
};

/// Requires each element of an i64 vector to be from `least` to `most`, at run time.
void check_between(const Value& numbers, int64_t least, const Value& most,
                   const std::string& message, const Shape& values);

/// Each sequence's earlier slots, then its fresh ones, and then zeros. The cache grows to the
/// step's total if it must. Here a token joins sequences of 4 and of 2, in a past of 6 slots:
///
///   k0 k1 k2 k3 ?  ?     =>    k0 k1 k2 k3 k4 0
///   k0 k1 ?  ?  ?  ?           k0 k1 k2 0  0  0
KvCache appended(const KvCache& past, const KvCache& fresh, const DecoderStep& step);

/// A step on a cache that keeps its number of slots. When a sequence outgrows them, its oldest keys
/// are evicted until just a window is left, and those move to the front.
class SlidingWindow {
 public:
  SlidingWindow(const KvCache& past, const KvCache& fresh, const DecoderStep& step, int64_t window);

  KvCache present() const;
  /// A longer cache, with all of the past and all that is fresh.
  KvCache before_eviction() const;

 private:
  Value evicted_at(const Value& lengths) const;

  KvCache past_;
  KvCache fresh_;
  DecoderStep step_;
  int64_t window_;
};

}  // namespace supple::onnx
