// The vector type of the instruction set being compiled, and the three feature formats.
#pragma once

#include <cstdint>

#include "common/matrix.h"

#define JAXSPARSE_INLINE inline __attribute__((always_inline))
#define JAXSPARSE_UNROLL _Pragma("GCC unroll 16")
// Before a loop whose arrays do not overlap.
#if defined(__clang__)
#define JAXSPARSE_DISJOINT _Pragma("clang loop vectorize(assume_safety)")
#else
#define JAXSPARSE_DISJOINT _Pragma("GCC ivdep")
#endif

namespace jaxsparse::cpu {
namespace {

constexpr int kLanes = JAXSPARSE_LANES;
constexpr int kLineBytes = 64;
typedef float Vector __attribute__((vector_size(kLanes * sizeof(float))));

template <typename To, typename From>
JAXSPARSE_INLINE To Bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof(To));
  return to;
}

JAXSPARSE_INLINE Vector LoadVector(const float* from) {
  Vector vector;
  __builtin_memcpy(&vector, from, sizeof(Vector));
  return vector;
}

JAXSPARSE_INLINE void StoreVector(float* to, Vector vector) {
  __builtin_memcpy(to, &vector, sizeof(Vector));
}

// So many adjacent columns, as a vector that may be shorter than the instruction set's.
template <int kCount>
struct Run {
  static constexpr int kSize = kCount;
  typedef float Values __attribute__((vector_size(kCount * sizeof(float))));

  static JAXSPARSE_INLINE Values Load(const float* from) {
    Values values;
    __builtin_memcpy(&values, from, sizeof(values));
    return values;
  }

  static JAXSPARSE_INLINE void Store(float* to, Values values) {
    __builtin_memcpy(to, &values, sizeof(values));
  }
};

// Calls body(Run, first column) over the columns from `col` on: whole vectors, then their halves.
// A loop that the compiler vectorises would spend a narrow row's time on its own set-up.
template <int kCount = kLanes, typename Body>
JAXSPARSE_INLINE void ForEachRun(int64_t col, int64_t cols, const Body& body) {
  for (; col + kCount <= cols; col += kCount) body(Run<kCount>{}, col);
  if constexpr (kCount > 1) {
    if (col < cols) ForEachRun<kCount / 2>(col, cols, body);
  }
}

JAXSPARSE_INLINE int64_t Min(int64_t a, int64_t b) { return a < b ? a : b; }
JAXSPARSE_INLINE int64_t VectorsFor(int64_t count) { return (count + kLanes - 1) / kLanes; }

template <typename T>
JAXSPARSE_INLINE void Prefetch(const T* data, int64_t count) {
  for (int64_t i = 0; i < count; i += kLineBytes / sizeof(T)) __builtin_prefetch(data + i);
}

// Conversions are integer arithmetic without branches, which every instruction set vectorises.
// Narrowing rounds to nearest, ties to even.
struct Float32 {
  using Stored = float;
  static JAXSPARSE_INLINE float Widen(float value) { return value; }
  static JAXSPARSE_INLINE float Narrow(float value) { return value; }
};

JAXSPARSE_INLINE uint32_t Select(bool condition, uint32_t yes, uint32_t no) {
  const uint32_t mask = 0u - condition;
  return (yes & mask) | (no & ~mask);
}

struct Bfloat16 {
  using Stored = uint16_t;
  static JAXSPARSE_INLINE float Widen(uint16_t half) { return Bits<float>(uint32_t{half} << 16); }
  static JAXSPARSE_INLINE uint16_t Narrow(float value) {
    const uint32_t bits = Bits<uint32_t>(value);
    const bool nan = (bits & 0x7fffffff) > 0x7f800000;
    return Select(nan, 0x7fc0, (bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
  }
};

struct Float16 {
  using Stored = uint16_t;
  static constexpr uint32_t kRebias = (127 - 15) << 23;

  static JAXSPARSE_INLINE float Widen(uint16_t half) {
    const int32_t magnitude = half & 0x7fff;
    const uint32_t normal = (magnitude << 13) + Select(magnitude >= 0x7c00, 2 * kRebias, kRebias);
    const uint32_t tiny = Bits<uint32_t>(static_cast<float>(magnitude) * 0x1p-24f);
    return Bits<float>(Select(magnitude < 0x400, tiny, normal) | (uint32_t{half} & 0x8000) << 16);
  }

  static JAXSPARSE_INLINE uint16_t Narrow(float value) {
    const uint32_t bits = Bits<uint32_t>(value), magnitude = bits & 0x7fffffff;
    const uint32_t normal = (magnitude - kRebias + 0xfff + ((magnitude >> 13) & 1)) >> 13;
    // The last place of 0.5f is 2^-24, so this sum rounds to a float16 denormal.
    const uint32_t tiny = Bits<uint32_t>(Bits<float>(magnitude) + 0.5f) - Bits<uint32_t>(0.5f);
    const uint32_t huge = Select(magnitude > 0x7f800000, 0x7e00, 0x7c00);
    const uint32_t finite = Select(magnitude < Bits<uint32_t>(0x1p-14f), tiny, normal);
    return Select(magnitude >= Bits<uint32_t>(0x1p16f), huge, finite) | ((bits >> 16) & 0x8000);
  }
};

// Calls body(format, elements) with the matrix's format and its data in that format's type.
template <typename Body>
JAXSPARSE_INLINE void WithFormat(const Matrix& matrix, const Body& body) {
  switch (matrix.dtype) {
    case Dtype::kFloat32:
      return body(Float32{}, static_cast<float*>(matrix.data));
    case Dtype::kBfloat16:
      return body(Bfloat16{}, static_cast<uint16_t*>(matrix.data));
    case Dtype::kFloat16:
      return body(Float16{}, static_cast<uint16_t*>(matrix.data));
  }
}

}  // namespace
}  // namespace jaxsparse::cpu
