// BlockBuilder's branches and loops, and the rules that type their results.

#include <algorithm>

#include "ir/block_builder.h"
#include "ir/limits.h"
#include "ir/ops/core.h"

namespace supple {
namespace {

/// Whether two types differ in no more than their sizes, and the shapes of an array's elements.
bool same_form(const Type& a, const Type& b) {
  if (a.index() != b.index()) return false;
  if (const auto* tensor = std::get_if<TensorType>(&a)) {
    const auto& other = std::get<TensorType>(b);
    return tensor->dtype == other.dtype && tensor->rank() == other.rank();
  }
  return std::holds_alternative<ArrayType>(a) || a == b;
}

/// Choices between such sizes would double in length with each branch in a row.
bool has_choice(const Dim& size) {
  return std::ranges::any_of(size.terms(), [](const Term& term) {
    return std::ranges::any_of(term.factors, [](const Atom& factor) {
      return factor.kind() == Atom::Kind::Select ||
             (factor.kind() != Atom::Kind::Symbol &&
              std::ranges::any_of(factor.operands(), has_choice));
    });
  });
}

}  // namespace

BlockBuilder::Nested::Nested(BlockBuilder& builder)
    : builder_(builder), depth_(builder.scopes_.size()) {
  if (depth_ > limits::nesting)
    fail("branches, loops and functions are nested over {} deep", limits::nesting);
  Scope inner{.facts = builder.facts(), .aliases = builder.scopes_.back().aliases};
  builder.scopes_.push_back(std::move(inner));
}

BlockBuilder::Nested::~Nested() { builder_.scopes_.resize(depth_); }

BlockBuilder::Scope BlockBuilder::Nested::close(Vars results) {
  builder_.expect_in_scope(results);
  Scope scope = std::move(builder_.scopes_.back());
  builder_.scopes_.pop_back();
  scope.block.results = std::move(results);
  return scope;
}

Vars BlockBuilder::if_else(const Cond& condition, const BranchBody& if_true,
                           const BranchBody& if_false) {
  const Cond test = facts().simplify(condition.map([&](const Dim& dim) { return resolve(dim); }));
  const Answer answer = facts().decide(test);
  if (answer != Answer::Unknown) return answer == Answer::Yes ? if_true() : if_false();

  const std::string origin = origin_;
  auto build = [&](const Cond& fact, const BranchBody& body) {
    Nested nested(*this);
    scopes_.back().facts.assume(fact);
    Scope scope = nested.close(body());
    origin_ = origin;
    return scope;
  };
  Scope first = build(test, if_true);
  Scope second = build(!test, if_false);
  if (first.block.results.size() != second.block.results.size()) {
    fail("the branches give {} and {} results", first.block.results.size(),
         second.block.results.size());
  }

  Binding binding{.op = ops::If{{}, test}};
  std::vector<Type> types;
  for (size_t i = 0; i < first.block.results.size(); ++i) {
    types.push_back(join(test, first, second, i, binding.binds));
  }
  binding.blocks = {std::make_shared<const Block>(std::move(first.block)),
                    std::make_shared<const Block>(std::move(second.block))};
  return append(std::move(binding), types);
}

Type BlockBuilder::join(const Cond& condition, const Scope& if_true, const Scope& if_false,
                        size_t result, Shape& binds) {
  const Type& a = if_true.block.results[result].type();
  const Type& b = if_false.block.results[result].type();
  if (!same_form(a, b)) {
    fail("the branches give {} and {} as result {}", to_string(a), to_string(b), result);
  }
  Shape sizes = sizes_of(a);
  const Shape others = sizes_of(b);
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    const Dim x = if_true.facts.simplify(sizes[axis]);
    const Dim y = if_false.facts.simplify(others[axis]);
    if (in_scope(y) && if_true.facts.proves_equal(x, y)) {
      sizes[axis] = y;
    } else if (in_scope(x) && if_false.facts.proves_equal(x, y)) {
      sizes[axis] = x;
    } else if (in_scope(x) && in_scope(y) && !has_choice(x) && !has_choice(y)) {
      sizes[axis] = select(condition, x, y);
    } else {
      sizes[axis] = binds.emplace_back(fresh_symbol("_s"));
    }
  }
  Type joined = with_sizes(a, sizes);
  if (auto* array = std::get_if<ArrayType>(&joined)) {
    *array = join_elements(*array, std::get<ArrayType>(b), facts());
  }
  return joined;
}

ArrayType BlockBuilder::join_elements(const ArrayType& a, const ArrayType& b,
                                      const Analyzer& facts) const {
  return merge_elements(
      a, b, [&](const Dim& x, const Dim& y) { return in_scope(x) && facts.proves_equal(x, y); });
}

bool BlockBuilder::widen(Type& carried, const Type& next, const Analyzer& facts, Shape& binds) {
  if (!same_form(carried, next)) {
    fail("a carried value changes from {} to {}", to_string(carried), to_string(next));
  }
  Shape sizes = sizes_of(carried);
  const Shape next_sizes = sizes_of(next);
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (std::ranges::count(binds, sizes[axis]) > 0) continue;
    if (!facts.proves_equal(sizes[axis], next_sizes[axis])) {
      sizes[axis] = binds.emplace_back(fresh_symbol("_s"));
    }
  }
  Type widened = with_sizes(carried, sizes);
  if (auto* array = std::get_if<ArrayType>(&widened)) {
    *array = join_elements(*array, std::get<ArrayType>(next), facts);
  }
  return std::exchange(carried, widened) != widened;
}

Vars BlockBuilder::loop(const Dim& trips, const Vars& initial, const LoopBody& body,
                        const std::vector<Type>& later) {
  return build_loop(trips, false, initial, body, later);
}

Vars BlockBuilder::loop_while(const Vars& initial, const LoopBody& body, const Dim& most_trips,
                              const std::vector<Type>& later) {
  expect_in_scope(initial);
  if (initial.empty() || initial[0].type() != Type(TensorType{DType::Bool, {}})) {
    fail("the first carried value of a while loop must be a bool scalar");
  }
  return build_loop(most_trips, true, initial, body, later);
}

Vars BlockBuilder::build_loop(const Dim& requested_trips, bool conditional, const Vars& initial,
                              const LoopBody& body, const std::vector<Type>& later) {
  expect_in_scope(initial);
  if (!later.empty() && later.size() != initial.size())
    fail("the loop carries {} values, but has {} later types", initial.size(), later.size());
  const Dim trips = facts().simplify(max(resolve(requested_trips), 0));
  const Dim index = fresh_symbol("_t");
  const std::string origin = origin_;
  std::vector<Type> types;
  for (const Var& value : initial) types.push_back(simplify(value.type()));

  Shape changing;
  for (size_t i = 0; i < later.size(); ++i) widen(types[i], later[i], facts(), changing);
  Scope scope;
  for (bool settled = false; !settled;) {
    Nested nested(*this);
    declare(index);
    if (trips != 0) scopes_.back().facts.declare_index(index, trips);
    for (const Dim& size : changing) declare(size);
    Vars carried;
    for (const Type& type : types) scopes_.back().values.insert(carried.emplace_back("", type));
    scope = nested.close(body(index, carried));
    origin_ = origin;
    scope.block.params = carried;
    scope.block.binds = changing;

    const size_t count = scope.block.results.size();
    if (count < types.size() || (conditional && count > types.size())) {
      fail("the loop carries {} values, but its body gives {}", types.size(), count);
    }
    settled = true;
    for (size_t i = 0; i < types.size(); ++i) {
      if (widen(types[i], scope.block.results[i].type(), scope.facts, changing)) settled = false;
    }
  }

  // A size that grows by the same amount each time is known at the end.
  Binding binding{.op = ops::Loop{{}, index, trips, conditional}, .args = initial};
  const Substitution first = match_sizes(changing, scope.block.params, initial);
  const Substitution next = match_sizes(changing, scope.block.params, scope.block.results);
  Substitution last;
  for (const Dim& size : changing) {
    const Dim step = scope.facts.simplify(next.at(size.name()) - size);
    last[size.name()] = !conditional && in_scope(step)
                            ? first.at(size.name()) + step * trips
                            : binding.binds.emplace_back(fresh_symbol("_s"));
  }
  for (Type& type : types) type = map_dims(type, [&](const Dim& d) { return d.substitute(last); });

  for (size_t i = initial.size(); i < scope.block.results.size(); ++i) {
    TensorType stacked = scope.block.results[i].tensor();
    for (Dim& size : stacked.shape) {
      // By the body's facts, so that the type stays the same when a pass moves the value.
      if (const Dim known = scope.facts.simplify(size); in_scope(known)) size = known;
      if (!in_scope(size)) fail("the shape of a stacked value changes between iterations");
    }
    stacked.shape.insert(stacked.shape.begin(), trips);
    types.emplace_back(stacked);
  }
  binding.blocks = {std::make_shared<const Block>(std::move(scope.block))};
  return append(std::move(binding), types);
}

}  // namespace supple
