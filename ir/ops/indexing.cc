#include "ir/ops/indexing.h"

#include <algorithm>
#include <numeric>

namespace supple::ops {
namespace {

Shape part(const Shape& dims, size_t begin, size_t end) {
  return {dims.begin() + begin, dims.begin() + end};
}

Shape with(Shape dims, int64_t axis, const Dim& value) {
  dims[axis] = value;
  return dims;
}

/// `dims` with `replacement` in place of one axis.
Shape spliced(Shape dims, int64_t axis, const Shape& replacement) {
  dims.insert(dims.erase(dims.begin() + axis), replacement.begin(), replacement.end());
  return dims;
}

void require_sizes(Definition& d, const Shape& shape) {
  for (const Dim& size : shape) d.require(ge(size, 0), "the size {} is negative", {size});
}

/// The shortest runs of axes from `i` in `a` and from `j` in `b` that hold equally many elements.
std::pair<size_t, size_t> matching_runs(const Shape& a, size_t i, const Shape& b, size_t j) {
  for (size_t a_end = i + 1; a_end <= a.size(); ++a_end) {
    for (size_t b_end = j + 1; b_end <= b.size(); ++b_end) {
      if (element_count(part(a, i, a_end)) == element_count(part(b, j, b_end))) {
        return {a_end, b_end};
      }
    }
  }
  return {a.size(), b.size()};
}

/// As `unflatten`, but each remainder is a difference. However the quotients are simplified later,
/// they then cancel in a row-major offset, and the reshape is seen to move nothing.
Index split_offset(Dim offset, const Shape& shape) {
  Index index(shape.size());
  for (size_t axis = shape.size(); axis-- > 0;) {
    const bool outermost = element_count(part(shape, 0, axis)) == 1;
    const Dim quotient = outermost ? 0 : offset / shape[axis];
    index[axis] = offset - quotient * shape[axis];
    offset = quotient;
  }
  return index;
}

Shape resolve_wildcard(Definition& d, const Operand& x, Shape shape) {
  const Dim count = element_count(x.shape);
  const std::string mismatch =
      escape_braces(fmt::format("{} can't be reshaped to {}", x, to_string(shape)));
  if (std::ranges::count(shape, Dim(-1)) > 1) fail("only one size can be -1");
  auto wildcard = std::ranges::find(shape, Dim(-1));
  if (wildcard != shape.end()) *wildcard = 1;
  require_sizes(d, shape);
  const Dim known = element_count(shape);
  if (wildcard == shape.end()) {
    d.require(eq(count, known), mismatch + ": {} elements, not {}", {count, known});
    return shape;
  }
  d.require(ge(known, 1), mismatch + ": -1 is ambiguous beside a size of 0");
  auto quotient = exact_quotient(count, known);
  if (!quotient) {
    d.require(eq(count % known, 0), mismatch + ": {} elements are no multiple of {}",
              {count, known});
  }
  *wildcard = quotient.value_or(count / known);
  return shape;
}

}  // namespace

Operand Reshape::define(Definition& d, const Operand& x) const {
  const Shape target = map_dims(resolve_wildcard(d, x, shape),
                                [&](const Dim& size) { return d.facts().simplify(size); });
  if (target == x.shape) return x;
  return d.tabulate(target, [&](const Index& at) {
    // Run by run, so that an axis that is kept keeps a plain index.
    Index source;
    for (size_t j = 0; source.size() < x.shape.size();) {
      const auto [i_end, j_end] = matching_runs(x.shape, source.size(), target, j);
      const Dim offset = flat_offset(part(at, j, j_end), part(target, j, j_end));
      const Index run = split_offset(offset, part(x.shape, source.size(), i_end));
      source.insert(source.end(), run.begin(), run.end());
      j = j_end;
    }
    return x(source);
  });
}

Operand Transpose::define(Definition& d, const Operand& x) const {
  std::vector<int64_t> identity(x.rank());
  std::iota(identity.begin(), identity.end(), 0);
  if (!std::ranges::is_permutation(order, identity)) {
    fail("{} is not an order of the axes of {}", to_string(Shape(order.begin(), order.end())), x);
  }
  if (order == identity) return x;
  Shape shape;
  for (const int64_t axis : order) shape.push_back(x.shape[axis]);
  return d.tabulate(shape, [&](const Index& at) {
    Index source(at.size());
    for (size_t axis = 0; axis < at.size(); ++axis) source[order[axis]] = at[axis];
    return x(source);
  });
}

Operand Expand::define(Definition& d, const Operand& x) const {
  require_sizes(d, shape);
  const Shape full = d.broadcast(x.shape, shape);
  if (full == x.shape) return x;
  return d.tabulate(full, [&](const Index& at) { return x.broadcast_at(at, full); });
}

Operand Slice::define(Definition& d, const Operand& x) const {
  const int64_t along = x.checked_axis(axis);
  const Dim& size = x.shape[along];
  if (step == 0) fail("the step is 0");
  if (start == 0 && count == size && step == 1) return x;
  require_sizes(d, {count});
  const Dim last = start + (count - 1) * step;
  const Cond inside = step > 0 ? ge(start, 0) && lt(last, size) : lt(start, size) && ge(last, 0);
  d.require(inside || eq(count, 0), "positions {} to {} are out of range for size {}",
            {start, last, size});
  return d.tabulate(with(x.shape, along, count),
                    [&](const Index& at) { return x(with(at, along, start + at[along] * step)); });
}

Operand Take::define(Definition& d, const Operand& x) const {
  const int64_t along = x.checked_axis(axis);
  d.require(ge(index, 0) && lt(index, x.shape[along]), "index {} is out of range for size {}",
            {index, x.shape[along]});
  return d.tabulate(spliced(x.shape, along, {}), [&](Index at) {
    at.insert(at.begin() + along, index);
    return x(at);
  });
}

Operand Gather::define(Definition& d, const Operand& data, const Operand& indices) const {
  const int64_t along = data.checked_axis(axis);
  const int64_t end = along + indices.rank();
  return d.tabulate(spliced(data.shape, along, indices.shape), [&](const Index& at) {
    return d.lookup(indices(part(at, along, end)), data.shape[along], [&](const Dim& position) {
      Index source = at;
      source.insert(source.erase(source.begin() + along, source.begin() + end), position);
      return data(source);
    });
  });
}

Operand Concat::define(Definition& d, const std::vector<Operand>& parts) const {
  if (parts.empty()) fail("there is nothing to join");
  if (parts.size() == 1) return parts[0];
  const int64_t along = parts[0].checked_axis(axis);
  Shape shape = with(parts[0].shape, along, 0);
  Shape starts;
  for (const Operand& each : parts) {
    if (each.rank() != parts[0].rank() || each.dtype != parts[0].dtype) {
      fail("{} and {} can't be joined", parts[0], each);
    }
    starts.push_back(shape[along]);
    for (int64_t i = 0; i < each.rank(); ++i) {
      shape[i] = i == along ? shape[i] + each.shape[i]
                            : d.same_dim(shape[i], each.shape[i], "sizes off the joined axis");
    }
  }
  return d.tabulate(shape, [&](const Index& at) {
    // A binary search, which stays shallow however many parts there are.
    std::function<Expr(size_t, size_t)> among = [&](size_t begin, size_t end) {
      if (end - begin == 1) return parts[begin](with(at, along, at[along] - starts[begin]));
      const size_t middle = (begin + end) / 2;
      return guard(lt(at[along], starts[middle]), among(begin, middle), among(middle, end));
    };
    return among(0, parts.size());
  });
}

Operand Pad::define(Definition& d, const Operand& x, const Operand& fill) const {
  if (before.size() != x.shape.size() || after.size() != x.shape.size()) {
    fail("{} needs {} amounts of padding on each side", x, x.rank());
  }
  if (fill.rank() != 0 || fill.dtype != x.dtype) fail("{} can't be padded with {}", x, fill);
  Shape shape;
  for (int64_t i = 0; i < x.rank(); ++i) shape.push_back(before[i] + x.shape[i] + after[i]);
  if (shape == x.shape && before == Shape(before.size())) return x;
  require_sizes(d, shape);
  return d.tabulate(shape, [&](Index at) {
    Cond inside;
    for (int64_t i = 0; i < x.rank(); ++i) {
      at[i] = at[i] - before[i];
      inside = inside && ge(at[i], 0) && lt(at[i], x.shape[i]);
    }
    return guard(inside, x(at), fill({}));
  });
}

Operand Iota::define(Definition& d) const {
  require_sizes(d, {count});
  return d.tabulate({count}, [](const Index& at) { return index_value(at[0]); });
}

}  // namespace supple::ops
