#include "vm/memory/updates.h"

#include <cstring>

#include "support/error.h"

namespace supple::vm {
namespace {

/// Neighbouring bytes of a tensor. In a log, their old values follow it.
struct Stretch {
  int64_t start;
  int64_t bytes;
};

/// Calls `visit` with each stretch that updates replace, and with those updates.
template <class Visit>
void for_each_stretch(const Updates& updates, const Visit& visit) {
  const auto& [offsets, elements, size] = updates;
  for (int64_t first = 0, end = 1; first < std::ssize(offsets); first = end++) {
    if (offsets[first] < 0) continue;
    while (end < std::ssize(offsets) && offsets[end] == offsets[end - 1] + 1) ++end;
    visit(Stretch{offsets[first] * size, (end - first) * size}, elements + first * size);
  }
}

}  // namespace

void Updates::check(int64_t tensor_bytes) const {
  const int64_t size = tensor_bytes / element_bytes;
  for (const int64_t offset : offsets) {
    if (offset >= size) fail("index {} is out of range for size {}", offset, size);
  }
}

void Updates::apply(std::byte* tensor) const {
  for_each_stretch(*this, [&](const Stretch& stretch, const std::byte* values) {
    std::memcpy(tensor + stretch.start, values, stretch.bytes);
  });
}

int64_t Updates::log_bytes() const {
  int64_t bytes = 0;
  for_each_stretch(*this, [&](const Stretch& stretch, const std::byte* /*values*/) {
    bytes += int64_t{sizeof stretch} + stretch.bytes;
  });
  return bytes;
}

void Updates::save(const std::byte* tensor, std::byte* log) const {
  for_each_stretch(*this, [&](const Stretch& stretch, const std::byte* /*values*/) {
    std::memcpy(log, &stretch, sizeof stretch);
    std::memcpy(log + sizeof stretch, tensor + stretch.start, stretch.bytes);
    log += sizeof stretch + stretch.bytes;
  });
}

void Updates::restore(std::byte* tensor, std::span<const std::byte> log) {
  while (!log.empty()) {
    Stretch stretch{};
    std::memcpy(&stretch, log.data(), sizeof stretch);
    std::memcpy(tensor + stretch.start, log.data() + sizeof stretch, stretch.bytes);
    log = log.subspan(sizeof stretch + stretch.bytes);
  }
}

}  // namespace supple::vm
