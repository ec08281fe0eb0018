// WMMA's names for our types, and loading a fragment from shared memory.
#pragma once

#include <mma.h>

#include "cuda/pack.h"

namespace jaxsparse::cuda {

namespace wmma = nvcuda::wmma;

struct Tf32;

// For a stored type: that of a fragment's elements, and that in memory.
template <typename Stored>
struct WmmaTypes;

template <>
struct WmmaTypes<Float16> {
  using Element = __half;
  using Cell = __half;
};

#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 800
template <>
struct WmmaTypes<Bfloat16> {
  using Element = __nv_bfloat16;
  using Cell = __nv_bfloat16;
};

template <>
struct WmmaTypes<Tf32> {
  using Element = wmma::precision::tf32;
  using Cell = float;
};
#endif

struct Tf32 : Float32 {
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 800
  static __device__ Bits Narrow(float x) { return __float_as_uint(wmma::__float_to_tf32(x)); }
#endif
};

// The pitch is a multiple of 16 bytes, as the programming guide asks. The PTX manual asks for 32,
// which would put the rows in the same banks.
template <typename Fragment, typename Cell>
__device__ void LoadShared(Fragment& fragment, const Cell* first, unsigned pitch) {
  wmma::load_matrix_sync(fragment, first, pitch);
}

// For these two types nvcc forgets that the memory is shared, and bfloat16 then loses the matrix
// load. This is the instruction that it emits for the call above, with `.shared` added.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
#define JAXSPARSE_LOAD_SHARED(matrix, layout, depth, Stored, type)                                \
  inline __device__ void LoadShared(                                                              \
      wmma::fragment<wmma::matrix_##matrix, 16, 16, depth, WmmaTypes<Stored>::Element,            \
                     wmma::layout##_major>& fragment,                                             \
      const WmmaTypes<Stored>::Cell* first, unsigned pitch) {                                     \
    uint32_t words[4];                                                                            \
    static_assert(sizeof(words) == sizeof(fragment.x));                                           \
    asm volatile("wmma.load." #matrix ".sync.aligned." #layout ".m16n16k" #depth ".shared." #type \
                 " {%0, %1, %2, %3}, [%4], %5;"                                                   \
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])                 \
                 : "l"(__cvta_generic_to_shared(first)), "r"(pitch)                               \
                 : "memory");                                                                     \
    memcpy(fragment.x, words, sizeof(words));                                                     \
  }

JAXSPARSE_LOAD_SHARED(a, row, 16, Bfloat16, bf16)
JAXSPARSE_LOAD_SHARED(a, col, 16, Bfloat16, bf16)
JAXSPARSE_LOAD_SHARED(b, row, 16, Bfloat16, bf16)
JAXSPARSE_LOAD_SHARED(a, row, 8, Tf32, tf32)
JAXSPARSE_LOAD_SHARED(a, col, 8, Tf32, tf32)
JAXSPARSE_LOAD_SHARED(b, row, 8, Tf32, tf32)
#undef JAXSPARSE_LOAD_SHARED
#endif

}  // namespace jaxsparse::cuda
