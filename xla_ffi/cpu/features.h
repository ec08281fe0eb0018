// Float32 windows onto feature matrices of any format.
#pragma once

#include <limits>
#include <vector>

#include "cpu/pool.h"
#include "cpu/scratch.h"
#include "cpu/simd/routines.h"

namespace jaxsparse::cpu {

// Up to `rows` consecutive rows at a time: the matrix's own memory if it is float32, else a copy.
class RowWindow {
 public:
  RowWindow(const Routines& simd, const Matrix& matrix, int64_t rows)
      : simd_(simd),
        matrix_(matrix),
        direct_(matrix.dtype == Dtype::kFloat32),
        copy_(direct_ ? 0 : rows * matrix.cols) {}

  const float* Read(int64_t first, int64_t rows) const {
    if (!direct_) simd_.load(matrix_, first * matrix_.cols, rows * matrix_.cols, copy_.get());
    return At(first);
  }

  // Where to put the rows from `first` on; Write then makes them part of the matrix.
  float* At(int64_t first) const {
    return direct_ ? static_cast<float*>(matrix_.data) + first * matrix_.cols : copy_.get();
  }

  void Write(int64_t first, int64_t rows) const {
    if (!direct_) simd_.store(matrix_, first * matrix_.cols, rows * matrix_.cols, copy_.get());
  }

 private:
  const Routines& simd_;
  const Matrix& matrix_;
  bool direct_;
  Scratch<float> copy_;
};

inline void FillWithNan(const Routines& simd, const Matrix& matrix) {
  const std::vector<float> nans(matrix.cols, std::numeric_limits<float>::quiet_NaN());
  for (int64_t i = 0; i < matrix.rows; ++i) {
    simd.store(matrix, i * matrix.cols, matrix.cols, nans.data());
  }
}

// How many rows make about `floats` values.
inline int64_t RowsFor(int64_t floats, int64_t cols) {
  return std::max<int64_t>(1, floats / std::max<int64_t>(1, cols));
}

}  // namespace jaxsparse::cpu
