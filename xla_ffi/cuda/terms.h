// Reading rows that an index names, several at a time so that their loads overlap.
#pragma once

#include "cuda/launch.h"
#include "cuda/pack.h"

namespace jaxsparse::cuda {

struct Term {
  int32_t row = -1;  // Or none.
  float weight = 0;
};

// Some terms, and one pack of each one's row: zeros where there is none.
template <typename P>
struct Terms {
  static constexpr int kSize = 4;

  Term terms[kSize];
  P values[kSize];

  // Takes find(first), find(first + 1), ... as far as they come before end.
  template <typename Find>
  __device__ Terms(const Matrix& rows, int64_t col, int64_t first, int64_t end, const Find& find) {
#pragma unroll
    for (int t = 0; t < kSize; ++t) terms[t] = first + t < end ? find(first + t) : Term{};
#pragma unroll
    for (int t = 0; t < kSize; ++t) {
      values[t] = P{};
      if (terms[t].row >= 0) values[t] = P::At(rows, terms[t].row, col);
    }
  }

  __device__ float WeightedSum(int i) const {
    float sum = 0;
#pragma unroll
    for (int t = 0; t < kSize; ++t) sum += terms[t].weight * values[t][i];
    return sum;
  }
};

}  // namespace jaxsparse::cuda
