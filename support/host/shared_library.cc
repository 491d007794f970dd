#include "support/host/shared_library.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <span>

namespace supple {
namespace {

/// Not memcpy, which a sanitizer would stop at the gaps that it leaves between variables.
[[gnu::no_sanitize_address]] void copy_words(volatile uint64_t* to, const uint64_t* from,
                                             size_t bytes) {
  for (size_t i = 0; i < bytes / sizeof(uint64_t); ++i) to[i] = from[i];
}

/// Where the system forbids code that has no file, the pages stay as they are.
void replace_by_copy(void* pages, size_t bytes, int protection) {
  void* copy = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (copy == MAP_FAILED) return;
  copy_words(static_cast<uint64_t*>(copy), static_cast<const uint64_t*>(pages), bytes);
  if (mprotect(copy, bytes, protection) != 0 ||
      mremap(copy, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, pages) == MAP_FAILED) {
    munmap(copy, bytes);
  }
}

std::span<const ElfW(Phdr)> segments_at(uintptr_t base) {
  dl_phdr_info wanted{.dlpi_addr = base};
  auto visit = [](dl_phdr_info* each, size_t /*size*/, void* result) {
    auto* found = static_cast<dl_phdr_info*>(result);
    if (each->dlpi_addr == found->dlpi_addr) *found = *each;
    return 0;
  };
  dl_iterate_phdr(visit, &wanted);
  return {wanted.dlpi_phdr, wanted.dlpi_phnum};
}

}  // namespace

void detach_from_file(void* library) {
  link_map* map = nullptr;
  dlinfo(library, RTLD_DI_LINKMAP, static_cast<void*>(&map));
  const auto page = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
  // The entry for what is read-only after relocation comes after the segment that holds it.
  for (const ElfW(Phdr) & segment : segments_at(map->l_addr)) {
    const uintptr_t start = (map->l_addr + segment.p_vaddr) & -page;
    const uintptr_t end = map->l_addr + segment.p_vaddr + segment.p_filesz;
    auto* pages = reinterpret_cast<void*>(start);
    if (segment.p_type == PT_GNU_RELRO) mprotect(pages, (end & -page) - start, PROT_READ);
    if (segment.p_type != PT_LOAD) continue;
    replace_by_copy(pages, ((end + page - 1) & -page) - start,
                    PROT_READ | ((segment.p_flags & PF_W) != 0 ? PROT_WRITE : 0) |
                        ((segment.p_flags & PF_X) != 0 ? PROT_EXEC : 0));
  }
}

}  // namespace supple
