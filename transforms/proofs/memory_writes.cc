// Proves that a binding's writes clobber nothing. Each destination must be memory that the function
// owns, and be disjoint from the binding's other arguments and from every value that is read later.
// An input at exactly an output's address is allowed, and left to the kernel's proof in kernels.cc.

#include "transforms/proofs/memory_writes.h"

#include <algorithm>

#include "ir/ops/memory.h"

namespace supple::proofs {
namespace {

class WriteProver {
 public:
  WriteProver(const Binding& binding, const Known& known, const Dataflow& flow,
              const MemoryContext& context)
      : binding_(binding), known_(known), flow_(flow), context_(context) {}

  void run(size_t first_own_root) {
    for (const Var& destination : written_by(binding_)) {
      for (const Place& place : context_.aliases().of(destination)) {
        prove_writable(destination, place, first_own_root);
      }
      Vars overwritten;
      for (const Var& arg : binding_.args) {
        if (&arg != &destination && prove_apart_or_same(arg, destination))
          overwritten.push_back(arg);
      }
      for (const Var& reader : context_.liveness().readers_after(binding_)) {
        if (!expects_write(reader, destination, overwritten)) prove_spared(reader, destination);
      }
    }
    if (binding_.op.is<ops::Launch>())
      prove_launch(binding_, known_.premises, shared_, context_.ledger());
  }

 private:
  void prove_writable(const Var& destination, const Place& place, size_t first_own_root) const {
    const Root::Kind kind = context_.aliases().root(place.root).kind;
    const bool is_own = kind == Root::Kind::Heap || kind == Root::Kind::Buffer;
    if (is_own && place.root >= first_own_root) return context_.ledger().add_proved();
    const bool is_read_only = kind == Root::Kind::ReadOnly;
    const char* target = is_read_only ? "an input or a constant"
                         : is_own     ? "memory that its function has captured"
                                      : "memory that others may refer to";
    context_.require(
        known_, !place.guard || le(destination.tensor().bytes(), 0),
        [&] { return Fault{fmt::format("{} writes to {}", name_of(binding_), target)}; },
        place.certain && (is_read_only || is_own));
  }

  /// Calls `visit` on the places that both may have in one root, with the condition for that.
  /// Different roots are disjoint, since both are live here.
  void for_each_meeting(
      const Var& other, const Var& destination,
      const std::function<void(const Place&, const Place&, const Cond&)>& visit) const {
    for (const Place& written : context_.aliases().of(destination)) {
      const Root::Kind kind = context_.aliases().root(written.root).kind;
      if (kind != Root::Kind::Heap && kind != Root::Kind::Buffer) continue;
      for (const Place& place :
           std::ranges::equal_range(context_.aliases().of(other), written.root, {}, &Place::root)) {
        const Cond both = place.guard && written.guard;
        if (known_.quick.proves(!both)) {
          context_.ledger().add_proved();
        } else {
          visit(place, written, both);
        }
      }
    }
  }

  /// Whether `arg` may be an input at the very address of `destination`, as only a Launch allows.
  bool prove_apart_or_same(const Var& arg, const Var& destination) {
    const bool may_share = binding_.op.is<ops::Launch>() && &arg < written_by(binding_).data();
    bool shares = false;
    for_each_meeting(arg, destination,
                     [&](const Place& read, const Place& written, const Cond& both) {
                       if (may_share && read.exact && written.exact &&
                           known_.quick.simplify(read.begin - written.begin) == 0) {
                         shares = true;
                       } else {
                         prove_apart(read, written, both, "which is also another of its arguments");
                       }
                     });
    if (shares)
      shared_.emplace_back(&arg - binding_.args.data(), &destination - binding_.args.data());
    return shares;
  }

  void prove_spared(const Var& reader, const Var& destination) const {
    for_each_meeting(reader, destination,
                     [&](const Place& read, const Place& written, const Cond& both) {
                       prove_apart(read, written, both, "which is read later");
                     });
  }

  void prove_apart(const Place& other, const Place& written, const Cond& both,
                   const char* why) const {
    const auto describe = [&] {
      return overlap_fault(fmt::format("{} overwrites {}, {}", name_of(binding_),
                                       context_.name_of(written.root), why),
                           written, other);
    };
    context_.require(known_, !both || are_disjoint(other, written), describe,
                     other.exact && other.certain && written.exact && written.certain);
  }

  /// Whether `reader` is meant to see the write. That holds for views of the same tensor, as when a
  /// loop fills the rows of its stacked result, but not for views of an `overwritten` input. A
  /// value that came through a loop's parameter, a branch, an array or a function must not change.
  bool expects_write(const Var& reader, const Var& destination, const Vars& overwritten) const {
    if (reader == destination) return true;
    const Vars lineage = lineage_of(reader);
    if (lineage.back() != lineage_of(destination).back()) return false;
    const auto up_to_destination = std::ranges::find(lineage, destination);
    return std::ranges::none_of(overwritten, [&](const Var& input) {
      const auto source = std::ranges::find(lineage, filled_through(input));
      return source != lineage.end() && source <= up_to_destination;
    });
  }

  /// `value`, the value that it is a View of, and so on, stopping before an arena.
  Vars lineage_of(const Var& value) const {
    Vars lineage{value};
    for (const Binding* made = flow_.producer(value);
         made != nullptr && made->op.is<ops::View>() && !context_.aliases().makes_buffer(*made);
         made = flow_.producer(lineage.back())) {
      lineage.push_back(made->args[0]);
    }
    return lineage;
  }

  Var filled_through(const Var& value) const {
    const Vars lineage = lineage_of(value);
    return *std::find_if(lineage.begin(), lineage.end() - 1,
                         [&](const Var& each) { return context_.liveness().is_destination(each); });
  }

  const Binding& binding_;
  const Known& known_;
  const Dataflow& flow_;
  const MemoryContext& context_;
  SharedBuffers shared_;
};

}  // namespace

void prove_writes(const Binding& binding, const Known& known, size_t first_own_root,
                  const Dataflow& flow, const MemoryContext& context) {
  WriteProver(binding, known, flow, context).run(first_own_root);
}

}  // namespace supple::proofs
