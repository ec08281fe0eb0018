// A tile's arithmetic in float32 multiply-adds. product.h says what a unit provides.
#pragma once

#include "cuda/tile/panel.h"

namespace jaxsparse::cuda {

template <typename T>
struct Fma {
  using Input = T;
  using Stored = Float32;
  static constexpr int kArchitecture = 0, kDepth = 16;
  struct Memory {};

  // A warp has 16 rows. A thread has 4 of them, and 4 of every 32 columns.
  template <int kCols, bool kTransposed>
  class Sums {
   public:
    static __device__ uint64_t WarpRows() { return uint64_t{0xffff} << threadIdx.x / kWarp * 16; }

    template <typename A, typename B>
    __device__ void Multiply(const A& a, const B& b) {
#pragma unroll 2
      for (int depth = 0; depth < kDepth; depth += 4) {
        Vector<Float32> left[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          left[i] = kTransposed ? a.at(depth + i, row()) : a.at(row() + i, depth);
        }
#pragma unroll
        for (int k = 0; k < 4; ++k) {
#pragma unroll
          for (int g = 0; g < kGroups; ++g) {
            const Vector<Float32> right = b.at(depth + k, col(g));
#pragma unroll
            for (int i = 0; i < 16; ++i) {
              const int r = i / 4, c = i % 4;
              sums_[r][g][c] += (kTransposed ? left[k][r] : left[r][k]) * right[c];
            }
          }
        }
      }
    }

    template <typename Body>
    __device__ void ForEach(Memory&, const Body& body) const {
#pragma unroll
      for (int r = 0; r < 4; ++r) {
#pragma unroll
        for (int g = 0; g < kGroups; ++g) body(row() + r, col(g), sums_[r][g]);
      }
    }

   private:
    static constexpr int kGroups = kCols / 32;

    static __device__ int row() { return threadIdx.x / 8 * 4; }
    static __device__ int col(int group) { return group * 32 + threadIdx.x % 8 * 4; }

    float sums_[4][kGroups][4] = {};
  };
};

}  // namespace jaxsparse::cuda
