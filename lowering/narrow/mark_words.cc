// The step of form-words for weights that use all 8 bits. They are the unsigned operand, so only
// two neighbours in a row that sum to more than an i8 holds can saturate. Less their zero
// point, few do.
//
//   sum(k, i32(a[i, k]) * i32(w[k, j]))   =>   marks[i] = a bit for each word of a[i] that might
//                                              bytes[i] = a[i] as i8, with 0 for the marked words
//                                              sum(k, marked ? a . w : pairs(w, bytes))
//
// The rows are marked once for all columns. Data can make this slower, but never wrong.

#include "lowering/narrow/mark_words.h"

#include "ir/ops/memory.h"
#include "lowering/cpu/contraction/marks.h"
#include "lowering/narrow/codes.h"

namespace supple {
namespace {

using cpu::marks_per_mask;

constexpr int64_t elements_per_word = 4;
constexpr int64_t least_marked_columns = 256;

Expr bits(uint32_t number) { return integer_literal(DType::U32, number); }
Expr merged(const Expr& x, const Expr& y) { return call(Fn::Or, {x, y}); }
Expr up(const Expr& x, uint32_t shift) { return call(Fn::ShiftLeft, {x, bits(shift)}); }
Expr down(const Expr& x, uint32_t shift) { return call(Fn::ShiftRight, {x, bits(shift)}); }
Expr is_zero(const Expr& x) { return call(Fn::Equal, {x, bits(0)}); }

/// Four i16 in the order 0, 2, 1, 3, in which masks take the bytes of a word of weights apart.
Expr interleaved(const Expr& four) {
  const auto field = [](const Expr& x, int64_t mask) {
    return call(Fn::And, {x, integer_literal(DType::U64, mask)});
  };
  const Expr half = integer_literal(DType::U64, 16);
  return merged(field(four, ~0x0000ffffffff0000),
                merged(field(call(Fn::ShiftRight, {four, half}), 0x00000000ffff0000),
                       field(call(Fn::ShiftLeft, {four, half}), 0x0000ffff00000000)));
}

/// Those, as two words.
struct Quad {
  Expr even;
  Expr odd;

  static Quad of(const Expr& four) {
    return {cast(DType::U32, four),
            cast(DType::U32, call(Fn::ShiftRight, {four, integer_literal(DType::U64, 32)}))};
  }

  /// Whether each element, and the sum of each pair, fits an i8. Times 255, that fits 16 bits.
  Expr is_small() const {
    const auto unsigned_form = [](const Expr& two) {
      return call(Fn::AddPairs, {two, bits(0x00800080)});
    };
    const Expr sums = call(Fn::AddPairs, {unsigned_form(even), odd});
    return is_zero(
        masked(merged(merged(unsigned_form(even), unsigned_form(odd)), sums), 0xff00ff00));
  }

  Expr bytes() const { return merged(masked(even, 0x00ff00ff), up(masked(odd, 0x00ff00ff), 8)); }

  /// The sum of its products with a word of u8.
  Expr times(const Expr& weights) const {
    return call(Fn::DotI16, {masked(weights, 0x00ff00ff), even}) +
           call(Fn::DotI16, {masked(down(weights, 8), 0x00ff00ff), odd});
  }
};

Index with_last(Index at, const Dim& last) {
  at.back() = last;
  return at;
}

}  // namespace

bool repays_marks(const Dim& depth, const Dim& columns) {
  return depth.constant() > marks_per_mask * elements_per_word && depth % elements_per_word == 0 &&
         columns.constant() >= least_marked_columns;
}

MarkedRows::MarkedRows(BlockBuilder& b, Vars& args, const Expr& rows) : at_(rows.index()) {
  const auto add = [&](const Var& tensor) {
    args.push_back(tensor);
    return std::ssize(args) - 1;
  };
  const Var elements = args[rows.source()];
  const Dim words = b.shape_of(elements).back() / elements_per_word;
  const Shape shape = with_last(b.shape_of(elements), words);
  const Index axes = axis_symbols(shape.size());
  const int64_t in_order = add(b.emit(ops::View{DType::U64, shape}, elements));
  const int64_t quads =
      add(emit_compute(b, shape, {interleaved(load(DType::U64, in_order, axes))}, args)[0]);

  const Dim bit = symbol("_kbit");
  const Dim word = axes.back() * marks_per_mask + bit;
  const Expr mark =
      where(Quad::of(load(DType::U64, quads, with_last(axes, word))).is_small(), bits(0),
            call(Fn::ShiftLeft, {bits(1), cast(DType::U32, index_value(bit))}));
  const Expr all_marks = reduce(simple_reducer(Fn::Or, DType::U32), {bit}, {marks_per_mask},
                                {guard(lt(word, words), mark, bits(0))});
  marks_ =
      add(emit_compute(b, with_last(shape, ceil_div(words, marks_per_mask)), {all_marks}, args)[0]);
  bytes_ = add(emit_compute(
      b, shape,
      {where(is_unmarked(axes), Quad::of(load(DType::U64, quads, axes)).bytes(), bits(0))},
      args)[0]);
  pairs_ = add(b.emit(ops::View{DType::U32, with_last(shape, 2 * words)}, args[quads]));
}

Expr MarkedRows::is_unmarked(const Index& at) const {
  const Expr marks = load(DType::U32, marks_, with_last(at, at.back() / marks_per_mask));
  return is_zero(cpu::mark_of(marks, at.back()));
}

Expr MarkedRows::times(const Expr& weights) const {
  const Expr fast = add_halves(call(Fn::PairsU8I8, {weights, load(DType::U32, bytes_, at_)}));
  const auto pair = [&](int64_t side) {
    return load(DType::U32, pairs_, with_last(at_, 2 * at_.back() + side));
  };
  return where(is_unmarked(at_), fast, Quad{pair(0), pair(1)}.times(weights));
}

}  // namespace supple
