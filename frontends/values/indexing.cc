// NumPy's indexing, for symbolic sizes. Each subscript becomes a take, a slice, a reshape or a
// gather.

#include "ir/ops/indexing.h"

#include <algorithm>

#include "frontends/value.h"

namespace supple::frontends {
namespace {

/// No axis is this long, and sums of such numbers still don't overflow.
constexpr int64_t past_every_axis = int64_t{1} << 56;

template <class Kind>
bool is_a(const Subscript& subscript) {
  return std::holds_alternative<Kind>(subscript.kind());
}

// These ask the prover, so that `x[slice(0, n / 2)]` has the size `n / 2`, with no clamp left in
// it.

Dim lesser(const Analyzer& facts, const Dim& a, const Dim& b) {
  return facts.proves(le(a, b)) ? a : facts.proves(le(b, a)) ? b : min(a, b);
}

Dim greater(const Analyzer& facts, const Dim& a, const Dim& b) {
  return facts.proves(ge(a, b)) ? a : facts.proves(ge(b, a)) ? b : max(a, b);
}

Dim counted_from_front(const Analyzer& facts, const Dim& position, const Dim& size) {
  if (facts.proves(ge(position, 0))) return position;
  if (facts.proves(lt(position, 0))) return position + size;
  return select(lt(position, 0), position + size, position);
}

Value at_position(const Value& x, int64_t axis, const Dim& given) {
  BlockBuilder& builder = x.builder();
  const Dim position = builder.resolve(given);
  const Dim size = x.dim(axis);
  builder.check(ge(position, -size) && lt(position, size), "index {} is out of range for size {}",
                {position, size});
  return x.take(axis, counted_from_front(builder.facts(), position, size));
}

Value within_slice(const Value& x, int64_t axis, const Subscript::Slice& range) {
  if (range.step == 0) fail("the step of a slice is 0");
  const BlockBuilder& builder = x.builder();
  const Analyzer& facts = builder.facts();
  const int64_t step = std::clamp(range.step, -past_every_axis, past_every_axis);
  const Dim size = x.dim(axis);
  // Going backwards, the position that ends a slice may be the one before the first.
  const Dim low = step > 0 ? 0 : -1;
  const Dim high = size + low;
  const auto clamped = [&](const std::optional<Dim>& given, const Dim& usual) {
    if (!given) return usual;
    const Dim bound = builder.resolve(*given);
    if (const auto number = bound.constant()) {
      if (*number >= past_every_axis) return high;
      if (*number <= -past_every_axis) return low;
    }
    return lesser(facts, greater(facts, counted_from_front(facts, bound, size), low), high);
  };
  const Dim start = clamped(range.start, step > 0 ? low : high);
  const Dim stop = clamped(range.stop, step > 0 ? high : low);
  const Dim distance = greater(facts, step > 0 ? stop - start : start - stop, 0);
  // A step that long takes one position at most, and would overflow in an offset.
  if (std::abs(step) == past_every_axis) return x.slice(axis, start, lesser(facts, distance, 1));
  return x.slice(axis, start, facts.simplify(ceil_div(distance, std::abs(step))), step);
}

/// Beside a tensor, NumPy takes integers for tensors too. Their axes come first in the result,
/// unless all those subscripts are neighbours.
bool are_picks_apart(const std::vector<Subscript>& subscripts) {
  const auto picks = [](const Subscript& each) { return is_a<Dim>(each) || is_a<Value>(each); };
  const auto first = std::ranges::find_if(subscripts, picks);
  return std::any_of(std::find_if_not(first, subscripts.end(), picks), subscripts.end(), picks);
}

Value gathered(const Value& x, int64_t axis, const Value& positions, bool comes_first) {
  if (!is_integer(positions.dtype()))
    fail("a tensor in an index must hold integers, but is {}", positions.type());
  const Value picked = x.apply(ops::Gather{axis}, positions);
  if (!comes_first) return picked;
  std::vector<int64_t> order = Axes().of(picked);
  std::rotate(order.begin(), order.begin() + axis, order.begin() + axis + positions.rank());
  return picked.transpose(order);
}

}  // namespace

Value Value::index(const std::vector<Subscript>& subscripts) const {
  const int64_t ellipses = std::ranges::count_if(subscripts, is_a<Subscript::Ellipsis>);
  const int64_t named = std::ssize(subscripts) - ellipses -
                        std::ranges::count_if(subscripts, is_a<Subscript::NewAxis>);
  if (ellipses > 1) fail("an index can have only one ellipsis");
  if (named > rank()) fail("{} has {} axes, but the index has {}", type(), rank(), named);
  if (std::ranges::count_if(subscripts, is_a<Value>) > 1)
    fail("an index can have only one tensor\nnote: flatten the axes, and compute one position");

  Value result = *this;
  int64_t axis = 0;
  const Value* positions = nullptr;
  int64_t gathered_axis = 0;
  for (const Subscript& subscript : subscripts) {
    const Subscript::Kind& kind = subscript.kind();
    if (const auto* position = std::get_if<Dim>(&kind)) {
      result = at_position(result, axis, *position);
    } else if (const auto* range = std::get_if<Subscript::Slice>(&kind)) {
      result = within_slice(result, axis++, *range);
    } else if (is_a<Subscript::NewAxis>(subscript)) {
      result = result.unsqueeze(axis++);
    } else if (is_a<Subscript::Ellipsis>(subscript)) {
      axis += rank() - named;
    } else {
      positions = &std::get<Value>(kind);
      gathered_axis = axis++;
    }
  }
  if (positions == nullptr) return result;
  return gathered(result, gathered_axis, *positions, are_picks_apart(subscripts));
}

Value Value::operator[](const Subscript& subscript) const { return index({subscript}); }

Value Value::operator[](std::initializer_list<Subscript> subscripts) const {
  return index(subscripts);
}

Value Value::slice(int64_t axis, const Dim& start, const Dim& count, int64_t step) const {
  if (start == 0 && step == 1 && count == dim(axis)) return *this;
  return apply(ops::Slice{checked_axis(axis), start, count, step});
}

Value Value::take(int64_t axis, const Dim& index) const {
  return apply(ops::Take{checked_axis(axis), index});
}

}  // namespace supple::frontends
