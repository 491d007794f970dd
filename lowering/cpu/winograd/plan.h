#pragma once

#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "ir/ops/core.h"
#include "transforms/analysis/access.h"
#include "transforms/analysis/contractions.h"
#include "transforms/size_hints.h"

/// Where Winograd's algorithm applies, and which of its forms costs least.
namespace supple::winograd {

/// A result's axis along which the rows slide by one with each tap.
struct Slide {
  int64_t axis;
  size_t tap;  ///< which of the sum's indices
  int64_t taps;
};

struct Convolution {
  Contraction contraction;
  std::vector<Slide> slides;
  /// The sum's other indices.
  Index depth;
  Shape depth_extents;
};

/// Finds a contraction with constant columns whose rows depend on an axis and a tap only through
/// their sum.
std::optional<Convolution> match_convolution(const ops::Compute& compute, const Sources& sources);
/// Why that found nothing. It is empty unless `compute` is a convolution with 3 or 5 taps.
std::string_view why_no_match(const ops::Compute& compute, const Sources& sources);

/// Whether a branch takes the direct form at sizes that don't suit the tiles.
enum class Branch : uint8_t { Never, WithManyWeights, Always };

struct Choice {
  int64_t size;  ///< of the transforms
  Branch branch;
};

/// By the address of the weights that gain from transforms. All uses of one tensor, as those of
/// buckets are, take one size and so share the transformed weights.
using Plan = std::unordered_map<const std::byte*, Choice>;
Plan make_plan(const Block& body, const SizeHints& hints);

/// Whether transforms of that size give several results along each slide.
bool has_tiles(const Convolution& convolution, int64_t size);

/// When the direct form wins: the rows are so few that fetching the weights outlasts the
/// arithmetic, or they leave the tiles mostly empty.
Cond suits_direct_form(const Convolution& convolution, const Shape& shape, const Choice& choice);

}  // namespace supple::winograd
