// Shortens the epilogue of an integer contraction, where a QDQ model rescales and requantizes.
//
//   u8(round((f32(s) * (a * w[j]) + b[j]) / c))       =>   u8(round(f32(s) * w2[j] + b2[j]))
//   f32(u8(round(x) + z)) - z                         =>   round(clamp(x, -z, 255 - z))
//
// Here w2 and b2 are new constants. The first rule moves constant factors, so a value that lies
// within a rounding error of a tie may go to the other code. The second changes no number.

#include <algorithm>
#include <cmath>

#include "ir/rewriter.h"
#include "lowering/passes.h"
#include "transforms/analysis/contractions.h"
#include "transforms/passes.h"

namespace supple {
namespace {

std::optional<double> number_in(const Expr& value) {
  if (value.is(Fn::Cast) && value.dtype() == DType::F32 &&
      size_of(value.operands()[0].dtype()) == 1)
    return number_in(value.operands()[0]);
  if (value.kind() != Expr::Kind::Literal) return std::nullopt;
  return is_float(value.dtype()) ? value.float_value() : static_cast<double>(value.integer_value());
}

Expr single(double number) { return literal(DType::F32, number); }

class ScaleFolder {
 public:
  ScaleFolder(BlockBuilder& builder, const Shape& shape, Vars& args)
      : b_(builder), shape_(shape), args_(args) {}

  Exprs fold(const Exprs& values) {
    const Exprs shorter = transform(values, [&](const Expr& node) { return shorten(node); });
    return replace(shorter, [&](const Expr& node) {
      if (node.kind() != Expr::Kind::Apply) return node;
      return node.dtype() == DType::F32 && is_constant(node) ? tabulate(node) : Expr();
    });
  }

 private:
  Expr shorten(const Expr& node) const {
    if (node.dtype() != DType::F32 || node.kind() != Expr::Kind::Apply) return node;
    const Expr& x = node.operands()[0];
    if (node.is(Fn::Round) && x.is(Fn::Divide)) {
      const double scale = std::abs(number_in(x.operands()[1]).value_or(0));
      if (!(scale > 0x1p-40 && scale < 0x1p40)) return node;
      return call(Fn::Round, {scaled(x.operands()[0], 1 / *number_in(x.operands()[1]))});
    }
    const std::optional<double> zero = number_in(node.operands().back());
    if (!node.is(Fn::Subtract) || !zero) return node;
    const Expr steps = skip_codes(x, *zero);
    return steps ? steps : node;
  }

  /// `value - zero` without its way through 8 bits, if `value` goes that way. Null otherwise.
  static Expr skip_codes(const Expr& value, double zero) {
    if (!value.is(Fn::Cast) || !value.operands()[0].is(Fn::Cast)) return {};
    const DType code = value.operands()[0].dtype();
    const Expr& shifted = value.operands()[0].operands()[0];
    if (!is_integer(code) || size_of(code) != 1 || !shifted.is(Fn::Add) ||
        !shifted.operands()[0].is(Fn::Round) || shifted.dtype() != DType::F32 ||
        number_in(shifted.operands()[1]) != zero || zero != std::round(zero) ||
        std::abs(zero) > UINT8_MAX) {
      return {};
    }
    const Expr least = single(*number_in(lowest(code)) - zero);
    const Expr most = single(*number_in(highest(code)) - zero);
    Expr x = shifted.operands()[0].operands()[0];
    // A NaN has code 0, which for u8 is also the least.
    if (code == DType::I8) x = where(call(Fn::Equal, {x, x}), x, single(-zero));
    x = where(call(Fn::Less, {least, x}), x, least);
    return call(Fn::Round, {where(call(Fn::Less, {x, most}), x, most)});
  }

  bool is_constant(const Expr& value) const {
    return std::ranges::all_of(
               post_order({value}),
               [&](const Expr& node) {
                 if (node.kind() == Expr::Kind::Load)
                   return b_.producer<ops::Constant>(args_[node.source()]) != nullptr &&
                          std::ranges::all_of(node.symbols(), is_axis_symbol) &&
                          node.symbols().size() <= 1;
                 return node.kind() == Expr::Kind::Literal || node.kind() == Expr::Kind::Apply;
               }) &&
           value.symbols().size() <= 1;
  }

  /// Whether a factor can go into the constants of `value`, at no cost when it runs.
  bool absorbs(const Expr& value) const {
    const Exprs& x = value.operands();
    if (is_constant(value)) return true;
    if (value.is(Fn::Add)) return absorbs(x[0]) && absorbs(x[1]);
    return value.is(Fn::Multiply) && is_constant(x[1]);
  }

  Expr scaled(const Expr& value, double factor) const {
    const Exprs& x = value.operands();
    if (!absorbs(value) || is_constant(value)) return value * single(factor);
    return value.is(Fn::Add) ? scaled(x[0], factor) + scaled(x[1], factor)
                             : x[0] * (x[1] * single(factor));
  }

  /// Constant folding then evaluates it.
  Expr tabulate(const Expr& value) {
    Shape extents = shape_;
    Index at = axis_symbols(extents.size());
    for (size_t axis = 0; axis < at.size(); ++axis) {
      if (value.uses(at[axis])) continue;
      extents[axis] = 1;
      at[axis] = 0;
    }
    if (value.symbols().empty() || !static_shape(extents)) return value;
    args_.push_back(emit_compute(b_, extents, {value}, args_)[0]);
    return load(value.dtype(), std::ssize(args_) - 1, at);
  }

  BlockBuilder& b_;
  const Shape& shape_;
  Vars& args_;
};

}  // namespace

Function fold_scales(const Function& function) {
  bool changed = false;
  const Function folded = rewrite<ops::Compute>(
      function, [&](BlockBuilder& b, const ops::Compute& compute, Vars args) -> Replacement {
        const auto rounds = [](const Expr& node) { return node.is(Fn::Round); };
        if (std::ranges::none_of(post_order(compute.values), rounds)) return unchanged;
        const auto contraction =
            match_contraction(compute.shape, compute.values, sources_of(b, args));
        if (!contraction || contraction->dtype() != DType::I32) return unchanged;
        changed = true;
        const Exprs values = ScaleFolder(b, compute.shape, args).fold(compute.values);
        return emit_compute(b, compute.shape, values, args);
      });
  return changed ? fold_constants(folded) : function;
}

}  // namespace supple
