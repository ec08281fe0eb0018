// Fewer page faults on fresh memory.
#pragma once

#include <cstddef>
#include <cstdint>

#if defined(__linux__)
#include <sys/mman.h>
#endif

namespace jaxsparse::cpu {

// XLA maps its working memory afresh for every run, and faulting that in 4 KiB at a time can cost a
// third of a training step. This asks Linux for huge pages under a large buffer, as NumPy does for
// its arrays. It is a hint: it changes no contents, and failure is harmless.
inline void PreferHugePages([[maybe_unused]] void* data, [[maybe_unused]] size_t bytes) {
#if defined(MADV_HUGEPAGE)
  constexpr uintptr_t kHugePage = 2 << 20;
  if (bytes < kHugePage / 8) return;
  const uintptr_t begin = reinterpret_cast<uintptr_t>(data) / kHugePage * kHugePage;
  const uintptr_t end = reinterpret_cast<uintptr_t>(data) + bytes + kHugePage - 1;
  madvise(reinterpret_cast<void*>(begin), end / kHugePage * kHugePage - begin, MADV_HUGEPAGE);
#endif
}

}  // namespace jaxsparse::cpu
