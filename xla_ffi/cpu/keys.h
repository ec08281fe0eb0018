// Coordinates as single integers that sort as the coordinates do.
#pragma once

#include <array>
#include <limits>
#include <mutex>

#include "common/call.h"
#include "cpu/pool.h"

namespace jaxsparse::cpu {

constexpr int64_t kCoordBlock = 1 << 13;  // Rows of coords in one task.

using Point = std::array<int64_t, kMaxCoordColumns>;

// An inclusive box of cells, empty at first.
struct Box {
  Point low, high;

  Box() {
    low.fill(std::numeric_limits<int64_t>::max());
    high.fill(std::numeric_limits<int64_t>::min());
  }

  bool empty() const { return low[0] > high[0]; }

  template <typename T>
  void Include(const T* point, int64_t cols) {
    for (int64_t c = 0; c < cols; ++c) {
      low[c] = std::min<int64_t>(low[c], point[c]);
      high[c] = std::max<int64_t>(high[c], point[c]);
    }
  }
};

inline Box LiveBox(const Table<int32_t>& coords, Pool& pool) {
  Box all;
  std::mutex mutex;
  pool.ForBlocks(coords.rows, kCoordBlock, [&](int64_t begin, int64_t end) {
    Box box;
    for (int64_t i = begin; i < end; ++i) {
      if (coords.row(i)[0] >= 0) box.Include(coords.row(i), coords.cols);
    }
    if (box.empty()) return;
    std::lock_guard lock(mutex);
    all.Include(box.low.data(), coords.cols);
    all.Include(box.high.data(), coords.cols);
  });
  return all;
}

// Numbers the cells of a box that is not empty, in C order. Use it only if they fit.
class Keys {
 public:
  Keys(const Box& box, int64_t cols) : low_(box.low), cols_(cols) {
    for (int64_t c = cols - 1; c >= 0 && fit_; --c) {
      step_[c] = cells_;
      fit_ = !__builtin_mul_overflow(cells_, box.high[c] - box.low[c] + 1, &cells_);
    }
  }

  bool fit() const { return fit_; }
  int64_t cells() const { return cells_; }
  int64_t step(int64_t col) const { return step_[col]; }

  template <typename T>
  int64_t operator()(const T* point) const {
    int64_t key = 0;
    for (int64_t c = 0; c < cols_; ++c) key += (point[c] - low_[c]) * step_[c];
    return key;
  }

 private:
  Point low_, step_{};
  int64_t cols_, cells_ = 1;
  bool fit_ = true;
};

template <typename A, typename B>
bool Precedes(const A* a, const B* b, int64_t cols) {
  return std::lexicographical_compare(a, a + cols, b, b + cols);
}

// Checks that an order from Sort names rows only, and returns how many live ones it starts with.
inline int64_t LivePrefix(const Table<int32_t>& coords, const Table<int32_t>& order) {
  bool valid = true;
  for (int64_t i = 0; i < order.rows; ++i) valid &= static_cast<uint32_t>(order[i]) < coords.rows;
  Require(valid, "an order names a row that does not exist");
  int64_t live = 0;
  while (live < order.rows && coords.row(order[live])[0] >= 0) ++live;
  return live;
}

}  // namespace jaxsparse::cpu
