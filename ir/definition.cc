#include "ir/definition.h"

#include "arith/measures.h"
#include "ir/expr_rewrite.h"

namespace supple {
namespace {

/// The one of two sizes that is not 1. The shorter is written twice, or each further operand would
/// double the size.
Dim stretched(const Dim& x, const Dim& y) {
  constexpr int64_t most = 1000;
  return arith::count_parts(y, most) < arith::count_parts(x, most) ? select(eq(y, 1), x, y)
                                                                   : select(eq(x, 1), y, x);
}

}  // namespace

Expr Operand::operator()(Index index) const {
  if (index.size() != shape.size()) fail("{} is read with {} indices", *this, index.size());
  return load(dtype, source, std::move(index));
}

Expr Operand::broadcast_at(const Index& index, const Shape& full) const {
  Index own;
  for (size_t axis = 0, at = full.size() - shape.size(); axis < shape.size(); ++axis, ++at) {
    // As a product, the index stays linear, with a stride that is 0 or 1 at run time.
    const Dim stride = shape[axis] == full[at] ? 1 : select(eq(shape[axis], 1), 0, 1);
    own.push_back(index[at] * stride);
  }
  return (*this)(own);
}

std::string describe(const Requirement& requirement) {
  std::vector<std::string> values;
  for (const Dim& value : requirement.values) values.push_back(value.to_string());
  return fill_in(requirement.message, values);
}

Definition::Definition(std::vector<Type> arguments, Analyzer facts, std::function<Dim()> fresh_size)
    : arguments_(std::move(arguments)),
      facts_(std::move(facts)),
      fresh_size_(std::move(fresh_size)) {}

std::vector<Operand> Definition::operands(std::optional<size_t> count) const {
  if (count && arguments_.size() != *count) {
    fail("it takes {} arguments, not {}", *count, arguments_.size());
  }
  std::vector<Operand> operands;
  for (const Type& type : arguments_) {
    const auto* tensor = std::get_if<TensorType>(&type);
    if (tensor == nullptr) fail("it takes tensors, not {}", to_string(type));
    operands.push_back({*tensor, static_cast<int64_t>(operands.size())});
  }
  return operands;
}

Dim Definition::fresh_size() {
  return fresh_sizes_.emplace_back(
      fresh_size_ ? fresh_size_() : symbol(fmt::format("_fresh{}", fresh_sizes_.size())));
}

void Definition::require(const Cond& condition, std::string message, Shape values) {
  const Answer answer = facts_.decide(condition);
  if (answer == Answer::Yes) return;
  Requirement requirement{facts_.simplify(condition), std::move(message), std::move(values)};
  if (answer == Answer::No) throw Error(describe(requirement));
  facts_.assume(requirement.condition);
  requirements_.push_back(std::move(requirement));
}

Dim Definition::same_dim(const Dim& a, const Dim& b, const std::string& what) {
  if (a == b) return a;
  // Name the arguments' types, with the sizes that they have when the check fails.
  std::string types;
  Shape values{a, b};
  for (const Operand& operand : operands()) {
    std::string places;
    for (const Dim& dim : operand.shape) {
      places += places.empty() ? "{}" : ", {}";
      values.push_back(dim);
    }
    types += fmt::format("{}{}[{}]", types.empty() ? "" : " and ", operand.dtype, places);
  }
  require(eq(a, b), what + " differ ({} and {}): " + types, values);
  return facts_.simplify(b.constant() ? b : a);
}

Shape Definition::broadcast(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast(b, a);
  Shape result = a;
  for (size_t axis = 0; axis < b.size(); ++axis) {
    Dim& size = result[a.size() - b.size() + axis];
    const Dim x = size;
    const Dim& y = b[axis];
    if (x == y || y == 1) continue;
    if (x == 1) {
      size = y;
      continue;
    }
    require(eq(x, y) || eq(x, 1) || eq(y, 1),
            "sizes {} and {} don't broadcast, in shapes " +
                escape_braces(to_string(a) + " and " + to_string(b)),
            {x, y});
    const Dim chosen = stretched(x, y);
    // Where both sizes would do, a plain one keeps types simple.
    if ((y.is_symbol() || y.constant()) && facts_.proves_equal(chosen, y)) {
      size = y;
    } else if (!facts_.proves_equal(chosen, x)) {
      size = facts_.proves_equal(chosen, y) ? y : chosen;
    }
  }
  return result;
}

Operand Definition::tabulate(const Shape& shape, const Element& element) {
  const Shape simplified = map_dims(shape, [&](const Dim& dim) { return facts_.simplify(dim); });
  const Expr value = element(axis_symbols(shape.size()));
  stages_.push_back({simplified, value});
  return {{value.dtype(), simplified},
          static_cast<int64_t>(arguments_.size() + stages_.size() - 1)};
}

Operand Definition::pointwise(size_t count,
                              const std::function<Expr(const std::vector<Expr>&)>& element) {
  const std::vector<Operand> inputs = operands(count);
  Shape shape;
  for (const Operand& input : inputs) shape = broadcast(shape, input.shape);
  return tabulate(shape, [&](const Index& at) {
    std::vector<Expr> values;
    for (const Operand& input : inputs) values.push_back(input.broadcast_at(at, shape));
    return element(values);
  });
}

Expr Definition::reduce(Fn combiner, const Shape& extents, const Element& element) {
  const Index axes = fresh_indices(extents.size());
  const Expr value = element(axes);
  return supple::reduce(simple_reducer(combiner, value.dtype()), axes, extents, {value});
}

std::vector<Expr> Definition::reduce(
    const Reducer& reducer, const Shape& extents,
    const std::function<std::vector<Expr>(const Index&)>& elements) {
  const Index axes = fresh_indices(extents.size());
  const std::vector<Expr> values = elements(axes);
  std::vector<Expr> results;
  for (size_t component = 0; component < values.size(); ++component) {
    results.push_back(supple::reduce(reducer, axes, extents, values, component));
  }
  return results;
}

Expr Definition::lookup(const Expr& position, const Dim& extent,
                        const std::function<Expr(const Dim&)>& use) {
  const Dim index = fresh_index();
  return supple::lookup(index, position, extent, use(index));
}

void Definition::set_results(const std::vector<Operand>& results) {
  for (const Operand& result : results) {
    result_types_.emplace_back(static_cast<const TensorType&>(result));
    result_sources_.push_back(result.source);
  }
}

Dim Definition::fresh_index() { return bound_symbol(indices_++); }

Index Definition::fresh_indices(size_t count) {
  Index indices;
  while (indices.size() < count) indices.push_back(fresh_index());
  return indices;
}

}  // namespace supple
