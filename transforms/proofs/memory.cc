// Checks the memory plan of a lowered function. It walks the bindings in order, collecting facts.
// At each buffer of an arena it proves alignment, bounds, and disjointness from every buffer that
// is still live, and at each write it calls memory_writes.cc. Buffers that are known to be ordered
// by address need no proof for each pair, since the order is transitive.

#include "transforms/proofs/memory.h"

#include <algorithm>
#include <deque>
#include <map>

#include "ir/ops/core.h"
#include "ir/ops/memory.h"
#include "ir/ops/room.h"
#include "transforms/proofs/memory_offsets.h"
#include "transforms/proofs/memory_writes.h"

namespace supple::proofs {
namespace {

using Links = OffsetOrder::Links;

/// A block, while it is walked and afterwards.
struct Scope {
  const Scope* parent = nullptr;
  /// The facts from before the block.
  Premises outside;
  Known known;
  /// Holds only the first time that the block runs.
  Cond is_first_run;
  /// The roots before this one are captured by a lambda that the block is in.
  size_t first_own_root = 0;
  bool is_open = true;
};

/// An arena, or a buffer in one.
struct Tenant {
  const Scope* scope;
  int64_t slot;
  Dim offset;
  Dim bytes;
  /// The older buffers that are live with it, and proved to be at lower or at higher addresses.
  std::vector<size_t> below;
  std::vector<size_t> above;
  /// The newest buffer that is live with it, until the two are proved disjoint.
  size_t rival = 0;

  Place place() const { return {.begin = offset, .end = offset + bytes}; }
};

class MemoryProver {
 public:
  MemoryProver(const Function& function, Ledger& ledger)
      : function_(function), flow_(*function.body), context_(*function.body, ledger) {}

  void run() {
    for (const Binding* loop : aliases().unsettled_loops()) {
      context_.ledger().add_unknown(name_of(*loop) + ": the values that it carries overlap");
    }
    Scope& scope = scopes_.emplace_back();
    scope.known.premises = facts_on_entry(function_);
    for (const Dim& size : function_.body->binds) scope.known.quick.declare(size);
    for (const Premise& fact : scope.known.premises.list())
      scope.known.quick.assume(fact.condition);
    for (const Binding& binding : function_.body->bindings) visit(binding, scope);
    for (const Var& result : function_.body->results) prove_usable(result, scope.known);
  }

 private:
  const Aliases& aliases() const { return context_.aliases(); }

  void visit(const Binding& binding, Scope& scope) {
    const Op& op = binding.op;
    Known& known = scope.known;
    if (!op.is<ops::Loop>() && !aliases().makes_buffer(binding)) {
      for (const Var& arg : binding.args) prove_usable(arg, known);
    }
    for (size_t i = 0; i < binding.blocks.size(); ++i) walk(binding, i, scope);

    if (op.is<ops::View>()) prove_within(binding, known);
    if (aliases().makes_buffer(binding)) add_buffer(binding, scope);
    if (op.is<ops::Arena>()) add_arena(binding, scope);
    if (const auto* allocation = op.as<ops::Allocate>()) prove_once(allocation->output, scope);
    if (const auto* room = op.as<ops::RoomFor>()) order_.add_room(binding.binds[0], room->sizes);
    if (op.is<ops::Launch>() || !written_by(binding).empty()) {
      prove_writes(binding, known, scope.first_own_root, flow_, context_);
    }

    known.premises = facts_after(binding, known.premises);
    if (const auto* check = op.as<ops::Check>()) known.quick.assume(check->condition);
    if (op.is<ops::RoomFor>()) return;
    for (const Dim& bound : binding.binds) known.quick.declare(bound);
  }

  void walk(const Binding& binding, size_t block, const Scope& outer) {
    Scope& scope = scopes_.emplace_back(outer);
    scope.parent = &outer;
    scope.outside = outer.known.premises;
    scope.known.premises = facts_within(binding, block, scope.outside);
    if (const auto* branch = binding.op.as<ops::If>()) {
      scope.known.quick.assume(block == 0 ? branch->condition : !branch->condition);
    } else if (const auto* loop = binding.op.as<ops::Loop>()) {
      if (loop->trips != 0) scope.known.quick.declare_index(loop->index, loop->trips);
      scope.is_first_run = scope.is_first_run && eq(loop->index, 0);
    } else {
      scope.is_first_run = Cond(false);
      scope.first_own_root = aliases().first_root(binding);
    }
    for (const Binding& inner : binding.blocks[block]->bindings) visit(inner, scope);
    scope.is_open = false;
    scope.known.quick = Analyzer();
  }

  /// Adds to `known` the facts of `earlier` and the finished blocks around it, since a buffer of a
  /// branch exists only if that branch ran.
  static Known having_run(const Scope& earlier, Known known) {
    if (earlier.is_open) return known;
    known = having_run(*earlier.parent, std::move(known));
    const std::vector<Premise> all = earlier.known.premises.list();
    for (size_t i = earlier.outside.list().size(); i < all.size(); ++i) {
      known.premises.add(all[i]);
      known.quick.assume(all[i].condition);
    }
    return known;
  }

  void prove_usable(const Var& value, const Known& known) const {
    for (const Place& place : aliases().of(value)) {
      const Root& root = aliases().root(place.root);
      if (root.kind == Root::Kind::Arena) {
        context_.ledger().add_unknown("an arena that is used as a tensor overlaps its buffers");
      } else if (root.kind == Root::Kind::Expired) {
        const auto describe = [&] {
          return Fault{context_.name_of(root.parent) + " is used after the iteration that made it"};
        };
        context_.require(known, !place.guard, describe, place.certain);
      }
    }
  }

  void prove_within(const Binding& view, const Known& known) {
    const Dim& offset = view.op.as<ops::View>()->byte_offset;
    const Dim bytes = view.results[0].tensor().bytes();
    const Dim limit = view.args[0].tensor().bytes();
    const auto fits = [&](Links links) {
      return order_.ends_by(offset, bytes, limit, known.quick, links);
    };
    const bool is_buffer = aliases().makes_buffer(view);
    if (is_plainly_natural(offset, known.quick) &&
        (fits(Links::Plain) || (is_buffer && fits(Links::Proved)))) {
      return context_.ledger().add_proved();
    }
    context_.require(known, le(bytes, 0) || (ge(offset, 0) && le(offset + bytes, limit)), [&] {
      const std::string what =
          is_buffer ? context_.name_of(aliases().first_root(view)) + " lies outside its arena"
                    : fmt::format("{}: a view as {} lies outside its {}", name_of(view),
                                  view.results[0].tensor(), view.args[0].tensor());
      return Fault{what, {{"from byte", offset}, {"to", offset + bytes}, {"of", limit}}};
    });
  }

  void add_arena(const Binding& arena, const Scope& scope) {
    const int64_t slot = arena.op.as<ops::Arena>()->slot;
    const auto in_lambda = [] { return Fault{"an arena is in a function that may recurse"}; };
    context_.require(scope.known, Cond(scope.first_own_root == 0), in_lambda);
    for (const size_t live : context_.liveness().roots_after(arena)) {
      const Tenant& tenant = tenants_.at(live);
      if (tenant.slot != slot) continue;
      context_.require(having_run(*tenant.scope, scope.known), le(tenant.bytes, 0), [&] {
        return Fault{
            fmt::format("slot {} is taken again while {} is live", slot, context_.name_of(live))};
      });
    }
    tenants_[aliases().first_root(arena)] = {&scope, slot, 0, arena.results[0].tensor().bytes()};
  }

  void add_buffer(const Binding& view, const Scope& scope) {
    const size_t root = aliases().first_root(view);
    const size_t arena = aliases().root(root).parent;
    const TensorType& type = view.results[0].tensor();
    const Dim& offset = view.op.as<ops::View>()->byte_offset;
    tenants_[root] = {&scope, tenants_.at(arena).slot, offset, type.bytes()};

    const int64_t width = size_of(type.dtype);
    const Cond aligned = order_.is_multiple(offset, width) ? Cond(true) : eq(offset % width, 0);
    context_.require(scope.known, aligned || le(type.bytes(), 0), [&] {
      return Fault{context_.name_of(root) + " is not aligned", {{"at byte", offset}}};
    });
    std::vector<size_t> others = context_.liveness().roots_after(view);
    std::erase_if(others, [&](size_t other) { return aliases().root(other).parent != arena; });
    for (const size_t other : others) tenants_.at(other).rival = root;
    for (const size_t other : others) {
      if (std::exchange(tenants_.at(other).rival, 0) == root) {
        prove_apart(other, root, scope.known);
      } else {
        context_.ledger().add_proved();
      }
    }
  }

  void prove_apart(size_t older, size_t newer, const Known& at_newer) {
    const Tenant& a = tenants_.at(older);
    const Tenant& b = tenants_.at(newer);
    const Known known = having_run(*a.scope, at_newer);
    for (const Links links : {Links::Plain, Links::Proved}) {
      if (order_.ends_by(a.offset, a.bytes, b.offset, known.quick, links)) {
        return note_side(&Tenant::below, older, newer, known.quick);
      }
      if (order_.ends_by(b.offset, b.bytes, a.offset, known.quick, links)) {
        return note_side(&Tenant::above, older, newer, known.quick);
      }
    }
    context_.require(known, are_disjoint(a.place(), b.place()), [&] {
      return overlap_fault(
          fmt::format("{} overlaps {}", context_.name_of(older), context_.name_of(newer)),
          a.place(), b.place());
    });
  }

  /// A buffer beyond `older` on the same side needs no proof, so thousands may be live at once.
  void note_side(std::vector<size_t> Tenant::* side, size_t older, size_t newer,
                 const Analyzer& facts) {
    context_.ledger().add_proved();
    const Tenant& between = tenants_.at(older);
    std::vector<size_t>& found = tenants_.at(newer).*side;
    found.push_back(older);
    if (!between.scope->is_open || !is_plainly_natural(between.bytes, facts)) return;
    for (const size_t beyond : between.*side) {
      if (std::exchange(tenants_.at(beyond).rival, 0) == newer) found.push_back(beyond);
    }
  }

  /// The caller may supply a result's memory, which is then the same each time.
  void prove_once(int64_t output, const Scope& scope) {
    if (output < 0) return;
    const auto describe = [&] {
      return Fault{fmt::format("the memory of result {} is handed out twice", output)};
    };
    context_.require(scope.known, scope.is_first_run, describe);
    for (const Scope* earlier : outputs_[output]) {
      context_.require(having_run(*earlier, scope.known), Cond(false), describe);
    }
    outputs_[output].push_back(&scope);
  }

  const Function& function_;
  Dataflow flow_;
  MemoryContext context_;
  OffsetOrder order_;
  std::deque<Scope> scopes_;
  /// By root.
  std::unordered_map<size_t, Tenant> tenants_;
  /// Where each result has been allocated so far.
  std::map<int64_t, std::vector<const Scope*>> outputs_;
};

}  // namespace

void prove_memory(const Function& function, Ledger& ledger) {
  MemoryProver(function, ledger).run();
}

}  // namespace supple::proofs
