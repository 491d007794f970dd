// Proves that one buffer of an arena ends before another begins. An offset is a nest of maxima,
// which `room_for` names, and a maximum is at least each of its operands. So a depth-first search
// through those operands looks for one that is at least the buffer's end.

#include "transforms/proofs/memory_offsets.h"

#include <algorithm>
#include <numeric>

#include "ir/ops/room.h"
#include "transforms/proofs/obligations.h"

namespace supple::proofs {

void OffsetOrder::add_room(const Dim& symbol, const Shape& sizes) {
  Room room;
  for (const Dim& size : sizes) {
    room.sizes.push_back(split(size, no_facts_));
    room.divisor = std::gcd(room.divisor, known_divisor(size));
  }
  numbers_[symbol.name()] = rooms_.size();
  rooms_.push_back(std::move(room));
}

bool OffsetOrder::ends_by(const Dim& offset, const Dim& bytes, const Dim& limit,
                          const Analyzer& facts, Links links) {
  const Sum start = split(offset, facts);
  const Dim padded = ops::aligned_bytes(bytes);
  // No room is negative, so those of a size that `start` lacks can only add to it.
  std::unordered_map<Dim, bool> tried;
  const auto reaches = [&](const Sum& size) {
    if (!std::ranges::includes(size.rooms, start.rooms)) return false;
    const auto [known, added] = tried.try_emplace(size.rest);
    if (added) {
      const Dim spare = size.rest - start.rest;
      known->second =
          is_natural(spare - padded, facts, links) || is_natural(spare - bytes, facts, links);
    }
    return known->second;
  };

  ++searches_;
  const Sum top = split(limit, facts);
  for (std::vector<const Sum*> pending{&top}; !pending.empty();) {
    const Sum& size = *pending.back();
    pending.pop_back();
    if (reaches(size)) return true;
    if (!size.rest_is_natural) continue;
    for (const size_t number : size.rooms) {
      // A room's sizes only mention older ones.
      if (!start.rooms.empty() && number <= start.rooms.back()) continue;
      if (std::exchange(rooms_[number].visit, searches_) == searches_) continue;
      for (const Sum& beneath : rooms_[number].sizes) pending.push_back(&beneath);
    }
  }
  return false;
}

OffsetOrder::Sum OffsetOrder::split(const Dim& dim, const Analyzer& facts) const {
  Sum sum{dim};
  for (const Term& term : dim.terms()) {
    const Atom& atom = term.factors.front();
    if (term.coefficient != 1 || term.factors.size() > 1 || atom.kind() != Atom::Kind::Symbol)
      continue;
    const auto found = numbers_.find(atom.name());
    if (found == numbers_.end()) continue;
    sum.rooms.push_back(found->second);
    sum.rest = sum.rest - atom.to_dim();
  }
  std::ranges::sort(sum.rooms);
  sum.rest_is_natural = is_plainly_natural(sum.rest, facts);
  return sum;
}

int64_t OffsetOrder::known_divisor(const Dim& dim) const {
  const auto of_atom = [&](const Atom& atom) -> int64_t {
    if (atom.kind() == Atom::Kind::Symbol) {
      const auto found = numbers_.find(atom.name());
      return found != numbers_.end() ? rooms_[found->second].divisor : 1;
    }
    if (atom.kind() == Atom::Kind::FloorDiv) return 1;
    return std::gcd(known_divisor(atom.operands()[0]), known_divisor(atom.operands()[1]));
  };
  // Only divisors of the alignment matter, which keeps the products small.
  int64_t divisor = std::gcd(dim.constant_term(), tensor_alignment);
  for (const Term& term : dim.terms()) {
    int64_t product = term.coefficient % tensor_alignment;
    for (const Atom& factor : term.factors) product = product * of_atom(factor) % tensor_alignment;
    divisor = std::gcd(divisor, product);
  }
  return divisor;
}

bool OffsetOrder::is_natural(const Dim& dim, const Analyzer& facts, Links links) {
  if (is_plainly_natural(dim, facts)) return true;
  if (links == Links::Plain) return false;
  const auto [known, added] = naturals_.try_emplace(facts.simplify(dim));
  if (added) known->second = Ledger::holds({}, ge(known->first, 0));
  return known->second;
}

}  // namespace supple::proofs
