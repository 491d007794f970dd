#include "vm/host/allocator.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>

#include "support/tensor.h"

namespace supple::vm {
namespace {

/// Larger blocks bypass malloc, which may keep what is freed instead of returning it to the system.
constexpr int64_t least_mapped_bytes = 128 << 10;

std::byte* map_pages(int64_t bytes) {
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return start == MAP_FAILED ? nullptr : static_cast<std::byte*>(start);
}

void* map_huge_pages(int64_t bytes) {
  bytes += -bytes & (sysconf(_SC_PAGESIZE) - 1);
  std::byte* start = map_pages(bytes + huge_page_bytes);
  if (start == nullptr) return nullptr;
  const uintptr_t before = -reinterpret_cast<uintptr_t>(start) % huge_page_bytes;
  if (before > 0) munmap(start, before);
  munmap(start + before + bytes, huge_page_bytes - before);
  // Only advice: where the system has no huge pages, the memory works all the same.
  madvise(start + before, bytes, MADV_HUGEPAGE);
  return start + before;
}

void* allocate_on_host(int64_t bytes) {
  if (bytes >= huge_page_bytes) return map_huge_pages(bytes);
  if (bytes >= least_mapped_bytes) return map_pages(bytes);
  void* block = nullptr;
  return posix_memalign(&block, tensor_alignment, bytes) == 0 ? block : nullptr;
}

void free_on_host(void* block, int64_t bytes) {
  if (bytes >= least_mapped_bytes) {
    munmap(block, bytes);
  } else {
    std::free(block);
  }
}

}  // namespace

Allocator host_allocator() { return {allocate_on_host, free_on_host}; }

}  // namespace supple::vm
