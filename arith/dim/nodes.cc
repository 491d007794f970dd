// How expressions are stored, hashed and ordered.
#include "arith/dim/nodes.h"

#include <algorithm>

namespace supple {
namespace {

using arith::Range;

size_t mix(size_t seed, size_t value) {
  const size_t mixed = (seed ^ value) * 0x9e3779b97f4a7c15ULL + 1;
  return mixed ^ (mixed >> 29);
}

void append(SymbolNames& names, const SymbolNames& more) {
  names.insert(names.end(), more.begin(), more.end());
}

template <class Collect>
const SymbolNames& list_once(arith::LazySymbols& symbols, const Collect& collect) {
  std::call_once(symbols.once, [&] {
    SymbolNames names;
    collect(names);
    std::sort(names.begin(), names.end());
    names.erase(std::unique(names.begin(), names.end()), names.end());
    // A child that is forked in here starts again, and must not build on what it finds.
    std::construct_at(&symbols.names, std::move(names));
  });
  return symbols.names;
}

int height_of(const Dim& dim) {
  int height = 0;
  for (const Term& term : dim.terms()) {
    for (const Atom& factor : term.factors) height = std::max(height, DimAccess::height(factor));
  }
  return height;
}

int height_of(const Cond& cond) {
  int height = height_of(cond.operand());
  for (const Cond& part : cond.parts()) height = std::max(height, height_of(part));
  return height;
}

template <class T>
std::strong_ordering compare_lists(const std::vector<T>& a, const std::vector<T>& b) {
  return std::lexicographical_compare_three_way(
      a.begin(), a.end(), b.begin(), b.end(), [](const T& x, const T& y) { return compare(x, y); });
}

}  // namespace

Range arith::operation_range(Atom::Kind kind, Range a, Range b) {
  switch (kind) {
    case Atom::Kind::FloorDiv: return a / b;
    case Atom::Kind::Mod: return a % b;
    case Atom::Kind::Min: return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case Atom::Kind::Max: return {std::max(a.low, b.low), std::max(a.high, b.high)};
    default: return hull(a, b);
  }
}

Dim DimAccess::sum(std::vector<Term> terms, int64_t constant) {
  Dim result(constant);
  if (terms.empty()) return result;
  auto node = std::make_shared<Dim::Node>();
  for (const Term& term : terms) {
    node->hash = mix(node->hash, term.coefficient);
    for (const Atom& factor : term.factors) node->hash = mix(node->hash, factor.hash());
  }
  node->range = arith::terms_range(terms, [](const Atom& atom) { return range(atom); });
  node->terms = std::move(terms);
  result.node_ = std::move(node);
  return result;
}

Dim DimAccess::with_constant(Dim dim, int64_t constant) {
  dim.constant_ = constant;
  return dim;
}

Atom DimAccess::symbol(std::string name) {
  auto node = std::make_shared<Atom::Node>();
  node->hash = std::hash<std::string>{}(name);
  if (!may_be_negative(name)) node->range.low = 0;
  node->name = std::move(name);
  Atom result;
  result.node_ = std::move(node);
  return result;
}

Atom DimAccess::atom(Atom::Kind kind, Dim a, Dim b, std::optional<Cond> condition) {
  auto node = std::make_shared<Atom::Node>();
  node->kind = kind;
  node->hash = mix(mix(mix(0, static_cast<size_t>(kind)), a.hash()), b.hash());
  if (condition) node->hash = mix(node->hash, condition->hash());
  node->height = 1 + std::max({height_of(a), height_of(b), condition ? height_of(*condition) : 0});
  node->range = arith::operation_range(kind, range(a), range(b));
  node->operands = {std::move(a), std::move(b)};
  node->condition = std::move(condition);
  Atom result;
  result.node_ = std::move(node);
  return result;
}

Cond DimAccess::cond(Cond::Kind kind, Dim operand, std::vector<Cond> parts) {
  auto node = std::make_shared<Cond::Node>();
  node->kind = kind;
  node->hash = mix(static_cast<size_t>(kind), operand.hash());
  for (const Cond& part : parts) node->hash = mix(node->hash, part.hash());
  node->operand = std::move(operand);
  node->parts = std::move(parts);
  Cond result;
  result.node_ = std::move(node);
  return result;
}

Range DimAccess::range(const Dim& dim) {
  const Range constant = Range::exactly(dim.constant_);
  return dim.node_ ? dim.node_->range + constant : constant;
}

const SymbolNames& DimAccess::symbols(const Atom& atom) {
  const Atom::Node& node = *atom.node_;
  return list_once(node.symbols, [&](SymbolNames& names) {
    if (node.kind == Atom::Kind::Symbol) names.push_back(node.name);
    for (const Dim& operand : node.operands) append(names, operand.symbols());
    if (node.condition) append(names, node.condition->symbols());
  });
}

Dim symbol(std::string name) { return DimAccess::symbol(std::move(name)).to_dim(); }

std::optional<int64_t> Dim::constant() const {
  if (node_) return std::nullopt;
  return constant_;
}

bool Dim::is_symbol() const {
  if (constant_ != 0 || terms().size() != 1) return false;
  const Term& term = terms().front();
  return term.coefficient == 1 && term.factors.size() == 1 &&
         term.factors.front().kind() == Atom::Kind::Symbol;
}

const std::string& Dim::name() const {
  if (!is_symbol()) internal_error("{} is not a symbol", *this);
  return terms().front().factors.front().name();
}

const std::vector<Term>& Dim::terms() const {
  static const std::vector<Term> none;
  return node_ ? node_->terms : none;
}

int64_t Dim::constant_term() const { return constant_; }

const SymbolNames& Dim::symbols() const {
  static const SymbolNames none;
  if (!node_) return none;
  return list_once(node_->symbols, [&](SymbolNames& names) {
    for (const Term& term : node_->terms) {
      for (const Atom& factor : term.factors) append(names, DimAccess::symbols(factor));
    }
  });
}

bool Dim::uses(const std::string& symbol_name) const {
  return std::ranges::binary_search(symbols(), symbol_name);
}

size_t Dim::hash() const { return mix(node_ ? node_->hash : 0, constant_); }

Atom::Kind Atom::kind() const { return node_->kind; }
const std::string& Atom::name() const { return node_->name; }
const std::vector<Dim>& Atom::operands() const { return node_->operands; }
size_t Atom::hash() const { return node_->hash; }
Dim Atom::to_dim() const { return DimAccess::sum({Term{1, {*this}}}, 0); }

const Cond& Atom::condition() const {
  const std::optional<Cond>& condition = node_->condition;
  if (!condition) internal_error("{} has no condition", to_dim());
  return *condition;
}

Cond::Cond(bool value) {
  static const Node true_node{.kind = Kind::True, .hash = 1};
  static const Node false_node{.kind = Kind::False, .hash = 0};
  // Without an owner, copies need no reference counting.
  node_ = {std::shared_ptr<const Node>(), value ? &true_node : &false_node};
}

Cond::Kind Cond::kind() const { return node_->kind; }
const Dim& Cond::operand() const { return node_->operand; }
const std::vector<Cond>& Cond::parts() const { return node_->parts; }
size_t Cond::hash() const { return node_->hash; }

std::optional<bool> Cond::constant() const {
  if (kind() != Kind::True && kind() != Kind::False) return std::nullopt;
  return kind() == Kind::True;
}

const SymbolNames& Cond::symbols() const {
  if (parts().empty()) return operand().symbols();
  return list_once(node_->symbols, [&](SymbolNames& names) {
    for (const Cond& part : parts()) append(names, part.symbols());
  });
}

bool Cond::uses(const std::string& symbol_name) const {
  return std::ranges::binary_search(symbols(), symbol_name);
}

bool operator==(const Dim& a, const Dim& b) {
  if (a.constant_ != b.constant_) return false;
  return a.node_ == b.node_ || (a.hash() == b.hash() && compare(a, b) == 0);
}

bool operator==(const Atom& a, const Atom& b) {
  return a.hash() == b.hash() && DimAccess::compare(a, b) == 0;
}

bool operator==(const Cond& a, const Cond& b) {
  return a.node_ == b.node_ || (a.hash() == b.hash() && compare(a, b) == 0);
}

std::strong_ordering DimAccess::compare(const Atom& a, const Atom& b) {
  if (a.node_ == b.node_) return std::strong_ordering::equal;
  if (a.kind() != b.kind()) return a.kind() <=> b.kind();
  if (a.kind() == Atom::Kind::Symbol) return a.name() <=> b.name();
  const std::strong_ordering order = compare_lists(a.operands(), b.operands());
  if (order != 0 || a.kind() != Atom::Kind::Select) return order;
  return supple::compare(a.condition(), b.condition());
}

std::strong_ordering arith::compare_products(std::span<const Atom> a, std::span<const Atom> b) {
  if (a.size() != b.size()) return b.size() <=> a.size();
  return std::lexicographical_compare_three_way(a.begin(), a.end(), b.begin(), b.end(),
                                                DimAccess::compare);
}

std::strong_ordering compare(const Dim& a, const Dim& b) {
  const std::vector<Term>& left = a.terms();
  const std::vector<Term>& right = b.terms();
  const size_t common = &left == &right ? 0 : std::min(left.size(), right.size());
  for (size_t i = 0; i < common; ++i) {
    const std::strong_ordering order = arith::compare_products(left[i].factors, right[i].factors);
    if (order != 0) return order;
    if (left[i].coefficient != right[i].coefficient) {
      return right[i].coefficient <=> left[i].coefficient;
    }
  }
  if (left.size() != right.size()) return right.size() <=> left.size();
  return a.constant_term() <=> b.constant_term();
}

std::strong_ordering compare(const Cond& a, const Cond& b) {
  if (a.kind() != b.kind()) return a.kind() <=> b.kind();
  return a.parts().empty() ? compare(a.operand(), b.operand())
                           : compare_lists(a.parts(), b.parts());
}

}  // namespace supple
