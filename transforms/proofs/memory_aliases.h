#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include "ir/function.h"

namespace supple::proofs {

/// An allocation: the memory that one binding makes. Roots are numbered in program order.
struct Root {
  enum class Kind : uint8_t {
    ReadOnly,  ///< any input or constant
    Foreign,   ///< any memory on the heap that another call or iteration made, or the VM
    Heap,
    Arena,
    Buffer,   ///< a View of an arena
    Expired,  ///< a buffer, once the iteration that made it is over
    Carried,  ///< stands for whatever a loop's parameter refers to; `Aliases::of` never gives one
  };
  Kind kind;
  Dim bytes;
  /// The arena of a buffer, or the buffer that has expired.
  size_t parent = 0;
};

/// Bytes of a root that a value may refer to.
struct Place {
  size_t root = 0;
  Dim begin;
  Dim end;
  /// The value refers to them only if this holds.
  Cond guard;
  /// Whether the value is exactly these bytes, and not just somewhere within them.
  bool exact = true;
  /// Whether the value always refers to them if the guard holds, so that a counterexample is real.
  bool certain = true;

  bool operator==(const Place&) const = default;
};
using Places = std::vector<Place>;

/// The last arguments of a Launch, a LaunchLibrary or a RunBuiltin, or the first of a Copy.
std::span<const Var> written_by(const Binding& binding);

/// What each value of a lowered function may refer to. The places of a carried value are guarded by
/// conditions on the loop's index, which tell two alternating buffers apart.
class Aliases {
 public:
  explicit Aliases(const Block& body);

  const Places& of(const Var& value) const { return places_.at(value); }
  const Root& root(size_t number) const { return roots_[number]; }
  /// The number of the first root that `binding`, or one after it, makes.
  size_t first_root(const Binding& binding) const { return first_roots_.at(&binding); }
  bool makes_buffer(const Binding& binding) const;
  /// The loops for whose carried values no invariant was found. With any, `of` is incomplete.
  const std::vector<const Binding*>& unsettled_loops() const { return unsettled_loops_; }

 private:
  class LoopOrbit;

  void walk(const Block& block);
  void visit(const Binding& binding);
  void visit_view(const Binding& view);
  void visit_branch(const Binding& branch);
  void visit_loop(const Binding& loop);
  Places add_root(Root root);
  Places referred_to_by(const Vars& values) const;
  Places resolve(const Places& places) const;

  std::vector<Root> roots_;
  std::unordered_map<Var, Places> places_;
  /// The values in the order in which their places are known.
  Vars order_;
  /// The parameter that each Carried root stands for.
  std::unordered_map<size_t, Var> parameters_;
  std::unordered_map<Var, size_t> arenas_;
  std::unordered_map<const Binding*, size_t> first_roots_;
  std::vector<const Binding*> unsettled_loops_;
};

}  // namespace supple::proofs
