// A view of feature rows. Plain data, so that vector routines and device code can take it.
#pragma once

#include <cstdint>

namespace jaxsparse {

enum class Dtype { kFloat32, kBfloat16, kFloat16 };

// Row-major and dense.
struct Matrix {
  void* data;
  Dtype dtype;
  int64_t rows;
  int64_t cols;

  constexpr int64_t row_bytes() const { return cols * (dtype == Dtype::kFloat32 ? 4 : 2); }
};

// Batch index and up to four spatial axes.
constexpr int kMaxCoordColumns = 5;

}  // namespace jaxsparse
