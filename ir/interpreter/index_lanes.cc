#include "ir/interpreter/index_lanes.h"

#include <algorithm>
#include <array>

namespace supple::interpreter {
namespace {

using Kind = IndexNode::Kind;

constexpr std::array<int64_t, most_lanes> zeros{};

/// `sum + a * b`. It wraps, since a lane that is not in use may hold anything.
int64_t add_product(int64_t sum, int64_t a, int64_t b) {
  return static_cast<int64_t>(sum + static_cast<uint64_t>(a) * b);
}

bool overflows_adding(int64_t& sum, int64_t a, int64_t b) {
  int64_t product = 0;
  return __builtin_mul_overflow(a, b, &product) || __builtin_add_overflow(sum, product, &sum);
}

int64_t floor_div(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return add_product(0, a, b);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

Linear just(IndexNode& node) { return {0, {{&node, 1}}}; }

}  // namespace

void Linear::add(const Linear& other, int64_t factor) {
  constant = add_product(constant, other.constant, factor);
  for (const auto& [node, coefficient] : other.terms) {
    terms.emplace_back(node, add_product(0, coefficient, factor));
  }
}

void IndexNode::set_uniform(int64_t value) { value_ = {value, zeros.data(), value, value}; }

void IndexNode::compute() {
  if (kind_ == Kind::Given) return;
  if (kind_ == Kind::Sum) return compute_sum();
  const Integers a = operand(0);
  const Integers b = operand(operands_.terms.size() - 1);
  auto each = [&](auto function) {
    if (a.is_uniform() && b.is_uniform()) return set_uniform(function(a.low, b.low));
    set_lanes([&](int64_t lane) { return function(a[lane], b[lane]); });
  };
  switch (kind_) {
    case Kind::Product: return each([](int64_t x, int64_t y) { return add_product(0, x, y); });
    case Kind::Min:
      if (a.high > b.low && b.high > a.low) {
        return each([](int64_t x, int64_t y) { return std::min(x, y); });
      }
      value_ = a.high <= b.low ? a : b;
      return;
    case Kind::Max:
      if (a.high > b.low && b.high > a.low) {
        return each([](int64_t x, int64_t y) { return std::max(x, y); });
      }
      value_ = a.high <= b.low ? b : a;
      return;
    case Kind::NonNegative:
      if (a.low >= 0 || a.high < 0) return set_uniform(a.low >= 0 ? 1 : 0);
      return set_lanes([&](int64_t lane) { return a[lane] >= 0 ? 1 : 0; });
    case Kind::NonZero:
      if (a.low > 0 || a.high < 0) return set_uniform(1);
      return each([](int64_t x, int64_t /*same*/) { return x != 0 ? 1 : 0; });
    case Kind::Select: {
      const Integers condition = operand(1);
      if (!condition.is_uniform()) {
        return set_lanes([&](int64_t lane) { return condition[lane] != 0 ? a[lane] : b[lane]; });
      }
      value_ = condition.low != 0 ? a : b;
      return;
    }
    default: return compute_division();
  }
}

void IndexNode::compute_sum() {
  const int64_t constant = operands_.constant;
  Integers sum{constant, zeros.data(), constant, constant};
  bool overflows = false;
  for (const auto& [node, factor] : operands_.terms) {
    const Integers& term = node->value();
    overflows |= overflows_adding(sum.low, factor, factor > 0 ? term.low : term.high);
    overflows |= overflows_adding(sum.high, factor, factor > 0 ? term.high : term.low);
    sum.base = add_product(sum.base, factor, term.is_uniform() ? term.low : term.base);
    if (term.is_uniform()) continue;
    if (sum.pattern == zeros.data() && factor == 1) {
      sum.pattern = term.pattern;
      continue;
    }
    storage_.resize(lanes_);
    for (size_t lane = 0; lane < storage_.size(); ++lane) {
      storage_[lane] = add_product(sum.pattern[lane], factor, term.pattern[lane]);
    }
    sum.pattern = storage_.data();
  }
  value_ = overflows ? Integers{sum.base, sum.pattern, INT64_MIN, INT64_MAX} : sum;
}

void IndexNode::compute_division() {
  const Integers a = operand(0);
  const Integers b = operand(1);
  auto result = [remainder = kind_ == Kind::Mod](int64_t x, int64_t y, int64_t quotient) {
    return remainder ? add_product(x, -1, add_product(0, quotient, y)) : quotient;
  };
  int64_t quotient = floor_div(a.low, b.low);
  if (a.is_uniform() && b.is_uniform()) return set_uniform(result(a.low, b.low, quotient));
  if (!b.is_uniform() || b.low <= 0 || a.low < 0) {
    return set_lanes(
        [&](int64_t lane) { return result(a[lane], b[lane], floor_div(a[lane], b[lane])); });
  }
  // Dividing is slow, and neighbouring lanes mostly share their quotient.
  const int64_t divisor = b.low;
  int64_t start = quotient * divisor;
  if (a.high - start < divisor) {
    if (kind_ == Kind::FloorDiv) return set_uniform(quotient);
    value_ = {add_product(a.base, -1, start), a.pattern, a.low - start, a.high - start};
    return;
  }
  set_lanes([&](int64_t lane) {
    const int64_t x = a[lane];
    if (x < start || x - start >= divisor) {
      quotient = x / divisor;
      start = quotient * divisor;
    }
    return result(x, divisor, quotient);
  });
}

Scope& IndexGraph::open_scope() {
  return *open_.emplace_back(&scopes_.emplace_back(Scope{.depth = open_.size()}));
}

Scope& IndexGraph::owner(const SymbolNames& symbols) const {
  for (size_t depth = open_.size() - 1; depth > 0; --depth) {
    for (const std::string& name : symbols) {
      if (open_[depth]->symbols.contains(name)) return *open_[depth];
    }
  }
  return *open_.front();
}

IndexNode& IndexGraph::given() {
  return nodes_.emplace_back(Kind::Given, Linear{}, *open_.back(), lanes_);
}

IndexNode& IndexGraph::bind(const Dim& symbol) {
  IndexNode& value = given();
  open_.back()->symbols[symbol.name()] = just(value);
  return value;
}

Linear IndexGraph::linear(const Dim& dim) {
  Linear sum{dim.constant_term()};
  for (const Term& term : dim.terms()) {
    Linear product = linear(term.factors[0]);
    for (size_t i = 1; i < term.factors.size(); ++i) {
      product = just(combine(Kind::Product, {&node(product), &node(linear(term.factors[i]))}));
    }
    sum.add(product, term.coefficient);
  }
  return sum;
}

Linear IndexGraph::linear(const Atom& atom) {
  const Dim dim = atom.to_dim();
  Scope& scope = owner(dim.symbols());
  if (atom.kind() == Atom::Kind::Symbol) {
    const auto found = scope.symbols.find(atom.name());
    if (found == scope.symbols.end()) internal_error("the symbol {} has no value", dim);
    return found->second;
  }
  if (const auto found = scope.nodes.find(dim); found != scope.nodes.end()) {
    return just(*found->second);
  }
  IndexNode* a = &node(atom.operands()[0]);
  IndexNode* b = &node(atom.operands()[1]);
  auto make = [&]() -> IndexNode& {
    switch (atom.kind()) {
      case Atom::Kind::FloorDiv: return combine(Kind::FloorDiv, {a, b});
      case Atom::Kind::Mod: return combine(Kind::Mod, {a, b});
      case Atom::Kind::Min: return combine(Kind::Min, {a, b});
      case Atom::Kind::Max: return combine(Kind::Max, {a, b});
      default: return combine(Kind::Select, {a, &node(atom.condition()), b});
    }
  };
  IndexNode& made = make();
  scope.nodes[dim] = &made;
  return just(made);
}

IndexNode& IndexGraph::node(Linear sum) {
  auto& terms = sum.terms;
  if (sum.constant == 0 && terms.size() == 1 && terms[0].second == 1) return *terms[0].first;
  // What outer scopes contribute is summed apart, so that it is not redone at each inner step.
  auto depth = [](const auto& term) { return term.first->scope().depth; };
  size_t deepest = 0;
  for (const auto& term : terms) deepest = std::max(deepest, depth(term));
  Linear outer;
  Linear inner{sum.constant};
  for (const auto& term : terms) (depth(term) < deepest ? outer : inner).terms.push_back(term);
  if (!outer.terms.empty()) inner.terms.emplace_back(&node(std::move(outer)), 1);
  return add_node(Kind::Sum, std::move(inner));
}

IndexNode& IndexGraph::node(const Dim& dim) {
  Scope& scope = owner(dim.symbols());
  if (const auto found = scope.nodes.find(dim); found != scope.nodes.end()) return *found->second;
  IndexNode& made = node(linear(dim));
  scope.nodes[dim] = &made;
  return made;
}

IndexNode& IndexGraph::node(const Cond& cond) {
  switch (cond.kind()) {
    case Cond::Kind::True: return node(Dim(1));
    case Cond::Kind::False: return node(Dim(0));
    case Cond::Kind::NonNegative: return combine(Kind::NonNegative, {&node(cond.operand())});
    case Cond::Kind::NonZero: return combine(Kind::NonZero, {&node(cond.operand())});
    case Cond::Kind::Zero:
      return node(Linear{1, {{&combine(Kind::NonZero, {&node(cond.operand())}), -1}}});
    default: break;
  }
  const Kind kind = cond.kind() == Cond::Kind::And ? Kind::Min : Kind::Max;
  IndexNode* whole = nullptr;
  for (const Cond& part : cond.parts()) {
    whole = whole == nullptr ? &node(part) : &combine(kind, {whole, &node(part)});
  }
  return *whole;
}

IndexNode& IndexGraph::add_node(Kind kind, Linear operands) {
  const Scope* scope = open_.front();
  for (const auto& [operand, factor] : operands.terms) {
    if (operand->scope().depth > scope->depth) scope = &operand->scope();
  }
  return nodes_.emplace_back(kind, std::move(operands), *scope, lanes_);
}

IndexNode& IndexGraph::combine(Kind kind, std::initializer_list<IndexNode*> operands) {
  Linear list;
  for (IndexNode* operand : operands) list.terms.emplace_back(operand, 1);
  return add_node(kind, std::move(list));
}

}  // namespace supple::interpreter
