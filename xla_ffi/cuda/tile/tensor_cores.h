// A tile's arithmetic on tensor cores, with float32 sums. product.h says what a unit provides.
//
// It uses the WMMA interface and never looks into a fragment, so it relies on no register layout.
#pragma once

#include "cuda/tile/fragments.h"
#include "cuda/tile/panel.h"

namespace jaxsparse::cuda {

template <typename T>
struct TensorCores {
  using Input = T;
  using Stored = std::conditional_t<std::is_same_v<T, Float32>, Tf32, T>;
  static constexpr int kArchitecture = std::is_same_v<T, Float16> ? 70 : 80;
  static constexpr int kSide = 16, kStep = 32 / sizeof(typename T::Bits), kDepth = 2 * kStep;

  // Results leave their fragments through here, one at a time for each warp.
  struct alignas(32) Memory {
    static constexpr int kPitch = kSide + 4;
    float results[kTileThreads / kWarp][kSide][kPitch];
  };

  // A warp has a quarter of the tile: half of the rows and half of the columns.
  template <int kCols, bool kTransposed>
  class Sums {
   public:
    __device__ Sums() {
#pragma unroll
      for (int i = 0; i < kDown * kAcross; ++i) {
        wmma::fill_fragment(sums_[i / kAcross][i % kAcross], 0.0f);
      }
    }

    static __device__ uint64_t WarpRows() { return uint64_t{0xffffffff} << row(0); }

    template <typename A, typename B>
    __device__ void Multiply(const A& a, const B& b) {
#pragma unroll
      for (int depth = 0; depth < kDepth; depth += kStep) {
        Left left[kDown];
#pragma unroll
        for (int i = 0; i < kDown; ++i) {
          const auto* first = kTransposed ? &a.cells[depth][row(i)] : &a.cells[row(i)][depth];
          LoadShared(left[i], reinterpret_cast<const Cell*>(first), A::kPitch);
        }
#pragma unroll
        for (int j = 0; j < kAcross; ++j) {
          Right right;
          LoadShared(right, reinterpret_cast<const Cell*>(&b.cells[depth][col(j)]), B::kPitch);
#pragma unroll
          for (int i = 0; i < kDown; ++i) wmma::mma_sync(sums_[i][j], left[i], right, sums_[i][j]);
        }
      }
    }

    template <typename Body>
    __device__ void ForEach(Memory& memory, const Body& body) const {
      auto& results = memory.results[threadIdx.x / kWarp];
#pragma unroll
      for (int i = 0; i < kDown * kAcross; ++i) {
        wmma::store_matrix_sync(&results[0][0], sums_[i / kAcross][i % kAcross], Memory::kPitch,
                                wmma::mem_row_major);
        __syncwarp();
#pragma unroll 1
        for (int r = threadIdx.x % kWarp / 4; r < kSide; r += kWarp / 4) {
          const int c = threadIdx.x % 4 * 4;
          body(row(i / kAcross) + r, col(i % kAcross) + c, &results[r][c]);
        }
        __syncwarp();
      }
    }

   private:
    static constexpr int kDown = kTileRows / 2 / kSide, kAcross = kCols / 2 / kSide;
    using Element = typename WmmaTypes<Stored>::Element;
    using Cell = typename WmmaTypes<Stored>::Cell;
    using Left = wmma::fragment<wmma::matrix_a, kSide, kSide, kStep, Element,
                                std::conditional_t<kTransposed, wmma::col_major, wmma::row_major>>;
    using Right = wmma::fragment<wmma::matrix_b, kSide, kSide, kStep, Element, wmma::row_major>;

    static __device__ int row(int i) { return (threadIdx.x / kWarp / 2 * kDown + i) * kSide; }
    static __device__ int col(int j) { return (threadIdx.x / kWarp % 2 * kAcross + j) * kSide; }

    wmma::fragment<wmma::accumulator, kSide, kSide, kStep, float> sums_[kDown][kAcross];
  };
};

}  // namespace jaxsparse::cuda
