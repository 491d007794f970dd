#include "ir/interpreter/value_lanes.h"

#include <algorithm>
#include <array>

#include "ir/precision.h"

namespace supple::interpreter {
namespace {

bool is_active(Mask mask, int64_t lane) { return mask.empty() || mask[lane] != 0; }

/// Sets `narrowed` to the lanes of `mask` where `holds`, and tells whether there are any.
template <class Predicate>
bool narrow_mask(Mask mask, int64_t lanes, Predicate holds, std::vector<uint8_t>& narrowed) {
  narrowed.resize(lanes);
  uint8_t* flags = narrowed.data();
  bool any = false;
  for (int64_t lane = 0; lane < lanes; ++lane) {
    const bool active = is_active(mask, lane) && holds(lane);
    flags[lane] = active ? 1 : 0;
    any |= active;
  }
  return any;
}

/// A literal, or a variable that a reduction sets.
class Held final : public ValueNode {
 public:
  Held(const Scope& scope, int64_t lanes, Cell value = 0) : ValueNode(scope, lanes) {
    std::ranges::fill(cells(), value);
  }

  using ValueNode::cells;
  void set(const Cell* values) { std::copy_n(values, lanes(), cells().begin()); }

 private:
  const Cell* compute(Mask /*mask*/) override { return cells().data(); }
};

class IndexValue final : public ValueNode {
 public:
  IndexValue(const Scope& scope, int64_t lanes, IndexNode& index)
      : ValueNode(scope, lanes), index_(&index) {}

 private:
  const Cell* compute(Mask /*mask*/) override {
    const Integers index = index_->value();
    int64_t lane = 0;
    for (Cell& cell : cells()) cell = index[lane++];
    return cells().data();
  }

  IndexNode* index_;
};

class Apply final : public ValueNode {
 public:
  Apply(const Scope& scope, int64_t lanes, Expr expr, std::vector<ValueNode*> operands)
      : ValueNode(scope, lanes), expr_(std::move(expr)), operands_(std::move(operands)) {}

 private:
  const Cell* compute(Mask mask) override {
    std::array<const Cell*, 3> values{};
    for (size_t i = 0; i < operands_.size(); ++i) values.at(i) = operands_[i]->value(mask);
    apply(expr_, std::span(values).first(operands_.size()), cells());
    return cells().data();
  }

  Expr expr_;
  std::vector<ValueNode*> operands_;
};

class Load final : public ValueNode {
 public:
  Load(const Scope& scope, int64_t lanes, const Tensor& tensor, std::vector<IndexNode*> index,
       IndexNode& offset)
      : ValueNode(scope, lanes), tensor_(&tensor), index_(std::move(index)), offset_(&offset) {}

 private:
  const Cell* compute(Mask mask) override {
    bool all_inside = true;
    for (size_t axis = 0; axis < index_.size(); ++axis) all_inside &= check_axis(axis, mask);
    const Integers offset = offset_->value();
    if (all_inside || mask.empty()) {
      gather(*tensor_, offset.base, offset.pattern, cells());
    } else {
      // Idle lanes read the first element, which exists since the active ones passed.
      const std::span<Cell> offsets = cells();
      for (size_t lane = 0; lane < offsets.size(); ++lane) {
        offsets[lane] = mask[lane] != 0 ? offset[lane] : 0;
      }
      gather(*tensor_, 0, offsets.data(), cells());
    }
    return cells().data();
  }

  /// Checks the active lanes, and tells whether the idle ones are surely inside too.
  bool check_axis(size_t axis, Mask mask) {
    const Integers index = index_[axis]->value();
    const int64_t size = tensor_->shape()[axis];
    if (index.within(size)) return true;
    for (int64_t lane = 0; lane < lanes(); ++lane) {
      if (static_cast<uint64_t>(index[lane]) >= size && is_active(mask, lane)) {
        internal_error("a load reads position {} on axis {} of {}", index[lane], axis, *tensor_);
      }
    }
    return false;
  }

  const Tensor* tensor_;
  std::vector<IndexNode*> index_;
  IndexNode* offset_;
};

class Guard final : public ValueNode {
 public:
  Guard(const Scope& scope, int64_t lanes, IndexNode& condition, std::vector<ValueNode*> operands)
      : ValueNode(scope, lanes), condition_(&condition), operands_(std::move(operands)) {}

 private:
  const Cell* compute(Mask mask) override {
    const Integers condition = condition_->value();
    if (condition.is_uniform()) return operands_[condition.low != 0 ? 0 : 1]->value(mask);
    auto holds = [condition](int64_t lane) { return condition[lane] != 0; };
    if (!narrow_mask(mask, lanes(), holds, true_lanes_)) return operands_[1]->value(mask);
    if (!narrow_mask(mask, lanes(), std::not_fn(holds), false_lanes_))
      return operands_[0]->value(mask);
    const Cell* if_true = operands_[0]->value(true_lanes_);
    const Cell* if_false = operands_[1]->value(false_lanes_);
    const std::span<Cell> results = cells();
    for (size_t lane = 0; lane < results.size(); ++lane) {
      results[lane] = true_lanes_[lane] != 0 ? if_true[lane] : if_false[lane];
    }
    return results.data();
  }

  IndexNode* condition_;
  std::vector<ValueNode*> operands_;
  std::vector<uint8_t> true_lanes_;
  std::vector<uint8_t> false_lanes_;
};

/// A symbol that a lookup or a reduction binds.
struct Binder {
  IndexNode* extent;
  Scope* scope;
  IndexNode* index;
};

class Lookup final : public ValueNode {
 public:
  Lookup(const Scope& scope, int64_t lanes, ValueNode& position, Binder binder, ValueNode& body)
      : ValueNode(scope, lanes), position_(&position), binder_(binder), body_(&body) {}

 private:
  const Cell* compute(Mask mask) override {
    const Cell* positions = position_->value(mask);
    const Integers extent = binder_.extent->value();
    binder_.index->set_lanes([&](int64_t lane) {
      return is_active(mask, lane) ? checked_index(positions[lane], extent[lane]) : 0;
    });
    ++binder_.scope->epoch;
    return body_->value(mask);
  }

  ValueNode* position_;
  Binder binder_;
  ValueNode* body_;
};

struct Reduction {
  std::vector<Binder> axes;
  std::vector<ValueNode*> values;
  std::vector<ValueNode*> identities;
  Scope* combining = nullptr;
  std::vector<Held*> left;
  std::vector<Held*> right;
  std::vector<ValueNode*> combiners;
  int64_t component = 0;
};

class Reduce final : public ValueNode, Reduction {
 public:
  Reduce(const Scope& scope, int64_t lanes, Reduction parts)
      : ValueNode(scope, lanes), Reduction(std::move(parts)), combined_(values.size() * lanes) {}

 private:
  const Cell* compute(Mask mask) override {
    for (size_t i = 0; i < left.size(); ++i) left[i]->set(identities[i]->value(mask));
    sweep(0, mask);
    return left[component]->cells().data();
  }

  void sweep(size_t axis, Mask mask) {
    if (axis == axes.size()) return combine(mask);
    const Integers extent = axes[axis].extent->value();
    std::vector<uint8_t> remaining;
    for (int64_t step = 0; step < extent.high; ++step) {
      const bool all = step < extent.low;
      auto continues = [&](int64_t lane) { return step < extent[lane]; };
      if (!all && !narrow_mask(mask, lanes(), continues, remaining)) break;
      axes[axis].index->set_uniform(step);
      ++axes[axis].scope->epoch;
      sweep(axis + 1, all ? mask : remaining);
    }
  }

  void combine(Mask mask) {
    for (size_t i = 0; i < right.size(); ++i) right[i]->set(values[i]->value(mask));
    ++combining->epoch;
    // Each combiner must see the old totals, so none is replaced before all have run.
    for (size_t i = 0; i < combiners.size(); ++i) {
      std::copy_n(combiners[i]->value(mask), lanes(), &combined_[i * lanes()]);
    }
    const Cell* next = combined_.data();
    for (Held* total : left) {
      const std::span<Cell> totals = total->cells();
      for (size_t lane = 0; lane < totals.size(); ++lane) {
        if (is_active(mask, lane)) totals[lane] = next[lane];
      }
      next += totals.size();
    }
  }

  std::vector<Cell> combined_;
};

}  // namespace

const Cell* ValueNode::value(Mask mask) {
  if (epoch_ == scope_->epoch && known_.empty()) return value_;
  if (epoch_ != scope_->epoch || mask.empty()) {
    known_.assign(mask.begin(), mask.end());
  } else {
    if (std::ranges::equal(mask, known_, std::less_equal{})) return value_;
    // Other users still rely on the lanes that they asked for.
    std::ranges::transform(mask, known_, known_.begin(), std::bit_or{});
  }
  epoch_ = scope_->epoch;
  return value_ = compute(known_);
}

template <class Node, class... Args>
Node& ValueGraph::add(const Scope& scope, Args&&... args) {
  nodes_.push_back(std::make_unique<Node>(scope, lanes_, std::forward<Args>(args)...));
  return static_cast<Node&>(*nodes_.back());
}

ValueNode& ValueGraph::node(const Expr& expr) {
  const Scope* scope = &indices_.owner(expr.symbols());
  if (combining_ != nullptr && combining_->depth > scope->depth) scope = combining_;
  ValueNode*& made = made_[scope][expr];
  if (made == nullptr) made = &make(expr, *scope);
  return *made;
}

std::vector<ValueNode*> ValueGraph::nodes(std::span<const Expr> exprs) {
  std::vector<ValueNode*> made;
  for (const Expr& expr : exprs) made.push_back(&node(expr));
  return made;
}

ValueNode& ValueGraph::make(const Expr& expr, const Scope& scope) {
  switch (expr.kind()) {
    case Expr::Kind::Literal: return add<Held>(scope, expr.integer_value());
    case Expr::Kind::IndexValue: return add<IndexValue>(scope, indices_.node(expr.index()[0]));
    case Expr::Kind::Load: return make_load(expr, scope);
    case Expr::Kind::Apply: return add<Apply>(scope, expr, nodes(expr.operands()));
    case Expr::Kind::Guard:
      return add<Guard>(scope, indices_.node(expr.condition()), nodes(expr.operands()));
    case Expr::Kind::Lookup: {
      ValueNode& position = node(expr.operands()[0]);
      const Binder binder{&indices_.node(expr.extents()[0]), &indices_.open_scope(),
                          &indices_.bind(expr.bound()[0])};
      ValueNode& body = node(expr.operands()[1]);
      indices_.close_scope();
      return add<Lookup>(scope, position, binder, body);
    }
    case Expr::Kind::Reduce: return make_reduce(expr, scope);
    case Expr::Kind::Variable: break;
  }
  internal_error("the variable {} has no value", expr.name());
}

ValueNode& ValueGraph::make_load(const Expr& expr, const Scope& scope) {
  if (static_cast<uint64_t>(expr.source()) >= sources_.size()) {
    internal_error("a load reads source {} of {}", expr.source(), sources_.size());
  }
  const Tensor& tensor = sources_[expr.source()];
  const bool is_unrounded = is_half(expr.dtype()) && tensor.dtype() == DType::F32;
  if ((tensor.dtype() != expr.dtype() && !is_unrounded) || tensor.rank() != expr.index().size()) {
    internal_error("a load reads {} as {} at {}", tensor, expr.dtype(), to_string(expr.index()));
  }
  std::vector<IndexNode*> index(tensor.rank());
  Linear offset;
  int64_t stride = tensor.size() > 0 ? 1 : 0;
  for (size_t axis = index.size(); axis-- > 0;) {
    index[axis] = &indices_.node(expr.index()[axis]);
    offset.add(indices_.linear(expr.index()[axis]), stride);
    stride *= tensor.shape()[axis];
  }
  return add<Load>(scope, tensor, std::move(index), indices_.node(std::move(offset)));
}

ValueNode& ValueGraph::make_reduce(const Expr& expr, const Scope& scope) {
  Reduction parts{.identities = nodes(expr.identities()), .component = expr.component()};
  for (const Dim& extent : expr.extents()) parts.axes.push_back({&indices_.node(extent)});
  for (size_t axis = 0; axis < parts.axes.size(); ++axis) {
    parts.axes[axis].scope = &indices_.open_scope();
    parts.axes[axis].index = &indices_.bind(expr.bound()[axis]);
  }
  parts.values = nodes(expr.values());

  parts.combining = &indices_.open_scope();
  auto& variables = made_[parts.combining];
  for (size_t i = 0; i < parts.values.size(); ++i) {
    const DType dtype = expr.values()[i].dtype();
    variables[left(dtype, i)] = parts.left.emplace_back(&add<Held>(*parts.combining));
    variables[right(dtype, i)] = parts.right.emplace_back(&add<Held>(*parts.combining));
  }
  const Scope* outer = std::exchange(combining_, parts.combining);
  parts.combiners = nodes(expr.combiners());
  combining_ = outer;

  for (size_t open = 0; open <= parts.axes.size(); ++open) indices_.close_scope();
  return add<Reduce>(scope, std::move(parts));
}

}  // namespace supple::interpreter
