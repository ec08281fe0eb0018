// The register-blocked matrix products of the convolution and its kernel gradient.
//
// Columns are cut into panels of a few vectors. A block holds one panel of a few result rows in
// registers while it runs down the shared axis, so every sum has one fixed order.
#pragma once

#include "cpu/simd/arithmetic.h"
#include "cpu/simd/routines.h"
#include "cpu/simd/vector.h"

namespace jaxsparse::cpu {
namespace {

constexpr int kAccumulators = JAXSPARSE_REGISTERS * 3 / 4;
constexpr int kMaxPanel = JAXSPARSE_REGISTERS == 32 ? 4 : 3;
constexpr int kUsualPanel = JAXSPARSE_REGISTERS == 32 ? 4 : 2;

// More than eight row pointers do not fit the general registers.
constexpr int BlockRows(int vectors) {
  return kAccumulators / vectors < 8 ? kAccumulators / vectors : 8;
}

// The width of the next panel, when `left` vectors remain. It avoids a last panel of one vector.
JAXSPARSE_INLINE int PanelVectors(int64_t left) {
  if (left <= kMaxPanel) return left;
  return left < 2 * kUsualPanel ? (left + 1) / 2 : kUsualPanel;
}

// The height of the next block. The last two share their rows, as a short one cannot fill the
// units.
JAXSPARSE_INLINE int NextRows(int64_t left, int most) {
  if (left <= most) return left;
  return left < 2 * most ? (left + 1) / 2 : most;
}

template <int kValue>
struct Constant {
  static constexpr int value = kValue;
};

// Calls body(Constant<value>) for a value in 1..kMax.
template <int kMax, typename Body>
JAXSPARSE_INLINE void WithConstant(int value, const Body& body) {
  if (value == kMax) return body(Constant<kMax>{});
  if constexpr (kMax > 1) WithConstant<kMax - 1>(value, body);
}

// out[r] += sum over d of a(r, d) * b[d * b_step : ...], for kVectors vectors.
template <typename Math, int kRows, int kVectors, typename Factor>
JAXSPARSE_INLINE void Block(const Factor& a, const float* b, int64_t b_step, int64_t depth,
                            float* const (&out)[kRows]) {
  Vector sum[kRows][kVectors] = {};
  _Pragma("GCC unroll 4") for (int64_t d = 0; d < depth; ++d) {
    Vector panel[kVectors];
    JAXSPARSE_UNROLL
    for (int v = 0; v < kVectors; ++v) panel[v] = LoadVector(b + d * b_step + v * kLanes);
    JAXSPARSE_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const float word = a(r, d);
      JAXSPARSE_UNROLL
      for (int v = 0; v < kVectors; ++v) sum[r][v] = Math::Add(sum[r][v], word, panel[v]);
    }
  }
  JAXSPARSE_UNROLL
  for (int r = 0; r < kRows; ++r) {
    JAXSPARSE_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      float* to = out[r] + v * kLanes;
      StoreVector(to, LoadVector(to) + sum[r][v]);
    }
  }
}

// Calls body(Constant<rows>, Constant<vectors>, first row, first column) for each block of a
// [rows, cols] result, one panel after another.
template <typename Body>
JAXSPARSE_INLINE void ForEachBlock(int64_t rows, int64_t cols, const Body& body) {
  const int64_t vectors = VectorsFor(cols);
  for (int64_t v = 0, width; v < vectors; v += width) {
    width = PanelVectors(vectors - v);
    WithConstant<kMaxPanel>(width, [&](auto panel) {
      constexpr int kMost = BlockRows(panel.value);
      for (int64_t row = 0, height; row < rows; row += height) {
        height = NextRows(rows - row, kMost);
        WithConstant<kMost>(height, [&](auto block) { body(block, panel, row, v * kLanes); });
      }
    });
  }
}

template <typename Math>
void Pack(const float* kernel, int64_t stride, int64_t depth, int64_t cols, bool transposed,
          float* __restrict packed) {
  const int64_t vectors = VectorsFor(cols);
  for (int64_t v = 0, width; v < vectors; v += width) {
    width = PanelVectors(vectors - v);
    const int64_t first = v * kLanes, span = width * kLanes, real = Min(span, cols - first);
    for (int64_t d = 0; d < depth; d += Math::kFold, packed += span) {
      if (transposed) {
        for (int64_t c = 0; c < real; ++c)
          packed[c] = Math::Word(kernel + (first + c) * stride + d, 1);
      } else {
        for (int64_t c = 0; c < real; ++c)
          packed[c] = Math::Word(kernel + d * stride + first + c, stride);
      }
      for (int64_t c = real; c < span; ++c) packed[c] = 0;
    }
  }
}

template <typename Math>
void Multiply(Rows x, Pairs pairs, const float* packed, int64_t words, int64_t cols, Rows out) {
  ForEachBlock(pairs.count, cols, [=](auto block, auto panel, int64_t first, int64_t col) {
    constexpr int kRows = block.value, kVectors = panel.value;
    const float* from[kRows];
    float* to[kRows];
    JAXSPARSE_UNROLL
    for (int r = 0; r < kRows; ++r) {
      from[r] = x.data + pairs.from[first + r] * x.stride;
      to[r] = out.data + pairs.to[first + r] * out.stride + col;
      Prefetch(to[r], kVectors * kLanes);
    }
    if (col == 0) {  // The first panel is the one that finds its input rows out of cache.
      for (int64_t i = first + kRows, end = Min(pairs.count, i + kRows); i < end; ++i) {
        Prefetch(x.data + pairs.from[i] * x.stride, words);
      }
    }
    const auto factor = [&](int r, int64_t d) { return from[r][d]; };
    Block<Math, kRows, kVectors>(factor, packed + col * words, kVectors * kLanes, words, to);
  });
}

JAXSPARSE_INLINE void FetchRow(const Matrix& matrix, int64_t row) {
  const int64_t bytes = matrix.cols * (matrix.dtype == Dtype::kFloat32 ? 4 : 2);
  const char* data = static_cast<const char*>(matrix.data) + row * bytes;
  for (int64_t i = 0; i < bytes; i += kLineBytes) __builtin_prefetch(data + i, 0, 2);  // Into L2.
}

template <typename Math>
void Outer(Rows x, Rows grad, int64_t words, int64_t depth, int64_t cols, Rows out,
           const Upcoming& upcoming) {
  // Each block fetches a share of the upcoming rows, so memory works while the products do.
  const Pairs next = upcoming.pairs;
  const int64_t share = next.count * kAccumulators / (depth * VectorsFor(cols) + 1) + 1;
  int64_t fetched = 0;
  ForEachBlock(depth, cols, [&](auto block, auto panel, int64_t first, int64_t col) {
    constexpr int kRows = block.value, kVectors = panel.value;
    for (const int64_t end = Min(next.count, fetched + share); fetched < end; ++fetched) {
      FetchRow(upcoming.x, next.from[fetched]);
      FetchRow(upcoming.grad, next.to[fetched]);
    }
    float* to[kRows];
    JAXSPARSE_UNROLL
    for (int r = 0; r < kRows; ++r) {
      to[r] = out.data + (first + r) * out.stride + col;
      Prefetch(to[r], kVectors * kLanes);
    }
    const float* from = x.data + first;
    const auto factor = [=](int r, int64_t d) { return (from + d * x.stride)[r]; };
    Block<Math, kRows, kVectors>(factor, grad.data + col, grad.stride, words, to);
  });
}

}  // namespace
}  // namespace jaxsparse::cpu
