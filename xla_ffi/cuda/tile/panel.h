// A piece of a matrix on its way through registers into shared memory.
#pragma once

#include "cuda/launch.h"
#include "cuda/pack.h"

namespace jaxsparse::cuda {

constexpr int kTileRows = 64;
constexpr int kTileThreads = 4 * kWarp;
// Left to itself, ptxas spills registers to make room for more blocks.
constexpr int kResidentTiles = 2;

// The same memory with a row for each group of channels: group g of row r is row r * groups + g.
constexpr Matrix SplitRows(const Matrix& matrix, int64_t groups) {
  return {matrix.data, matrix.dtype, matrix.rows * groups, matrix.cols / groups};
}

// It holds T, and stores Stored. kPadding entries after each row spread the rows over the banks.
template <typename T, typename Stored, int kRows, int kCols, int kPadding>
class Panel {
 public:
  struct alignas(32) Memory {
    static constexpr int kPitch = kCols + kPadding;
    typename Stored::Bits cells[kRows][kPitch];

    __device__ const Vector<Stored>& at(int row, int col) const {
      return *reinterpret_cast<const Vector<Stored>*>(&cells[row][col]);
    }
    __device__ Vector<Stored>& at(int row, int col) {
      return *reinterpret_cast<Vector<Stored>*>(&cells[row][col]);
    }
  };

  // Row r is the matrix's row_of(r) from first_col on, or zeros where that is negative.
  template <typename RowOf>
  __device__ void Fetch(const Matrix& matrix, int64_t first_col, const RowOf& row_of) {
    const auto fetch = [&](const auto& load) {
      ForOwnVectors([&](int i, int row, int col) {
        const int64_t source = row_of(row);
        vectors_[i] = Vector<T>{};
        if (source >= 0 && first_col + col < matrix.cols)
          vectors_[i] = load(source, first_col + col);
      });
    };
    // One branch for all the loads, so that none stands between them.
    if (Vector<T>::Fits(matrix)) {
      fetch([&](int64_t row, int64_t col) { return Vector<T>::At(matrix, row, col); });
    } else {
      fetch([&](int64_t row, int64_t col) { return Vector<T>::Gathered(matrix, row, col); });
    }
  }

  __device__ void Store(Memory& memory) const {
    ForOwnVectors([&](int i, int row, int col) {
      if constexpr (std::is_same_v<T, Stored>) {
        memory.at(row, col) = vectors_[i];
      } else {
#pragma unroll
        for (int first = 0; first < kSize; first += Vector<Stored>::kSize) {
          memory.at(row, col + first) =
              Vector<Stored>::Of([&](int j) { return vectors_[i][first + j]; });
        }
      }
    });
  }

 private:
  static constexpr int kSize = Vector<T>::kSize, kPerRow = kCols / kSize;
  static constexpr int kAll = kRows * kPerRow, kOwn = CeilDiv(kAll, kTileThreads);

  template <typename Body>
  static __device__ void ForOwnVectors(const Body& body) {
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      const unsigned number = i * kTileThreads + threadIdx.x;
      if (kAll % kTileThreads == 0 || number < kAll) {
        body(i, number / kPerRow, number % kPerRow * kSize);
      }
    }
  }

  Vector<T> vectors_[kOwn];
};

}  // namespace jaxsparse::cuda
