// Reading, writing and adding up feature rows of any format.
#pragma once

#include "cpu/simd/routines.h"
#include "cpu/simd/vector.h"

namespace jaxsparse::cpu {
namespace {

template <typename Format>
JAXSPARSE_INLINE Vector WidenVector(Format, const typename Format::Stored* from) {
  float wide[kLanes];
  for (int lane = 0; lane < kLanes; ++lane) wide[lane] = Format::Widen(from[lane]);
  return LoadVector(wide);
}

JAXSPARSE_INLINE Vector WidenVector(Float32, const float* from) { return LoadVector(from); }

void Load(const Matrix& matrix, int64_t first, int64_t count, float* __restrict out) {
  WithFormat(matrix, [&](auto format, const auto* data) {
    for (int64_t i = 0; i < count; ++i) out[i] = format.Widen(data[first + i]);
  });
}

void Store(const Matrix& matrix, int64_t first, int64_t count, const float* __restrict values) {
  WithFormat(matrix, [&](auto format, auto* data) {
    for (int64_t i = 0; i < count; ++i) data[first + i] = format.Narrow(values[i]);
  });
}

void LoadRows(const Matrix& matrix, const int32_t* index, int64_t count, Rows out) {
  constexpr int64_t kAhead = 8;
  const int64_t cols = matrix.cols, whole = cols / kLanes * kLanes;
  WithFormat(matrix, [&](auto format, const auto* data) {
    for (int64_t i = 0; i < count; ++i) {
      if (i + kAhead < count) Prefetch(data + index[i + kAhead] * cols, cols);
      const auto* from = data + index[i] * cols;
      float* to = out.data + i * out.stride;
      for (int64_t c = 0; c < whole; c += kLanes)
        StoreVector(to + c, WidenVector(format, from + c));
      if (whole == cols) continue;
      StoreVector(to + whole, Vector{});
      for (int64_t c = whole; c < cols; ++c) to[c] = format.Widen(from[c]);
    }
  });
}

// Interleaves bfloat16 rows two by two. An odd one out is paired with zeros.
[[maybe_unused]] void LoadRowPairs(const Matrix& matrix, const int32_t* index, int64_t count,
                                   Rows out) {
  const auto* data = static_cast<const uint16_t*>(matrix.data);
  const int64_t cols = matrix.cols;
  for (int64_t i = 0; i < count; i += 2) {
    const uint16_t *low = data + index[i] * cols,
                   *high = data + index[Min(i + 1, count - 1)] * cols;
    const uint32_t keep = i + 1 < count ? 0xffff : 0;
    float* __restrict to = out.data + i / 2 * out.stride;
    for (int64_t c = 0; c < cols; ++c) to[c] = Bits<float>(low[c] | (high[c] & keep) << 16);
    for (int64_t c = cols; c < VectorsFor(cols) * kLanes; ++c) to[c] = 0;
  }
}

// Sums kVectors vectors of columns at a time in registers, and returns the first column left.
template <int kVectors, typename Format>
JAXSPARSE_INLINE int64_t SumColumns(Format format, const typename Format::Stored* data, int64_t col,
                                    int64_t cols, const int32_t* index, const float* weights,
                                    int64_t count, float* out) {
  for (; col + kVectors * kLanes <= cols; col += kVectors * kLanes) {
    Vector sum[kVectors] = {};
    for (int64_t i = 0; i < count; ++i) {
      const auto* row = data + index[i] * cols + col;
      JAXSPARSE_UNROLL
      for (int v = 0; v < kVectors; ++v)
        sum[v] += weights[i] * WidenVector(format, row + v * kLanes);
    }
    JAXSPARSE_UNROLL
    for (int v = 0; v < kVectors; ++v) StoreVector(out + col + v * kLanes, sum[v]);
  }
  return col;
}

void WeightedSum(const Matrix& matrix, const int32_t* index, const float* weights, int64_t count,
                 float* out) {
  const int64_t cols = matrix.cols;
  WithFormat(matrix, [&](auto format, const auto* data) {
    int64_t col = SumColumns<4>(format, data, 0, cols, index, weights, count, out);
    col = SumColumns<1>(format, data, col, cols, index, weights, count, out);
    ForEachRun<kLanes / 2>(col, cols, [&](auto run, int64_t c) {
      typename decltype(run)::Values sum{}, values{};
      for (int64_t i = 0; i < count; ++i) {
        const auto* row = data + index[i] * cols + c;
        for (int j = 0; j < run.kSize; ++j) values[j] = format.Widen(row[j]);
        sum += weights[i] * values;
      }
      run.Store(out + c, sum);
    });
  });
}

void KeepGreater(const float* values, int32_t row, int64_t cols, float* __restrict best,
                 int32_t* __restrict winners) {
  for (int64_t c = 0; c < cols; ++c) {
    const bool wins = (winners[c] < 0) | (!(values[c] <= best[c]) & (best[c] == best[c]));
    best[c] = Bits<float>(Select(wins, Bits<uint32_t>(values[c]), Bits<uint32_t>(best[c])));
    winners[c] = Select(wins, row, winners[c]);
  }
}

}  // namespace
}  // namespace jaxsparse::cpu
