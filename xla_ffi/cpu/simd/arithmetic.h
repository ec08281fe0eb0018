// The multiply-add of the convolution's products. A 32-bit word holds kFold values that follow each
// other along the summed axis, and sums are float32.
#pragma once

#include "cpu/simd/vector.h"

#if defined(__AVX512BF16__)
#include <immintrin.h>
#elif defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
#include <arm_neon.h>
#endif

namespace jaxsparse::cpu {
namespace {

struct Singles {
  static constexpr int kFold = 1;

  static JAXSPARSE_INLINE float Word(const float* values, int64_t) { return *values; }
  static JAXSPARSE_INLINE Vector Add(Vector sum, float a, Vector b) { return sum + a * b; }
};

struct Bfloat16Pairs {
  static constexpr int kFold = 2;

  // From two floats, `step` apart, that are exact in bfloat16.
  static JAXSPARSE_INLINE float Word(const float* values, int64_t step) {
    return Bits<float>(Bits<uint32_t>(values[0]) >> 16 | Bits<uint32_t>(values[step]));
  }

  static JAXSPARSE_INLINE Vector Add(Vector sum, float a, Vector b) {
    typedef uint32_t Words __attribute__((vector_size(sizeof(Vector))));
    const Words x = Words{} + Bits<uint32_t>(a), y = Bits<Words>(b);
#if defined(__AVX512BF16__)
    return _mm512_dpbf16_ps(sum, Bits<__m512bh>(x), Bits<__m512bh>(y));
#elif defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
    return vbfdotq_f32(sum, Bits<bfloat16x8_t>(x), Bits<bfloat16x8_t>(y));
#else  // What those instructions do, for the build that emulates AVX-512.
    return sum + Bits<Vector>(x >> 16 << 16) * Bits<Vector>(y >> 16 << 16) +
           Bits<Vector>(x << 16) * Bits<Vector>(y << 16);
#endif
  }
};

}  // namespace
}  // namespace jaxsparse::cpu
