// The step of narrow-products for two factors of codes. It sums their products in i32, and moves
// the zero points and the scales out of that sum.
//
//   sum(k, (a - za) * sa * (w - zw) * sw)
//     =>   (sum(k, a * w) - zw * sum(k, a) - za * sum(k, w - zw)) * sa * sw
//
// If a scale or a zero point changes from block to block, each block is such a sum. The codes
// change to the types of the target's fastest instruction that is exact for these weights. A
// convolution whose padding is not code 0 gets a padded copy of its image.

#include <algorithm>
#include <bit>
#include <numeric>

#include "lowering/cpu/pad_rows.h"
#include "lowering/kernels/instructions.h"
#include "lowering/narrow/coded_sum.h"
#include "lowering/narrow/mark_words.h"
#include "lowering/narrow/pair_sums.h"

namespace supple {
namespace {

/// Finishing a shorter block would take longer than its products.
constexpr int64_t least_integer_block = 16;
constexpr int64_t nibble_values = 16;

Expr times(const Expr& a, const Expr& b) { return a && b ? a * b : a ? a : b; }

Expr less(const Expr& zero, int64_t shift) {
  if (zero && zero.kind() != Expr::Kind::Literal) return shift == 0 ? zero : i32(zero) - i32(shift);
  const int64_t difference = (zero ? zero.integer_value() : 0) - shift;
  return difference == 0 ? Expr() : i32(difference);
}

Expr sum_over(const Index& indices, const Shape& extents, const Expr& term) {
  return reduce(simple_reducer(Fn::Add, term.dtype()), indices, extents, {term});
}

/// The types in which the codes meet an instruction.
struct OperandTypes {
  DType rows;
  DType columns;
  /// What is subtracted from the weights and their zero point.
  int64_t shift = 0;
  /// The longest run of products that sums in 16 bits, or 0 if the instruction sums in 32.
  int64_t longest_run = 0;
};

class IntegerSum {
 public:
  IntegerSum(const CodedSum& sum, Coded rows, Coded columns)
      : s_(sum),
        rows_(std::move(rows)),
        columns_(std::move(columns)),
        k_(s_.depth.back()),
        block_(s_.block_size({rows_.zero, rows_.scale, columns_.zero, columns_.scale})),
        weights_(s_.tracer.range_of(columns_.codes)) {}

  Var emit(const Target& target, std::string_view& why_not) {
    const auto refuse = [&](std::string_view reason) {
      why_not = reason;
      return Var();
    };
    if (!can_move_parameters())
      return refuse("its scales, zero points or offsets can't move out of the sum");
    if (!fits_in_32_bits()) return refuse("K is not known to be short enough for a sum in i32");
    if (block_ > 0 && target.has_gpu()) return refuse("a GPU has no tiles for sums in blocks");
    std::optional<OperandTypes> types = choose_types(target);
    if (!types && is_float(s_.dtype)) return refuse("the target multiplies integers no faster");
    if (!types) types = {rows_.codes.dtype(), columns_.codes.dtype()};
    if (block_ > 0 && types->longest_run >= least_integer_block)
      block_ = std::gcd<int64_t>(block_, std::bit_floor<uint64_t>(types->longest_run));
    convert_rows(types->rows);
    convert_codes(columns_, types->columns, types->shift);
    if (!pad()) return refuse("its padding has no single code");
    return block_ > 0 ? emit_blocks() : emit_whole();
  }

 private:
  bool can_move_parameters() const {
    if (columns_.inside != Cond(true) || rows_.offset || columns_.offset) return false;
    for (const Expr& zero : {rows_.zero, columns_.zero}) {
      if (zero && (!is_integer(zero.dtype()) || size_of(zero.dtype()) > 4)) return false;
    }
    const Exprs parameters{rows_.zero, rows_.scale, columns_.zero, columns_.scale};
    if (std::ranges::none_of(parameters, [&](const Expr& p) { return s_.varies_with_depth(p); })) {
      // Outside its guard, a load could be out of bounds.
      const auto is_guarded = [&](const Expr& p) {
        return p && std::ranges::any_of(p.symbols(), [&](const std::string& name) {
                 return is_index_symbol(name) && rows_.inside.uses(name);
               });
      };
      return !is_guarded(rows_.zero) && !is_guarded(rows_.scale);
    }
    return s_.depth.size() == 1 && rows_.inside == Cond(true) && s_.depth_extents[0].constant() &&
           block_ >= least_integer_block && block_ % 4 == 0 && is_constant(columns_);
  }

  bool is_constant(const Coded& coded) const {
    return s_.tracer.is_constant(coded.codes) && s_.tracer.is_constant(coded.zero) &&
           s_.tracer.is_constant(coded.scale);
  }

  /// Partial sums may wrap, as long as the true sum fits.
  bool fits_in_32_bits() const {
    if (s_.dtype == DType::I32) return true;
    const auto reach = [&](const CodeRange& codes, const Expr& zero) {
      return static_cast<double>((codes - s_.tracer.range_of(zero)).magnitude());
    };
    const std::optional<int64_t> terms =
        block_ > 0 ? block_ : element_count(s_.depth_extents).constant();
    return terms && *terms * reach(CodeRange::of(rows_.codes.dtype()), rows_.zero) *
                            reach(weights_, columns_.zero) <=
                        INT32_MAX;
  }

  /// Weights of few bits lose their sign, so that a mask unpacks them. Others lose their zero
  /// point if they can, which spares the sums of the rows.
  int64_t shift_to_fit(DType dtype) const {
    if (weights_.high - weights_.low < nibble_values)
      return weights_.low >= 0 && weights_.high < nibble_values ? 0 : weights_.low;
    const CodeRange zero = s_.tracer.range_of(columns_.zero);
    if (zero.low == zero.high && (weights_ - zero.low).fits(dtype)) return zero.low;
    return weights_.fits(dtype) ? 0 : dtype == DType::I8 ? 128 : -128;
  }

  std::optional<OperandTypes> types_for(const Instruction& instruction) const {
    const auto constant = s_.builder.constant_value(s_.args[columns_.codes.source()]);
    OperandTypes types{instruction.first, DType::I8};
    // Correcting for unsigned weights takes a number per row. For unsigned rows it takes one per
    // column, and in every block those would add to the weights.
    const bool prefers_unsigned = block_ > 0 || weights_.high - weights_.low < nibble_values;
    if (instruction.first == DType::U8 && constant && prefers_unsigned)
      types = {DType::I8, DType::U8};
    types.shift = shift_to_fit(types.columns);
    if (instruction.sum != DType::I16) return types;
    const ByteWeights weights{columns_.codes,        s_.shape, s_.depth,
                              s_.depth_extents,      constant, types.shift,
                              weights_ - types.shift};
    types.longest_run = count_safe_steps(types.rows, weights) * instruction.depth;
    if (types.longest_run > 0) return types;
    const auto unsafe = types.rows == DType::U8 ? share_of_unsafe_pairs(weights) : std::nullopt;
    if (unsafe && *unsafe <= most_unsafe_share()) return types;
    if (constant && can_mark_rows())
      return OperandTypes{DType::I16, DType::U8, weights_.fits(DType::U8) ? 0 : -128};
    return std::nullopt;
  }

  /// Marks pay if most codes are near their zero point, on either side of it, as those of computed
  /// activations are. Codes from outside may be spread evenly, as pixels are.
  bool can_mark_rows() const {
    Dim columns = 1;
    for (size_t axis = 0; axis < s_.shape.size(); ++axis) {
      if (!rows_.codes.uses(axis_symbol(axis))) columns = columns * s_.shape[axis];
    }
    const Dim& depth = s_.depth_extents.back();
    return block_ == 0 && element_count(s_.depth_extents) == depth &&
           repays_marks(depth, columns) && rows_.inside == Cond(true) &&
           (!rows_.zero || is_scalar(rows_.zero)) && !has_small_codes() &&
           s_.builder.producer<ops::Compute>(s_.args[rows_.codes.source()]) != nullptr;
  }

  /// Whether the zero point is near the least code, as after a ReLU.
  bool has_small_codes() const {
    return s_.tracer.range_of(rows_.zero).high - CodeRange::of(rows_.codes.dtype()).low <= 32;
  }

  /// Where pairs could saturate, the kernel tests each row and repairs it. That pays if few rows
  /// need it: if the weights have few such pairs, or the rows are mostly small.
  double most_unsafe_share() const {
    if (s_.depth_extents.back().constant().value_or(0) < least_tested_depth) return 0;
    return has_small_codes() ? 0.1 : rare_unsafe_share;
  }

  std::optional<OperandTypes> choose_types(const Target& target) const {
    std::optional<OperandTypes> best;
    const Instruction* chosen = nullptr;
    for (const Instruction* instruction : instructions_of(target)) {
      if (is_float(instruction->sum)) continue;
      // Of two that are equally fast, the better one takes the rows as they are.
      if (chosen != nullptr &&
          (best->rows == rows_.codes.dtype() || instruction->sum != chosen->sum ||
           instruction->depth != chosen->depth)) {
        break;
      }
      const std::optional<OperandTypes> types = types_for(*instruction);
      if (!types || (best && types->rows != rows_.codes.dtype())) continue;
      best = types;
      chosen = instruction;
    }
    return best;
  }

  void convert_codes(Coded& coded, DType dtype, int64_t shift) const {
    if (dtype == coded.codes.dtype() && shift == 0) return;
    coded.codes = s_.convert(coded.codes,
                             [&](const Expr& code) { return cast(dtype, i32(code) - i32(shift)); });
    coded.zero = less(coded.zero, shift);
  }

  void convert_rows(DType dtype) {
    const DType own = rows_.codes.dtype();
    if (dtype != DType::I16)
      return convert_codes(rows_, dtype, dtype == own ? 0 : dtype == DType::I8 ? 128 : -128);
    // 16 bits have room for the differences themselves.
    if (!rows_.zero || !is_scalar(rows_.zero) ||
        !(CodeRange::of(own) - s_.tracer.range_of(rows_.zero)).fits(dtype)) {
      return convert_codes(rows_, dtype, 0);
    }
    rows_.codes = s_.convert(
        rows_.codes, [&](const Expr& code) { return cast(dtype, i32(code) - i32(rows_.zero)); });
    rows_.zero = {};
  }

  static bool is_scalar(const Expr& value) {
    return std::ranges::none_of(value.symbols(), is_index_symbol);
  }

  /// Fills the padding, and the rest of the last block, with the rows' zero point.
  bool pad() {
    if (block_ > 0 && s_.depth_extents[0] % block_ != 0) {
      rows_.inside = columns_.inside = lt(k_, s_.depth_extents[0]);
      s_.depth_extents[0] = ceil_div(s_.depth_extents[0], block_) * block_;
      return fill(columns_, i32(0)) && fill(rows_, rows_.zero ? rows_.zero : i32(0));
    }
    return rows_.inside == Cond(true) || !rows_.zero || fill(rows_, rows_.zero);
  }

  bool fill(Coded& coded, const Expr& filler) const {
    const DType dtype = coded.codes.dtype();
    if (!is_scalar(filler) || !is_code(filler, dtype)) return false;
    coded.codes =
        emit_padded_copy(s_.builder, guard(coded.inside, coded.codes, cast(dtype, filler)),
                         s_.shape, s_.depth, s_.depth_extents, s_.args);
    coded.inside = Cond(true);
    return static_cast<bool>(coded.codes);
  }

  bool is_code(const Expr& zero, DType dtype) const {
    if (!zero.is(Fn::Subtract)) return s_.tracer.range_of(zero).fits(dtype);
    const Expr& given = zero.operands()[0];
    return (s_.tracer.range_of(given.is(Fn::Cast) ? given.operands()[0] : given) -
            zero.operands()[1].integer_value())
        .fits(dtype);
  }

  Expr row_code() const {
    return i32(guard(rows_.inside, rows_.codes, literal(rows_.codes.dtype(), 0)));
  }

  /// What the zero points take from the sum of the codes' products. Null if nothing.
  Expr tabulate_correction(const Index& blocks, const Shape& counts) const {
    const auto total = [&](const Expr& term) {
      return s_.tabulate(sum_over(s_.depth, s_.depth_extents, term), blocks, counts);
    };
    Expr correction;
    if (columns_.zero) {
      // With one zero point for all columns, the product is part of the row's own number.
      correction = is_scalar(columns_.zero) ? total(row_code() * i32(columns_.zero))
                                            : total(row_code()) * i32(columns_.zero);
    }
    if (!rows_.zero) return correction;
    const Expr centred = columns_.centred(DType::I32);
    const Expr of_columns = rows_.zero.kind() == Expr::Kind::Literal
                                ? total(centred * i32(rows_.zero))
                                : total(centred) * i32(rows_.zero);
    return correction ? correction + of_columns : of_columns;
  }

  Expr products() const {
    return sum_over(s_.depth, s_.depth_extents, row_code() * i32(columns_.codes));
  }

  Expr corrected(const Expr& total, const Expr& correction) const {
    return cast(s_.dtype, correction ? total - correction : total);
  }

  Var emit_whole() const {
    const Expr correction = tabulate_correction({}, {});
    return s_.finish(
        products(), [&](const Expr& total) { return corrected(total, correction); },
        times(rows_.scale, columns_.scale));
  }

  Var emit_blocks() {
    const Dim block = block_symbol();
    const Dim count = s_.depth_extents[0] / block_;
    s_.depth_extents[0] = block_;
    Expr inner_scale;
    Expr outer_scale;
    for (Coded* coded : {&rows_, &columns_}) {
      coded->codes = substitute(coded->codes, {{k_.name(), block * block_ + k_}});
      for (Expr* parameter : {&coded->zero, &coded->scale}) {
        if (*parameter) *parameter = substitute(*parameter, {{k_.name(), block * block_}});
      }
      Expr& scale = coded->scale && coded->scale.uses(block) ? inner_scale : outer_scale;
      scale = times(scale, coded->scale);
    }
    const Expr correction = tabulate_correction({block}, {count});
    const Expr term = times(corrected(products(), correction), inner_scale);
    return s_.finish(sum_over({block}, {count}, term), std::identity(), outer_scale);
  }

  CodedSum s_;
  Coded rows_;
  Coded columns_;
  Dim k_;
  /// 0 if the sum is not in blocks.
  int64_t block_;
  CodeRange weights_;
};

}  // namespace

Var sum_integers(const CodedSum& sum, Coded rows, Coded columns, const Target& target,
                 std::string_view& why_not) {
  return IntegerSum(sum, std::move(rows), std::move(columns)).emit(target, why_not);
}

}  // namespace supple
