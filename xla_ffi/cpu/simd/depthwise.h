// The channel-by-channel products of the depthwise convolution and its kernel gradient. The
// compiler vectorises the loops over channels.
#pragma once

#include "cpu/simd/routines.h"
#include "cpu/simd/vector.h"

namespace jaxsparse::cpu {
namespace {

void AddProducts(const Matrix& x, Pairs pairs, const float* factors, int64_t factor_stride,
                 Rows sums) {
  constexpr int64_t kAhead = 4;
  const int64_t cols = x.cols;
  WithFormat(x, [&](auto format, const auto* data) {
    for (int64_t i = 0; i < pairs.count; ++i) {
      if (i + kAhead < pairs.count) Prefetch(data + pairs.from[i + kAhead] * cols, cols);
      const auto* from = data + pairs.from[i] * cols;
      const float* factor = factors + pairs.to[i] * factor_stride;
      float* sum = sums.data + pairs.to[i] * sums.stride;
      JAXSPARSE_DISJOINT
      for (int64_t c = 0; c < cols; ++c) sum[c] += format.Widen(from[c]) * factor[c];
    }
  });
}

}  // namespace
}  // namespace jaxsparse::cpu
