// Blocks in which threadIdx.x runs along a row, one pack for each thread, and threadIdx.y down
// rows.
#pragma once

#include <algorithm>

#include "cuda/launch.h"

namespace jaxsparse::cuda {

// Cuts wide rows into slices. A group is the blocks that take the slices of the same rows.
class Slices {
 public:
  Slices(int64_t cols, int pack)
      : pack_(pack),
        count_(CeilDiv(cols / pack, kMaxWidth)),
        width_(count_ == 0 ? 1 : CeilDiv(cols / pack, count_)),
        height_(kThreads / width_) {}

  dim3 threads() const { return dim3(width_, height_); }
  int64_t blocks(int64_t groups) const { return groups * count_; }
  int64_t blocks_for_rows(int64_t rows) const { return blocks(CeilDiv(rows, height_)); }

  __device__ int64_t group() const { return blockIdx.x / count_; }
  // These two may lie past the end.
  __device__ int64_t row() const { return group() * height_ + threadIdx.y; }
  __device__ int64_t col() const {
    return (int64_t{blockIdx.x % count_} * width_ + threadIdx.x) * pack_;
  }

 private:
  static constexpr int kMaxWidth = 64;

  unsigned pack_, count_, width_, height_;
};

// The simplest state that MergeDown takes.
struct Sum {
  float value;

  __device__ void Merge(Sum other) { value += other.value; }
};

template <typename State, int N>
using TreeMemory = State[N][kThreads];

// Merges the states of the threads that share a threadIdx.x, in a fixed tree, into those of the one
// with threadIdx.y == 0. The whole block calls it, once.
template <typename State, int N>
__device__ void MergeDown(State (&states)[N]) {
  auto& shared = Shared<TreeMemory<State, N>>();
  const unsigned y = threadIdx.y, thread = y * blockDim.x + threadIdx.x;
  for (unsigned height = blockDim.y; height > 1; height = (height + 1) / 2) {
    const unsigned half = (height + 1) / 2;
    if (y >= half && y < height) {
#pragma unroll
      for (int i = 0; i < N; ++i) shared[i][thread] = states[i];
    }
    __syncthreads();  // One is enough, as no slot is written twice.
    if (y + half < height) {
#pragma unroll
      for (int i = 0; i < N; ++i) states[i].Merge(shared[i][thread + half * blockDim.x]);
    }
  }
}

}  // namespace jaxsparse::cuda
