// From one offset of a kernel map to the list of its pairs.
#pragma once

#include <cstdint>

#if defined(__AVX2__)
#include <immintrin.h>
#endif

namespace jaxsparse::cpu {
namespace {

#if defined(__AVX2__) && !defined(__AVX512F__)
// For each set of eight lanes, its members in order, one a byte.
struct LaneLists {
  uint64_t of[256] = {};

  constexpr LaneLists() {
    for (int set = 0; set < 256; ++set) {
      for (int lane = 7; lane >= 0; --lane) {
        if (set >> lane & 1) of[set] = of[set] << 8 | lane;
      }
    }
  }
};
constexpr LaneLists kLaneLists;
#endif

int64_t Compact(const int32_t* map, int64_t count, int64_t limit, int64_t first,
                int32_t* __restrict from, int32_t* __restrict to) {
  constexpr int64_t kRun = 64;
  int64_t i = 0, found = 0;
  for (; i + kRun <= count; i += kRun) {  // Skips padding at the speed of memory.
    int32_t all = -1;
    for (int64_t j = 0; j < kRun; ++j) all &= map[i + j];
    if (all >= 0) break;
  }
#if defined(__AVX512F__)
  const __m512i limits = _mm512_set1_epi32(limit), step = _mm512_set1_epi32(16);
  const __m512i lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
  for (__m512i places = _mm512_add_epi32(_mm512_set1_epi32(first + i), lanes); i + 16 <= count;
       i += 16, places = _mm512_add_epi32(places, step)) {
    const __m512i rows = _mm512_loadu_si512(map + i);
    const __mmask16 present = _mm512_cmplt_epu32_mask(rows, limits);
    _mm512_storeu_si512(from + found, _mm512_mask_compress_epi32(rows, present, rows));
    _mm512_storeu_si512(to + found, _mm512_mask_compress_epi32(places, present, places));
    found += __builtin_popcount(present);
  }
#elif defined(__AVX2__)
  const __m256i limits = _mm256_set1_epi32(limit), eight = _mm256_set1_epi32(8);
  for (__m256i base = _mm256_set1_epi32(first + i); i + 8 <= count; i += 8) {
    const __m256i rows = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(map + i));
    const __m256i present = _mm256_andnot_si256(rows, _mm256_cmpgt_epi32(limits, rows));
    const int set = _mm256_movemask_ps(_mm256_castsi256_ps(present));
    const __m256i lanes = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(kLaneLists.of[set]));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(from + found),
                        _mm256_permutevar8x32_epi32(rows, lanes));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to + found), _mm256_add_epi32(base, lanes));
    found += __builtin_popcount(set);
    base = _mm256_add_epi32(base, eight);
  }
#endif
  for (; i < count; ++i) {
    from[found] = map[i];
    to[found] = first + i;
    found += static_cast<uint32_t>(map[i]) < limit;
  }
  return found;
}

}  // namespace
}  // namespace jaxsparse::cpu
