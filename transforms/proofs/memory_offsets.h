#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "arith/analyzer.h"
#include "ir/type.h"

namespace supple::proofs {

/// Compares offsets in an arena by following the definitions of the RoomFor symbols in them, here
/// called rooms. The general prover would have to split cases at each. False only means unproved.
class OffsetOrder {
 public:
  /// How each comparison in the search is decided: by ranges alone, or also by the prover.
  enum class Links : uint8_t { Plain, Proved };

  void add_room(const Dim& symbol, const Shape& sizes);

  /// Whether the `bytes` from `offset` on end at or before `limit`.
  bool ends_by(const Dim& offset, const Dim& bytes, const Dim& limit, const Analyzer& facts,
               Links links);
  bool is_multiple(const Dim& offset, int64_t divisor) const {
    return known_divisor(offset) % divisor == 0;
  }

 private:
  /// `rest` plus the sum of `rooms`.
  struct Sum {
    Dim rest;
    std::vector<size_t> rooms;
    bool rest_is_natural;
  };
  struct Room {
    std::vector<Sum> sizes;
    int64_t divisor = 0;
    /// The last search that visited it.
    int64_t visit = 0;
  };

  Sum split(const Dim& dim, const Analyzer& facts) const;
  int64_t known_divisor(const Dim& dim) const;
  bool is_natural(const Dim& dim, const Analyzer& facts, Links links);

  Analyzer no_facts_;
  std::unordered_map<std::string, size_t> numbers_;
  std::vector<Room> rooms_;
  int64_t searches_ = 0;
  /// What the general prover has said, without any facts.
  std::unordered_map<Dim, bool> naturals_;
};

inline bool is_plainly_natural(const Dim& dim, const Analyzer& facts) {
  return facts.bounds(dim).low.value_or(-1) >= 0;
}

}  // namespace supple::proofs
