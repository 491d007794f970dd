#include "ir/loops/counts.h"

#include "ir/expr_rewrite.h"

namespace supple::loops {
namespace {

class Counter {
 public:
  using Weigh = int64_t (*)(const Expr&);

  Counter(const Kernel& kernel, Weigh weigh, bool counts_lanes)
      : kernel_(kernel), weigh_(weigh), counts_lanes_(counts_lanes) {}

  Dim count(const Body& body) {
    Dim total = 0;
    for (const Stmt& statement : body) total = total + count(statement);
    return total;
  }

 private:
  Dim count(const Stmt& statement) {
    if (const auto* loop = statement.as<For>()) {
      const Dim extent = enter(loop->index, loop->extent);
      const bool at_once = loop->kind == For::Kind::Vector && !counts_lanes_;
      return (at_once ? ceil_div(extent, std::max<int64_t>(loop->width, 1)) : extent) *
             count(loop->body);
    }
    if (const auto* branch = statement.as<Branch>()) {
      const Dim if_true = count(branch->if_true);
      const Dim if_false = count(branch->if_false);
      if (is_outside(branch->condition.symbols()))
        return select(branch->condition, if_true, if_false);
      return branch->if_false.empty() ? if_true : max(if_true, if_false);
    }
    if (const auto* let = statement.as<LetIndex>()) {
      first_[let->symbol.name()] = let->value.substitute(first_);
      last_[let->symbol.name()] = let->value.substitute(last_);
    }
    if (const auto* check = statement.as<CheckIndex>()) enter(check->symbol, check->extent);
    if (const auto* assign = statement.as<Assign>()) return count(assign->value);
    if (const auto* store = statement.as<Store>()) return count(store->value);
    return 0;
  }

  int64_t count(const Expr& value) const {
    int64_t total = 0;
    for (const Expr& node : post_order({value})) total += weigh_(node);
    return total;
  }

  /// Gives the extent in the kernel's symbols alone.
  Dim enter(const Dim& index, const Dim& extent) {
    const Dim longest = max(max(extent.substitute(first_), extent.substitute(last_)), 0);
    first_[index.name()] = 0;
    last_[index.name()] = max(longest - 1, 0);
    // A symbol that is out of scope is for the verifier to report, where it is used.
    return is_outside(longest.symbols()) ? longest : 1;
  }

  bool is_outside(const SymbolNames& names) const {
    return std::ranges::all_of(names, [&](const std::string& name) {
      return std::ranges::count(kernel_.symbols, symbol(name)) > 0;
    });
  }

  const Kernel& kernel_;
  Weigh weigh_;
  bool counts_lanes_;
  /// What each symbol that a statement binds is in the first iterations, and in the last.
  Substitution first_;
  Substitution last_;
};

}  // namespace

bool is_arithmetic(const Expr& node) {
  return node.kind() == Expr::Kind::Apply && is_float(node.dtype()) && node.fn() != Fn::Cast &&
         node.fn() != Fn::Select;
}

Dim estimate_work(const Kernel& kernel) {
  return Counter(
             kernel, [](const Expr&) -> int64_t { return 1; }, false)
                 .count(kernel.body) /
             2 +
         1;
}

Dim work_of(const Kernel& kernel) {
  return kernel.work == 0 && kernel.schedule.empty() ? estimate_work(kernel) : kernel.work;
}

Cost cost_of(const Kernel& kernel) {
  if (kernel.cost) return *kernel.cost;
  const auto weigh = [](const Expr& node) -> int64_t { return is_arithmetic(node) ? 1 : 0; };
  Cost cost{Counter(kernel, weigh, true).count(kernel.body), 0};
  for (const Buffer& buffer : kernel.buffers) {
    if (buffer.role <= Buffer::Role::Output) cost.bytes = cost.bytes + buffer.type.bytes();
  }
  return cost;
}

}  // namespace supple::loops
