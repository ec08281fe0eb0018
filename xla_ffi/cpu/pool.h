// Parallel loops on XLA's thread pool.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <functional>

#include "xla/ffi/api/ffi.h"

namespace jaxsparse::cpu {

inline int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
inline int64_t RoundUp(int64_t a, int64_t b) { return CeilDiv(a, b) * b; }

class Pool {
 public:
  explicit Pool(xla::ffi::ThreadPool& threads) : threads_(threads) {}

  int64_t size() const { return std::max<int64_t>(1, threads_.num_threads()); }

  // Runs task(0) .. task(count - 1) in any order, and rethrows the first exception.
  void For(int64_t count, const std::function<void(int64_t)>& task);

  // Runs task(begin, end) over [0, count), in blocks that start at the multiples of `block`.
  template <typename Task>
  void ForBlocks(int64_t count, int64_t block, const Task& task) {
    For(CeilDiv(count, block),
        [&](int64_t i) { task(i * block, std::min(count, (i + 1) * block)); });
  }

  // Sets indices to -1. Unlike a loop, memset need not read the memory that it overwrites.
  void FillAbsent(int32_t* index, int64_t count) {
    ForBlocks(count, 1 << 16, [&](int64_t begin, int64_t end) {
      std::memset(index + begin, 0xff, (end - begin) * sizeof(int32_t));
    });
  }

 private:
  xla::ffi::ThreadPool& threads_;
};

}  // namespace jaxsparse::cpu
