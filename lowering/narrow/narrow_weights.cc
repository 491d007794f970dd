// Stores each large constant in the fewest bits that hold it exactly, and decodes it in its
// readers.
//
//   w: f32[K, N], exact in bf16   =>   w: bf16[K, N]      f32(w[k, j])
//   q: u8[K, N], all below 16     =>   q: u8[K / 2, N]    (q[k / 2, j] >> 4 * (k % 2)) & 15
//
// Codes of 4 or 2 bits share their bytes with their neighbours along the last axis but one, so a
// vector along the last is still one load. The same goes for each byte of a word. It applies where
// every reader is a compute, and none would decode it more than once in a tile: so not to the
// weights of a depthwise convolution. No weight changes its value.

#include <algorithm>
#include <numeric>
#include <unordered_set>

#include "ir/ops/core.h"
#include "lowering/kernels/instructions.h"
#include "lowering/narrow/substitute_constants.h"
#include "lowering/passes.h"
#include "transforms/analysis/constants.h"
#include "transforms/analysis/contractions.h"
#include "transforms/analysis/rare_forms.h"
#include "transforms/passes.h"

namespace supple {
namespace {

struct Encoding {
  Tensor stored;
  /// Of each byte, or 0 if the elements only have a narrower type.
  int64_t bits = 0;
  /// The least code, which is stored as 0.
  int64_t bias = 0;

  /// What `read` gave, when its source has become `stored`.
  Expr decode(const Expr& read) const {
    const int64_t source = read.source();
    if (bits == 0) return cast(read.dtype(), load(stored.dtype(), source, read.index()));
    const auto word = [](int64_t number) { return integer_literal(DType::U32, number); };
    Index index = read.index();
    Dim& line = index.end()[-2];
    const Expr shift = cast(DType::U32, index_value(line % (8 / bits) * bits));
    line = line / (8 / bits);
    const Expr shifted =
        call(Fn::ShiftRight, {cast(DType::U32, load(stored.dtype(), source, index)), shift});
    const int64_t in_each_byte = 0x01010101 >> 8 * (4 - size_of(stored.dtype()));
    const Expr field = call(Fn::And, {shifted, word(((1 << bits) - 1) * in_each_byte)});
    return cast(read.dtype(), bias == 0 ? field : field + word(bias));
  }
};

bool holds_words(const Tensor& constant) {
  return constant.dtype() == DType::U16 || constant.dtype() == DType::U32;
}

bool is_worth_narrowing(const Tensor& constant) {
  return (holds_words(constant) ? constant.bytes() : constant.size()) >= least_narrowed_elements;
}

std::span<uint8_t> bytes_of(const Tensor& tensor) {
  return {reinterpret_cast<uint8_t*>(tensor.data()), static_cast<size_t>(tensor.bytes())};
}

Tensor overlay_lines(const Tensor& codes, int64_t bits, int64_t bias) {
  const int64_t per_byte = 8 / bits;
  std::vector<int64_t> shape = codes.shape();
  const int64_t lines = shape.end()[-2];
  const int64_t stored_lines = shape.end()[-2] = (lines + per_byte - 1) / per_byte;
  const int64_t width = shape.back() * size_of(codes.dtype());
  Tensor stored = Tensor::zeros(codes.dtype() == DType::I8 ? DType::U8 : codes.dtype(), shape);
  for (int64_t line = 0; line * width < codes.bytes(); ++line) {
    const uint8_t* from = &bytes_of(codes)[line * width];
    uint8_t* to =
        &bytes_of(stored)[(line / lines * stored_lines + line % lines / per_byte) * width];
    const int64_t shift = line % lines % per_byte * bits;
    for (int64_t i = 0; i < width; ++i) to[i] |= static_cast<uint8_t>(from[i] - bias) << shift;
  }
  return stored;
}

std::optional<Encoding> encode(const Tensor& constant, const Target& target) {
  const DType dtype = constant.dtype();
  for (const DType half : {DType::BF16, DType::F16}) {
    if (widens_cheaply(target, half) && is_exact_in(half, constant))
      return Encoding{halved(half, constant)};
  }
  const bool is_words = holds_words(constant);
  if (constant.rank() < 2 || (!is_words && dtype != DType::U8 && dtype != DType::I8))
    return std::nullopt;
  const CodeRange range =
      CodeRange::of(is_words ? Tensor(DType::U8, {constant.bytes()}, constant.data()) : constant);
  for (const int64_t bits : {2, 4}) {
    const int64_t bias = is_words || (range.low >= 0 && range.high < 1 << bits) ? 0 : range.low;
    if (range.high - bias < 1 << bits && constant.shape().end()[-2] > 1)
      return Encoding{overlay_lines(constant, bits, bias), bits, bias};
  }
  return std::nullopt;
}

/// The loads that can't take a decode expression without being slowed by it.
Exprs find_hot_loads(const ops::Compute& compute, const Sources& sources) {
  const auto rare = match_rare_form(compute.values);
  const Exprs& values = rare ? rare->rare : compute.values;
  const auto contraction = match_contraction(compute.shape, values, sources);
  Exprs hot = nodes_of_kind(
      contraction ? Exprs{contraction->rows} : nodes_of_kind(values, Expr::Kind::Reduce),
      Expr::Kind::Load);
  const std::optional<int64_t> innermost = innermost_axis(compute.shape);
  for (const Expr& read : nodes_of_kind(compute.values, Expr::Kind::Load)) {
    // Each lane would need another shift.
    const bool crosses_lines = is_integer(read.dtype()) && read.index().size() > 1 && innermost &&
                               read.index().end()[-2].uses(axis_symbol(*innermost).name());
    if (crosses_lines) hot.push_back(read);
  }
  // A lookup reads only a small part of its table.
  for (const Expr& read : looked_up_loads(compute.values)) std::erase(hot, read);
  return hot;
}

/// The values that must stay as they are.
std::unordered_set<Var> find_fixed_values(const Block& body, const Dataflow& flow) {
  std::unordered_set<Var> fixed(body.results.begin(), body.results.end());
  const auto is_large_constant = [&](const Var& value) {
    const Tensor* constant = flow.constant(value);
    return constant != nullptr && is_worth_narrowing(*constant);
  };
  for_each_binding(body, [&](const Binding& binding) {
    for (const auto& block : binding.blocks)
      fixed.insert(block->results.begin(), block->results.end());
    const auto* compute = binding.op.as<ops::Compute>();
    if (compute == nullptr) return fixed.insert(binding.args.begin(), binding.args.end());
    if (std::ranges::none_of(binding.args, is_large_constant)) return;
    for (const Expr& read : find_hot_loads(*compute, sources_of(flow, binding.args)))
      fixed.insert(binding.args[read.source()]);
  });
  return fixed;
}

}  // namespace

Function narrow_weights(const Function& function, const Target& target) {
  const Dataflow flow(*function.body);
  const std::unordered_set<Var> fixed = find_fixed_values(*function.body, flow);
  SubstituteConstants substitutes;
  for_each_binding(*function.body, [&](const Binding& binding) {
    const auto* constant = binding.op.as<ops::Constant>();
    if (constant == nullptr || !is_worth_narrowing(constant->value) ||
        fixed.contains(binding.results[0]) || flow.users(binding.results[0]).empty()) {
      return;
    }
    if (const auto encoding = encode(constant->value, target)) {
      substitutes[binding.results[0]] = {encoding->stored,
                                         std::bind_front(&Encoding::decode, *encoding)};
    }
  });
  return substitutes.empty() ? function : substitute_constants(function, substitutes);
}

}  // namespace supple
