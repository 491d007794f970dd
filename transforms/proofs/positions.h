#pragma once

#include <optional>

#include "transforms/proofs/accesses.h"

/// Where a loop is split into uneven tiles, the formula for a tile's start makes offsets too
/// complex for the prover. It is easier to prove a few facts about `start + index`, and then to
/// treat that sum as an opaque symbol.
namespace supple::proofs {

/// A named start plus an index below a named count, as a row of a tile is.
struct Position {
  Dim start;
  Dim count;
  /// The access's offset, with `position_symbol()` in place of the start plus the index.
  Dim offset;
  /// What that sum is proved to be below.
  Dim limit;
};

Dim position_symbol();

/// `facts` are those at the access.
std::optional<Position> find_position(const Access& access, const Premises& facts);

}  // namespace supple::proofs
