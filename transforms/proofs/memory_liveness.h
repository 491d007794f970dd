#pragma once

#include <map>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "transforms/proofs/memory_aliases.h"

namespace supple::proofs {

/// What is still needed after each binding, on some path from there. A value from outside a loop
/// that is used inside is needed throughout it.
class Liveness {
 public:
  Liveness(const Block& body, const Aliases& aliases);

  /// After an Arena or the View that makes a buffer: the other arenas and buffers, newest first.
  const std::vector<size_t>& roots_after(const Binding& binding) const {
    return roots_after_.at(&binding);
  }
  /// After a binding that writes: the values in the same roots whose contents are read later.
  const Vars& readers_after(const Binding& binding) const { return readers_after_.at(&binding); }
  /// Whether some binding writes through this very value.
  bool is_destination(const Var& value) const { return destinations_.contains(value); }

 private:
  /// Whether the contents of a value matter, or only its memory; by the value's number.
  using Live = std::map<size_t, bool>;

  void number(const Block& block);
  void walk(const Block& block, Live& live);
  void visit(const Binding& binding, Live& live);
  void record(const Binding& binding, const Live& live);
  void use(const Var& value, bool reads, Live& live) const;
  void use_arguments(const Binding& binding, Live& live) const;
  void forget(const Vars& values, Live& live) const;

  const Aliases& aliases_;
  /// Only the values in memory that can be written have numbers, in the order of the program.
  std::vector<std::pair<Var, const Places*>> values_;
  std::unordered_map<Var, size_t> numbers_;
  std::unordered_map<const Binding*, size_t> first_numbers_;
  std::unordered_set<Var> destinations_;
  std::unordered_map<const Binding*, std::vector<size_t>> roots_after_;
  std::unordered_map<const Binding*, Vars> readers_after_;
};

}  // namespace supple::proofs
