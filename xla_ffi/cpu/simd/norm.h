// The passes of batch norm. The compiler vectorises the loops over channels.
#pragma once

#include "cpu/simd/routines.h"
#include "cpu/simd/vector.h"

namespace jaxsparse::cpu {
namespace {

void Deviations(const float* x, const uint8_t* mask, int64_t count, int64_t cols,
                const float* center, float* __restrict sum, float* __restrict squares, bool more) {
  for (int64_t i = 0; i < count; ++i, x += cols) {
    if (more) Prefetch(x + count * cols, cols);
    if (!mask[i]) continue;
    for (int64_t c = 0; c < cols; ++c) {
      const float deviation = x[c] - center[c];
      sum[c] += deviation;
      squares[c] += deviation * deviation;
    }
  }
}

void Products(const float* grad, const float* x, const uint8_t* mask, int64_t count, int64_t cols,
              const float* center, const float* gate, float* __restrict products,
              float* __restrict sum) {
  for (int64_t i = 0; i < count; ++i, grad += cols, x += cols) {
    if (!mask[i]) continue;
    for (int64_t c = 0; c < cols; ++c) {
      const float deviation = x[c] - center[c];
      const bool shut = gate && deviation * gate[c] <= -gate[cols + c];
      products[c] += Bits<float>(Select(shut, 0, Bits<uint32_t>(grad[c] * deviation)));
      sum[c] += Bits<float>(Select(shut, 0, Bits<uint32_t>(grad[c])));
    }
  }
}

void ApplyAffine(const Affine& map, const uint8_t* mask, int64_t count, int64_t cols,
                 const float* residual, int64_t residual_stride, Rows x, Rows out) {
  const float *center = map.center, *slope = map.slope, *shift = map.shift;
  const float floor = map.relu ? 0 : -__builtin_inff();
  for (int64_t i = 0; i < count; ++i) {
    const float* from = x.data + i * x.stride;
    float* to = out.data + i * out.stride;
    const bool live = mask[i];
    ForEachRun(0, cols, [=](auto run, int64_t c) {
      const typename decltype(run)::Values zeros{};
      if (!live) return run.Store(to + c, zeros);
      auto y = (run.Load(from + c) - run.Load(center + c)) * run.Load(slope + c);
      y += run.Load(shift + c);
      if (residual) y += run.Load(residual + i * residual_stride + c);
      run.Store(to + c, y < floor ? zeros : y);  // NaN stays.
    });
  }
}

}  // namespace
}  // namespace jaxsparse::cpu
