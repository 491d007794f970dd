#include "tests/vm/allocations.h"

#include <cstdlib>

std::atomic<int64_t> supple::allocations = 0;
std::atomic<int64_t> supple::deallocations = 0;

void* operator new(size_t bytes, const std::nothrow_t& /*unused*/) noexcept {
  ++supple::allocations;
  return std::malloc(bytes);
}
void* operator new(size_t bytes) {
  if (void* memory = operator new(bytes, std::nothrow)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept {
  supple::deallocations += memory != nullptr;
  std::free(memory);
}
void operator delete(void* memory, size_t /*bytes*/) noexcept { operator delete(memory); }
