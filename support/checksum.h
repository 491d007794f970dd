#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "support/host/file.h"

namespace supple {

/// XXH3, of 64 bits.
uint64_t checksum_of(std::string_view bytes);
/// That of the pieces which `produce` gives to its sink, joined.
uint64_t checksum_of(const std::function<void(const ByteSink&)>& produce);

}  // namespace supple
