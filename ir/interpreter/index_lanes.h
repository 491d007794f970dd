#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <unordered_map>
#include <utility>
#include <vector>

#include "ir/type.h"

/// Evaluates indices for many elements at once. Each element is a lane.
namespace supple::interpreter {

inline constexpr int64_t most_lanes = 1024;

/// An integer per lane. Keeping `base` apart lets a step of a loop move all lanes at no cost.
struct Integers {
  int64_t base = 0;
  const int64_t* pattern = nullptr;
  /// Bounds of all lanes, not always tight.
  int64_t low = 0;
  int64_t high = 0;

  bool is_uniform() const { return low == high; }
  bool within(int64_t extent) const { return low >= 0 && high < extent; }
  int64_t operator[](int64_t lane) const {
    return static_cast<int64_t>(static_cast<uint64_t>(base) + pattern[lane]);
  }
};

class IndexNode;

/// A sum of multiples of nodes.
struct Linear {
  int64_t constant = 0;
  std::vector<std::pair<IndexNode*, int64_t>> terms;

  void add(const Linear& other, int64_t factor);
};

/// Where some names are bound. A node belongs to the innermost scope whose names it uses, and keeps
/// its value until that scope's epoch advances.
struct Scope {
  size_t depth = 0;
  int64_t epoch = 0;
  std::map<std::string, Linear> symbols;
  std::unordered_map<Dim, IndexNode*> nodes;
};

class IndexNode {
 public:
  enum class Kind : uint8_t {
    Given,
    Sum,
    Product,
    FloorDiv,
    Mod,
    Min,
    Max,
    Select,
    NonNegative,
    NonZero,
  };

  /// A Sum is `operands`. Other kinds apply to its nodes.
  IndexNode(Kind kind, Linear operands, const Scope& scope, int64_t lanes)
      : kind_(kind), operands_(std::move(operands)), scope_(&scope), lanes_(lanes) {}

  const Scope& scope() const { return *scope_; }
  const Integers& value() {
    if (std::exchange(epoch_, scope_->epoch) != scope_->epoch) compute();
    return value_;
  }

  void set_uniform(int64_t value);
  template <class Function>
  void set_lanes(Function at) {
    storage_.resize(lanes_);
    int64_t low = INT64_MAX;
    int64_t high = INT64_MIN;
    int64_t lane = 0;
    for (int64_t& value : storage_) {
      value = at(lane++);
      low = std::min(low, value);
      high = std::max(high, value);
    }
    value_ = {0, storage_.data(), low, high};
  }

 private:
  const Integers& operand(size_t which) { return operands_.terms[which].first->value(); }
  void compute();
  void compute_sum();
  void compute_division();

  Kind kind_;
  Linear operands_;
  const Scope* scope_;
  int64_t lanes_;
  int64_t epoch_ = -1;
  Integers value_;
  std::vector<int64_t> storage_;
};

/// Turns sizes and conditions into nodes, within a stack of scopes. A condition is 0 or 1.
class IndexGraph {
 public:
  explicit IndexGraph(int64_t lanes) : lanes_(lanes) {}

  Scope& open_scope();
  void close_scope() { open_.pop_back(); }
  /// The innermost open scope that binds one of `symbols`, or else the outermost.
  Scope& owner(const SymbolNames& symbols) const;

  /// A node of the innermost scope, whose value the caller sets.
  IndexNode& given();
  /// Also makes it the value of `symbol`.
  IndexNode& bind(const Dim& symbol);

  Linear linear(const Dim& dim);
  IndexNode& node(Linear sum);
  IndexNode& node(const Dim& dim);
  IndexNode& node(const Cond& cond);

 private:
  Linear linear(const Atom& atom);
  IndexNode& add_node(IndexNode::Kind kind, Linear operands);
  IndexNode& combine(IndexNode::Kind kind, std::initializer_list<IndexNode*> operands);

  int64_t lanes_;
  std::deque<Scope> scopes_;
  std::vector<Scope*> open_;
  std::deque<IndexNode> nodes_;
};

}  // namespace supple::interpreter
