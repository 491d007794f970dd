// The step of form-words for weights that use all 8 bits. They are the unsigned operand, so only
// two neighbours in a row that sum to more than 128 in magnitude can saturate. Less their zero
// point, few do.
//
//   sum(k, i32(a[i, k]) * i32(w[k, j]))   =>   marks[i] = a bit for each word of a[i] that might
//                                              bytes[i] = a[i] as i8, with 0 for the marked words
//                                              sum(k, pairs(w, bytes) + (marked ? a . w : 0))
//
// The rows are marked once for all columns. Data can make this slower, but never wrong.

#include "lowering/narrow/mark_words.h"

#include "ir/ops/memory.h"
#include "lowering/cpu/contraction/marks.h"
#include "lowering/narrow/codes.h"

namespace supple {
namespace {

using cpu::marks_per_word;

constexpr int64_t elements_per_word = 4;
constexpr int64_t least_marked_columns = 256;

Expr bits(uint32_t number) { return integer_literal(DType::U32, number); }
Expr masked(const Expr& x, uint32_t mask) { return call(Fn::And, {x, bits(mask)}); }
Expr merged(const Expr& x, const Expr& y) { return call(Fn::Or, {x, y}); }
Expr up(const Expr& x, uint32_t shift) { return call(Fn::ShiftLeft, {x, bits(shift)}); }
Expr down(const Expr& x, uint32_t shift) { return call(Fn::ShiftRight, {x, bits(shift)}); }
Expr is_zero(const Expr& x) { return call(Fn::Equal, {x, bits(0)}); }

/// Four i16, as two words.
struct Quad {
  Expr low;
  Expr high;

  Quad(int64_t source, const Index& at) {
    const Expr all = load(DType::U64, source, at);
    low = cast(DType::U32, all);
    high = cast(DType::U32, call(Fn::ShiftRight, {all, integer_literal(DType::U64, 32)}));
  }

  /// Whether each element, and the sum of each pair, fits an i8. Times 255, that fits 16 bits.
  Expr is_small() const {
    const auto halves = [](const Expr& pair) {
      return call(Fn::AddPairs, {pair, bits(0x00800080)});
    };
    const auto sum = [](const Expr& pair) {
      return cast(DType::U32, add_halves(pair)) + bits(0x80);
    };
    return is_zero(merged(masked(merged(halves(low), halves(high)), 0xff00ff00),
                          masked(merged(sum(low), sum(high)), 0xffffff00)));
  }

  Expr bytes() const {
    const auto two = [](const Expr& pair) {
      return merged(masked(pair, 0xff), masked(down(pair, 8), 0xff00));
    };
    return merged(two(low), up(two(high), 16));
  }

  /// The sum of its products with a word of u8.
  Expr times(const Expr& weights) const {
    const Expr even = merged(masked(low, 0xffff), up(high, 16));
    const Expr odd = merged(down(low, 16), masked(high, 0xffff0000));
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
  return depth.constant() > marks_per_word * elements_per_word && depth % elements_per_word == 0 &&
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
  quads_ = add(b.emit(ops::View{DType::U64, shape}, elements));

  const Dim bit = symbol("_kbit");
  const Dim word = axes.back() * marks_per_word + bit;
  const Expr mark = where(Quad(quads_, with_last(axes, word)).is_small(), bits(0),
                          call(Fn::ShiftLeft, {bits(1), cast(DType::U32, index_value(bit))}));
  const Expr all_marks = reduce(simple_reducer(Fn::Or, DType::U32), {bit}, {marks_per_word},
                                {guard(lt(word, words), mark, bits(0))});
  marks_ =
      add(emit_compute(b, with_last(shape, ceil_div(words, marks_per_word)), {all_marks}, args)[0]);
  bytes_ = add(emit_compute(
      b, shape, {where(is_unmarked(axes), Quad(quads_, axes).bytes(), bits(0))}, args)[0]);
}

Expr MarkedRows::is_unmarked(const Index& at) const {
  const Expr marks = load(DType::U32, marks_, with_last(at, at.back() / marks_per_word));
  return is_zero(cpu::mark_of(marks, at.back()));
}

Expr MarkedRows::times(const Expr& weights) const {
  const Expr fast = add_halves(call(Fn::PairsU8I8, {weights, load(DType::U32, bytes_, at_)}));
  return where(is_unmarked(at_), fast, fast + Quad(quads_, at_).times(weights));
}

}  // namespace supple
