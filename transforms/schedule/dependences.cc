// Dependence analysis for `Schedule`. A reordering is legal if no two iterations that it swaps
// touch the same element, where one of them writes. That is proved on the symbolic offsets, for all
// sizes. Reductions by sum, product, min or max may be reordered, and a local buffer that each
// iteration fills before reading it carries no dependence.

#include "transforms/schedule/dependences.h"

#include "ir/expr_rewrite.h"
#include "transforms/proofs/accesses.h"

namespace supple::loops {
namespace {

using proofs::Access;

/// Whether `store` is a write whose loops, from `home_depth` inwards, cover its whole buffer.
bool fills(const Access& store, size_t home_depth, const Buffer& buffer) {
  std::vector<const For*> nest;
  for (const proofs::Step& step : std::span(store.path).subspan(home_depth)) {
    if (step.statement->as<Branch>() != nullptr) return false;
    if (step.loop() != nullptr) nest.push_back(step.loop());
  }
  Dim rest = store.offset;
  Dim covered = 1;
  while (!nest.empty()) {
    const auto next = std::ranges::find_if(nest, [&](const For* loop) {
      return store.offset.coefficient_of(loop->index.name()) == covered;
    });
    if (next == nest.end()) return false;
    rest = rest - (*next)->index * covered;
    covered = covered * (*next)->extent;
    nest.erase(next);
  }
  return store.writes && rest == 0 && covered == element_count(buffer.type.shape);
}

/// The function `fn`, if `value` is the reduction step `fn(total, x)` and `x` does not read
/// `total`.
std::optional<Fn> merging(const Expr& value, const Expr& total,
                          const std::function<bool(const Expr&)>& is_read_of_total) {
  if (!value.is(Fn::Add) && !value.is(Fn::Multiply) && !value.is(Fn::Min) && !value.is(Fn::Max))
    return std::nullopt;
  for (const size_t side : {0, 1}) {
    if (value.operands()[side] == total &&
        std::ranges::none_of(post_order({value.operands()[1 - side]}), is_read_of_total))
      return value.fn();
  }
  return std::nullopt;
}

/// What a statement reads, and the variable or element that it sets, if any.
struct Effects {
  Expr value;
  Expr target;
};

Effects effects_of(const Stmt& statement) {
  if (const auto* assign = statement.as<Assign>())
    return {assign->value, variable(assign->value.dtype(), assign->variable)};
  if (const auto* store = statement.as<Store>())
    return {store->value, load(store->value.dtype(), store->buffer, {store->offset})};
  if (const auto* check = statement.as<CheckIndex>()) return {check->position, {}};
  return {};
}

/// Whether `body` uses a variable or a buffer only as the accumulator of one kind of reduction.
bool only_accumulates(const Body& body, const std::function<bool(const Expr&)>& belongs) {
  std::set<std::optional<Fn>> ways;
  for_each_statement(body, [&](const Stmt& statement) {
    const auto [value, target] = effects_of(statement);
    if (target && belongs(target)) {
      ways.insert(merging(value, target, belongs));
    } else if (value && std::ranges::any_of(post_order({value}), belongs)) {
      ways.insert(std::nullopt);
    }
  });
  return ways.size() == 1 && ways.begin()->has_value();
}

/// `own` holds the variables that `body` declares before `statements`.
void check_variables(const Body& body, const Body& statements, std::set<std::string> own) {
  for (const Stmt& statement : statements) {
    if (const auto* loop = statement.as<For>()) check_variables(body, loop->body, own);
    if (const auto* branch = statement.as<Branch>()) {
      check_variables(body, branch->if_true, own);
      check_variables(body, branch->if_false, own);
    }
    const auto* assign = statement.as<Assign>();
    if (assign == nullptr) continue;
    if (assign->declares) own.insert(assign->variable);
    const auto is_it = [&](const Expr& node) {
      return node.kind() == Expr::Kind::Variable && node.name() == assign->variable;
    };
    if (!own.contains(assign->variable) && !only_accumulates(body, is_it))
      fail("the variable {} passes from one iteration to another", assign->variable);
  }
}

/// Compares the accesses of two iterations of a band.
class RunPairs {
 public:
  RunPairs(const Kernel& kernel, const Band& band, const std::vector<size_t>& places)
      : band_(band), places_(places) {
    for (const Dim& each : proofs::symbols_of(kernel)) names_.insert(each.name());
  }

  /// Whether the accesses touch different elements in any two iterations that the new order swaps.
  /// Such iterations first differ at loop `early` in the old order, and in the opposite direction
  /// at loop `late` in the new one.
  bool never_meet(const Access& first, const Access& second) const {
    for (size_t place = 0; place < places_.size(); ++place) {
      const size_t late = places_[place];
      for (const size_t early : std::span(places_).subspan(place + 1)) {
        if (early > late) continue;
        std::set<size_t> same(places_.begin(), places_.begin() + place);
        for (size_t i = 0; i < early; ++i) same.insert(i);
        if (!are_apart(first, second, same, early, late)) return false;
      }
    }
    return true;
  }

 private:
  bool are_apart(const Access& first, const Access& second, const std::set<size_t>& same,
                 size_t early, size_t late) const {
    Premises facts;
    std::set<std::string> taken = names_;
    Substitution primed;
    for (size_t i = 0; i < band_.loops.size(); ++i) {
      const For& loop = band_.loops[i];
      facts.declare_index(loop.index, loop.extent);
      if (same.contains(i)) continue;
      const Dim twin = proofs::unused_symbol(loop.index.name(), taken);
      facts.declare_index(twin, loop.extent.substitute(primed));
      primed[loop.index.name()] = twin;
    }
    facts.assume(band_.guard);
    facts.assume(band_.guard.substitute(primed));
    for (const proofs::Step& step : first.path) facts.add(step.premise);
    for (const proofs::Step& step : second.path) {
      if (!step.premise.values.empty())
        primed[step.premise.symbol.name()] =
            proofs::unused_symbol(step.premise.symbol.name(), taken);
      facts.add(step.premise.substitute(primed));
    }
    const Dim& forwards = band_.loops[early].index;
    const Dim& backwards = band_.loops[late].index;
    facts.assume(lt(forwards, forwards.substitute(primed)));
    facts.assume(gt(backwards, backwards.substitute(primed)));
    return decide(facts, ne(first.offset, second.offset.substitute(primed))).proved;
  }

  const Band& band_;
  const std::vector<size_t>& places_;
  std::set<std::string> names_;
};

/// The accesses within the band, each with the part of its path that lies within the band's body.
std::vector<Access> accesses_within(const proofs::KernelAccesses& all, const Band& band) {
  std::vector<Access> within;
  for (Access access : all.accesses) {
    const auto innermost = std::ranges::find_if(access.path, [&](const proofs::Step& step) {
      return step.loop() != nullptr && step.loop()->index == band.loops.back().index;
    });
    if (innermost == access.path.end()) continue;
    access.path.erase(access.path.begin(), innermost + 1);
    within.push_back(std::move(access));
  }
  return within;
}

}  // namespace

std::map<std::string, std::set<int64_t>> find_scratch(const Kernel& kernel) {
  std::map<int64_t, std::vector<Access>> by_buffer;
  for (const Access& access : proofs::find_accesses(kernel, {}).accesses) {
    if (kernel.buffers[access.buffer].role == Buffer::Role::Local)
      by_buffer[access.buffer].push_back(access);
  }
  std::map<std::string, std::set<int64_t>> scratch;
  for (const auto& [buffer, accesses] : by_buffer) {
    const proofs::Path& path = accesses[0].path;
    const auto is_within = [&](const Access& access, size_t depth) {
      return depth < access.path.size() && access.path[depth].statement == path[depth].statement &&
             access.path[depth].premise == path[depth].premise;
    };
    size_t home = 0;
    while (home < path.size() &&
           std::ranges::all_of(accesses, [&](const Access& each) { return is_within(each, home); }))
      ++home;
    // The nest that fills the buffer must hold no other access to it.
    const auto nest =
        std::find_if(path.begin() + home, path.end(), std::mem_fn(&proofs::Step::loop));
    const bool is_alone =
        nest == path.end() || std::ranges::count_if(accesses, [&](const Access& each) {
                                return is_within(each, nest - path.begin());
                              }) == 1;
    if (!is_alone || !fills(accesses[0], home, kernel.buffers[buffer])) continue;
    for (const proofs::Step& step : std::span(path).first(home)) {
      if (step.loop() != nullptr) scratch[step.loop()->index.name()].insert(buffer);
    }
  }
  return scratch;
}

void check_reordering(const Kernel& kernel, const Band& band, const std::vector<size_t>& places,
                      const std::set<int64_t>& scratch) {
  for (size_t place = 0; place < places.size(); ++place) {
    const For& loop = band.loops[places[place]];
    for (const size_t inner : std::span(places).subspan(place)) {
      if (loop.extent.uses(band.loops[inner].index.name()))
        fail("the extent of {} depends on {}", loop.index, band.loops[inner].index);
    }
  }
  if (std::ranges::is_sorted(places)) return;
  check_variables(band.body, band.body, {});

  const std::vector<Access> accesses = accesses_within(proofs::find_accesses(kernel, {}), band);
  const RunPairs pairs(kernel, band, places);
  std::set<int64_t> behind_windows;
  for_each_statement(kernel.body, [&](const Stmt& statement) {
    if (const auto* window = statement.as<Window>()) behind_windows.insert(window->source);
  });
  for (const Access& first : accesses) {
    const auto is_it = [&](const Expr& node) {
      return node.kind() == Expr::Kind::Load && node.source() == first.buffer;
    };
    if (scratch.contains(first.buffer)) continue;
    if (!behind_windows.contains(first.buffer) && only_accumulates(band.body, is_it)) continue;
    for (const Access& second : accesses) {
      if (second.buffer == first.buffer && (first.writes || second.writes) &&
          !pairs.never_meet(first, second)) {
        fail("iterations that meet at an element of {} may then run in another order",
             kernel.buffers[first.buffer].name);
      }
    }
  }
}

}  // namespace supple::loops
