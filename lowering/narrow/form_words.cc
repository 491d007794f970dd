// Makes a contraction of narrow operands read them a word at a time, as the target's
// multiply-accumulate instruction does.
//
//   y = sum(k < K,                    a4 = view(a) as u32[M, K / 4]
//     i32(a[i, k]) * i32(w[k, j]))    w4 = each four rows of w, as one of u32
//                               =>    y = sum(k < K / 4, dot_u8_i8(a4[i, k], w4[k, j]))
//
// The instruction is the first in the table that takes these types. One that sums pairs in 16 bits
// stays in 16 bits for as many steps as the weights allow. If it could saturate, each term gets a
// test of its row against bounds on nearby weights, and an exact form for when that fails.
// Rows of i16 meet it as bytes, except for a few marked words: see mark_words.cc.
// Rows whose depth is not contiguous, or no multiple of a word, are copied.

#include <algorithm>

#include "ir/ops/memory.h"
#include "ir/rewriter.h"
#include "lowering/cpu/pad_rows.h"
#include "lowering/cpu/schedules.h"
#include "lowering/kernels/instructions.h"
#include "lowering/kernels/rearranger.h"
#include "lowering/narrow/coded_sum.h"
#include "lowering/narrow/mark_words.h"
#include "lowering/narrow/pair_sums.h"
#include "lowering/passes.h"
#include "transforms/analysis/contractions.h"

namespace supple {
namespace {

/// Fewer steps in 16 bits don't repay moving their sums to memory.
constexpr int64_t least_short_steps = 4;
/// Sharing makes the bounds smaller, but more rows then fail the test.
constexpr int64_t panels_per_bound = 4;

DType unsigned_of_size(int64_t bytes) {
  return bytes == 1 ? DType::U8 : bytes == 2 ? DType::U16 : DType::U32;
}

class WordFormer {
 public:
  WordFormer(BlockBuilder& builder, Rearranger& rearranger, const ops::Compute& compute,
             const Contraction& contraction, Vars& args)
      : b_(builder),
        rearranger_(rearranger),
        compute_(compute),
        c_(contraction),
        args_(args),
        k_(c_.depth.back()),
        length_(c_.depth_extents.back()) {}

  /// The new values, if some instruction suits the contraction.
  std::optional<Exprs> form(const Target& target) {
    const DType wide = c_.product.inner.dtype();
    const Expr rows = cast(wide, c_.rows);
    const Expr columns = cast(wide, c_.columns[0]);
    const Expr& term = c_.product.inner.values()[0];
    if (term != rows * columns && term != columns * rows) return std::nullopt;
    width_ = cpu::choose_tile(target, c_.dtype(), compute_.shape[c_.column_axis]).columns() *
             std::max<int64_t>(panels_per_bound / std::ssize(c_.sums), 1);
    for (const Instruction* instruction : instructions_of(target)) {
      if (takes(*instruction)) return form_for(*instruction);
    }
    return std::nullopt;
  }

 private:
  bool has_risk() const { return unsafe_share_ > 0; }

  bool takes(const Instruction& instruction) {
    const DType rows = c_.rows.dtype();
    const DType columns = c_.columns[0].dtype();
    const auto constant = b_.constant_value(args_[c_.columns[0].source()]);
    const DType wide = is_float(instruction.sum) ? DType::F32 : DType::I32;
    if (!takes_words(instruction.fn) || wide != c_.product.inner.dtype()) return false;
    unsafe_share_ = 0;
    marks_rows_ = instruction.sum == DType::I16 && constant && can_mark_rows();
    if (marks_rows_) return true;
    widens_columns_ =
        instruction.second == DType::I16 && size_of(columns) == 1 && columns != DType::Bool;
    columns_first_ = rows != instruction.first;
    const bool matches =
        columns_first_ ? constant && columns == instruction.first && rows == instruction.second
                       : columns == instruction.second || widens_columns_;
    if (!matches) return false;
    widens_columns_ = widens_columns_ && !columns_first_;
    if (instruction.sum != DType::I16) return true;
    const CodeRange range = constant ? CodeRange::of(*constant) : CodeRange::of(columns);
    weights_.clear();
    for (const Expr& read : c_.columns)
      weights_.push_back({read, compute_.shape, c_.depth, c_.depth_extents, constant, 0, range});
    safe_steps_ = count_safe_steps(rows, weights_[0]);
    if (safe_steps_ > 0) return true;
    if (columns_first_) return false;
    for (const ByteWeights& each : weights_) {
      const std::optional<double> unsafe = share_of_unsafe_pairs(each);
      if (!unsafe) return false;
      unsafe_share_ = std::max(unsafe_share_, *unsafe);
    }
    return !has_risk() || (!c_.is_in_blocks() && length_.constant() >= least_tested_depth &&
                           c_.batch_axes == batch_axes_of(c_.columns[0]));
  }

  bool can_mark_rows() const {
    return c_.rows.dtype() == DType::I16 && c_.columns[0].dtype() == DType::U8 &&
           !c_.is_in_blocks() && element_count(c_.depth_extents) == length_ &&
           c_.rows.kind() == Expr::Kind::Load && c_.rows.index().back() == k_ &&
           b_.shape_of(args_[c_.rows.source()]).back() == length_ &&
           repays_marks(length_, compute_.shape[c_.column_axis] * std::ssize(c_.sums));
  }

  std::vector<int64_t> batch_axes_of(const Expr& read) const {
    std::vector<int64_t> axes = c_.batch_axes;
    std::erase_if(axes, [&](int64_t axis) { return !read.uses(axis_symbol(axis)); });
    return axes;
  }

  /// The risk bits that a run of the rows along K can have with any weights. Many unsafe pairs mean
  /// that the rows are mostly small, so few runs have any. Otherwise it is all the risk bits.
  Expr screen_rows(const Expr& rows) {
    const Expr all = integer_literal(DType::U32, risk_bits);
    const Expr& read = load_in(rows);
    if (unsafe_share_ <= rare_unsafe_share || read.index().back() != k_) return all;
    Shape shape = b_.shape_of(args_[read.source()]);
    const Dim length = std::exchange(shape.back(), 1);
    Index at = axis_symbols(shape.size());
    at.back() = k_;
    const Expr bits = call(Fn::PairsU8I8, {load(DType::U32, read.source(), at),
                                           integer_literal(DType::U32, largest_bounds)});
    const Expr any = reduce(simple_reducer(Fn::Or, DType::U32), {k_}, {length}, {bits});
    args_.push_back(emit_compute(b_, shape, {masked(any, risk_bits)}, args_)[0]);
    at = read.index();
    at.back() = 0;
    const Expr screen = load(DType::U32, std::ssize(args_) - 1, at);
    if (rows == read) return screen;
    const Expr padded =
        emit_padded_copy(b_, guard(rows.condition(), screen, literal(DType::U32, 0)),
                         compute_.shape, c_.depth, c_.depth_extents, args_);
    return padded ? padded : all;
  }

  /// The exact term: from one instruction where the bounds show that it does not saturate, and else
  /// from two, with one byte of each pair at a time.
  Expr guarded_term(const Expr& rows, const Expr& columns, int64_t bounds,
                    const Expr& screen) const {
    Index at;
    for (int64_t axis = 0; axis < std::ssize(compute_.shape); ++axis) {
      const Dim index = axis_symbol(axis);
      at.push_back(axis == c_.column_axis ? index / width_ : c_.columns[0].uses(index) ? index : 0);
    }
    at.insert(at.end(), c_.depth.begin(), c_.depth.end());
    const auto dot = [&](const Expr& bytes) {
      return add_halves(call(Fn::PairsU8I8, {bytes, columns}));
    };
    const Expr risk =
        call(Fn::And, {call(Fn::PairsU8I8, {rows, load(DType::U32, bounds, at)}), screen});
    return where(call(Fn::Equal, {risk, literal(DType::U32, 0)}), dot(rows),
                 dot(masked(rows, 0x00ff00ff)) + dot(masked(rows, 0xff00ff00)));
  }

  Expr multiply(const Instruction& instruction, const Expr& rows, Expr columns) const {
    if (widens_columns_) {
      columns = call(Fn::WidenPair, {columns});
      if (c_.columns[0].dtype() == DType::U8) columns = masked(columns, 0x00ff00ff);
    }
    return call(instruction.fn, columns_first_ ? Exprs{columns, rows} : Exprs{rows, columns});
  }

  std::optional<Exprs> form_for(const Instruction& instruction) {
    depth_ = instruction.depth;
    const bool is_padded = c_.rows.kind() == Expr::Kind::Guard;
    if (is_padded && c_.rows.condition().uses(k_.name())) return std::nullopt;
    const std::optional<size_t> row_axis = axis_of_words(load_in(c_.rows));
    const std::optional<size_t> column_axis = axis_of_words(c_.columns[0]);
    if (!row_axis || !column_axis || std::ranges::any_of(c_.columns, [&](const Expr& each) {
          return axis_of_words(each) != column_axis;
        })) {
      return std::nullopt;
    }
    const std::optional<MarkedRows> marked =
        marks_rows_ ? std::optional(MarkedRows(b_, args_, c_.rows)) : std::nullopt;
    Expr rows = marked ? Expr() : row_words(load_in(c_.rows), *row_axis);
    if (is_padded) rows = guard(c_.rows.condition(), rows, literal(rows.dtype(), 0));
    const int64_t packed = copy_words(c_.columns[0], *column_axis, false);
    const int64_t bounds = std::ssize(args_);
    if (has_risk())
      args_.push_back(b_.constant(bound_unsafe_pairs(weights_, c_.column_axis, width_)));
    const Expr screen = has_risk() ? screen_rows(rows) : Expr();

    Exprs sums;
    for (size_t i = 0; i < c_.sums.size(); ++i) {
      const Expr columns =
          load(args_[packed].tensor().dtype, packed, word_index(c_.columns[i], *column_axis));
      const Expr term = marked       ? marked->times(columns)
                        : has_risk() ? guarded_term(rows, columns, bounds, screen)
                                     : multiply(instruction, rows, columns);
      const Expr inner = match_product(c_.sums[i], sources_of(b_, args_)).value().inner;
      const Expr words = sum_words(inner, term);
      sums.push_back(replace(c_.sums[i], inner, words));
    }
    return replace(compute_.values, [&](const Expr& node) {
      const auto found = std::ranges::find(c_.sums, node);
      return found == c_.sums.end() ? Expr() : sums[found - c_.sums.begin()];
    });
  }

  /// The one axis that the last index steps along, if words can be cut from it.
  std::optional<size_t> axis_of_words(const Expr& read) const {
    const Index& index = read.index();
    const auto steps = [&](const Dim& each) { return each.uses(k_.name()); };
    if (std::ranges::count_if(index, steps) != 1) return std::nullopt;
    const size_t axis = std::ranges::find_if(index, steps) - index.begin();
    const Dim start = index[axis] - k_;
    // Only past the tensor's own end can a last word be filled with zeros.
    const bool is_whole = start == 0 && b_.shape_of(args_[read.source()])[axis] == length_;
    const bool is_aligned = !start.uses(k_.name()) && start % depth_ == 0 && length_ % depth_ == 0;
    return is_whole || is_aligned ? std::optional(axis) : std::nullopt;
  }

  Index word_index(const Expr& read, size_t axis) const {
    Index index = read.index();
    index[axis] = (index[axis] - k_) / depth_ + k_;
    return index;
  }

  Expr row_words(const Expr& read, size_t axis) {
    Shape shape = b_.shape_of(args_[read.source()]);
    Index index = word_index(read, axis);
    if (innermost_axis(shape) == axis && shape[axis] % depth_ == 0) {
      shape[axis] = shape[axis] / depth_;
      args_.push_back(b_.emit(ops::View{DType::U32, shape}, args_[read.source()]));
      return load(DType::U32, std::ssize(args_) - 1, index);
    }
    // The few channels of an image stay in planes, which are copied with whole vectors.
    const bool moves_axis = length_.constant().value_or(INT64_MAX) >= cpu::short_loop;
    if (moves_axis) std::rotate(index.begin() + axis, index.begin() + axis + 1, index.end());
    return load(DType::U32, copy_words(read, axis, moves_axis), index);
  }

  /// Adds a copy of the source of `read` to the arguments, with words along `axis`. That axis may
  /// move to the end.
  int64_t copy_words(const Expr& read, size_t axis, bool moves_axis) {
    const DType part = unsigned_of_size(size_of(read.dtype()));
    const DType word = unsigned_of_size(size_of(part) * depth_);
    const Var source =
        is_float(read.dtype()) ? bits_of(args_[read.source()]) : args_[read.source()];
    Shape shape = b_.shape_of(source);
    const Dim length = shape[axis];
    shape[axis] = ceil_div(length, depth_);
    Index at = axis_symbols(shape.size());
    if (moves_axis) {
      std::rotate(shape.begin() + axis, shape.begin() + axis + 1, shape.end());
      std::rotate(at.begin() + axis, at.end() - 1, at.end());
    }
    const Dim first = at[axis] * depth_;
    Expr element;
    for (int64_t i = 0; i < depth_; ++i) {
      at[axis] = first + i;
      Expr bits = cast(word, cast(part, load(source.tensor().dtype, 0, at)));
      if (i > 0) bits = call(Fn::ShiftLeft, {bits, integer_literal(word, i * 8 * size_of(part))});
      bits = guard(lt(at[axis], length), bits, literal(word, 0));
      element = element ? call(Fn::Or, {element, bits}) : bits;
    }
    args_.push_back(rearranger_.emit(b_, shape, element, source));
    return std::ssize(args_) - 1;
  }

  Var bits_of(const Var& halves) const {
    if (const auto known = b_.constant_value(halves))
      return b_.constant(Tensor(DType::U16, known->shape(), known->data(), known->owner()));
    return b_.emit(ops::View{DType::U16, b_.shape_of(halves)}, halves);
  }

  Expr sum_words(const Expr& inner, const Expr& product) const {
    Index indices = inner.bound();
    Shape extents = inner.extents();
    extents.back() = ceil_div(length_, depth_);
    const auto sum = [&](const Expr& term) {
      return reduce(simple_reducer(Fn::Add, term.dtype()), indices, extents, {term});
    };
    if (!product.is(Fn::PairsU8I8)) return sum(product);

    const auto short_sum = [&](int64_t steps, const Expr& term) {
      return add_halves(reduce(simple_reducer(Fn::AddPairs, DType::U32), {k_}, {steps}, {term}));
    };
    const int64_t words = extents.back().constant().value_or(0);
    if (c_.is_in_blocks())
      return words > 1 && words <= safe_steps_ ? short_sum(words, product)
                                               : sum(add_halves(product));
    int64_t steps = std::min(safe_steps_, words / 2);
    while (steps > 1 && words % steps != 0) --steps;
    if (steps < least_short_steps) return sum(add_halves(product));
    indices.back() = block_symbol();
    extents.back() = words / steps;
    return sum(short_sum(steps, substitute(product, {{k_.name(), block_symbol() * steps + k_}})));
  }

  BlockBuilder& b_;
  Rearranger& rearranger_;
  const ops::Compute& compute_;
  const Contraction& c_;
  Vars& args_;
  Dim k_;
  Dim length_;
  /// Of the columns that share their bounds.
  int64_t width_ = 0;

  // How the chosen instruction takes the operands.
  int64_t depth_ = 1;
  bool columns_first_ = false;
  bool widens_columns_ = false;
  bool marks_rows_ = false;
  int64_t safe_steps_ = 0;
  /// Of the pairs of weights that some bytes of the rows would saturate.
  double unsafe_share_ = 0;
  std::vector<ByteWeights> weights_;
};

}  // namespace

Function form_words(const Function& function, const Target& target) {
  Rearranger rearranger;
  return rewrite<ops::Compute>(
      function, [&](BlockBuilder& b, const ops::Compute& compute, Vars args) -> Replacement {
        const auto is_narrow = [](const Var& arg) { return size_of(arg.tensor().dtype) <= 2; };
        if (std::ranges::none_of(args, is_narrow)) return unchanged;
        const auto contraction =
            match_contraction(compute.shape, compute.values, sources_of(b, args));
        const auto values =
            contraction ? WordFormer(b, rearranger, compute, *contraction, args).form(target)
                        : std::nullopt;
        return values ? Replacement(emit_compute(b, compute.shape, *values, args)) : unchanged;
      });
}

}  // namespace supple
