#include "support/checksum.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace supple {

uint64_t checksum_of(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

uint64_t checksum_of(const std::function<void(const ByteSink&)>& produce) {
  XXH3_state_t hash{};
  XXH3_64bits_reset(&hash);
  produce([&](std::string_view piece) { XXH3_64bits_update(&hash, piece.data(), piece.size()); });
  return XXH3_64bits_digest(&hash);
}

}  // namespace supple
