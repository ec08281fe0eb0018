// Reading rows that an index names, several at a time so that their loads overlap.
#pragma once

#include "cuda/launch.h"
#include "cuda/pack.h"

namespace jaxsparse::cuda {

struct Term {
  int32_t row;  // Or -1.
  float weight;
};

// Some terms, and one pack of each one's row: zeros where there is none.
template <typename P>
struct Terms {
  static constexpr int kSize = 4;

  Term terms[kSize];
  P values[kSize];

  // Takes the terms from `first` on, as far as they come before `end`. The list gives the `Index`
  // at a place, the `Weight` that goes with any index, and the `Row` that it names, or -1.
  template <typename List>
  __device__ Terms(const List& list, int64_t col, int64_t first, int64_t end) {
    // Past the end, the last term is read again: with a branch, each load would wait for another.
    int32_t indices[kSize];
#pragma unroll
    for (int t = 0; t < kSize; ++t) indices[t] = list.Index(std::min(first + t, end - 1));
#pragma unroll
    for (int t = 0; t < kSize; ++t) {
      terms[t].weight = list.Weight(std::min(first + t, end - 1), indices[t]);
    }
#pragma unroll
    for (int t = 0; t < kSize; ++t) {
      terms[t].row = first + t < end ? list.Row(indices[t]) : -1;
      if (terms[t].row < 0) terms[t].weight = 0;
    }
#pragma unroll
    for (int t = 0; t < kSize; ++t) {
      values[t] = P{};
      if (terms[t].row >= 0) values[t] = P::At(list.args.rows, terms[t].row, col);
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
