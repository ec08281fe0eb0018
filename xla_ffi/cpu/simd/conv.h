// The register-blocked matrix products of the convolution and its kernel gradient.
//
// Columns are cut into panels of a few vectors. A block holds one panel of a few result rows in
// registers while it runs down the shared axis, so every sum has one fixed order.
#pragma once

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

// out[r] += sum over d of a[r][d * a_step] * b[d * b_step : ...], for kVectors vectors.
template <int kRows, int kVectors>
JAXSPARSE_INLINE void Block(const float* const (&a)[kRows], int64_t a_step, const float* b,
                            int64_t b_step, int64_t depth, float* const (&out)[kRows]) {
  Vector sum[kRows][kVectors] = {};
  _Pragma("GCC unroll 2") for (int64_t d = 0; d < depth; ++d) {
    Vector panel[kVectors];
    JAXSPARSE_UNROLL
    for (int v = 0; v < kVectors; ++v) panel[v] = LoadVector(b + d * b_step + v * kLanes);
    JAXSPARSE_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const float scalar = a[r][d * a_step];
      JAXSPARSE_UNROLL
      for (int v = 0; v < kVectors; ++v) sum[r][v] += scalar * panel[v];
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

void Pack(const float* kernel, int64_t depth, int64_t cols, bool transposed,
          float* __restrict packed) {
  const int64_t vectors = VectorsFor(cols);
  for (int64_t v = 0, width; v < vectors; v += width) {
    width = PanelVectors(vectors - v);
    const int64_t first = v * kLanes, span = width * kLanes, real = Min(span, cols - first);
    for (int64_t d = 0; d < depth; ++d, packed += span) {
      if (transposed) {
        for (int64_t c = 0; c < real; ++c) packed[c] = kernel[(first + c) * depth + d];
      } else {
        for (int64_t c = 0; c < real; ++c) packed[c] = kernel[d * cols + first + c];
      }
      for (int64_t c = real; c < span; ++c) packed[c] = 0;
    }
  }
}

void Multiply(Rows x, Pairs pairs, const float* packed, int64_t depth, int64_t cols, Rows out) {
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
        Prefetch(x.data + pairs.from[i] * x.stride, depth);
      }
    }
    Block<kRows, kVectors>(from, 1, packed + col * depth, kVectors * kLanes, depth, to);
  });
}

void Outer(Rows x, Rows grad, int64_t count, int64_t depth, int64_t cols, Rows out) {
  ForEachBlock(depth, cols, [=](auto block, auto panel, int64_t first, int64_t col) {
    constexpr int kRows = block.value, kVectors = panel.value;
    const float* from[kRows];
    float* to[kRows];
    JAXSPARSE_UNROLL
    for (int r = 0; r < kRows; ++r) {
      from[r] = x.data + first + r;
      to[r] = out.data + (first + r) * out.stride + col;
      Prefetch(to[r], kVectors * kLanes);
    }
    Block<kRows, kVectors>(from, x.stride, grad.data + col, grad.stride, count, to);
  });
}

}  // namespace
}  // namespace jaxsparse::cpu
