// The inner loops of the kernels, as a table with one instance for each instruction set.
//
// Code in this folder is compiled several times with different -m flags. It therefore has internal
// linkage only and uses no standard-library template: the linker keeps one copy of such a function,
// and might keep the one that this processor cannot run.
#pragma once

#include <cstdint>

#include "common/matrix.h"

namespace jaxsparse::cpu {

// Float32 rows, `stride` floats apart.
struct Rows {
  float* data;
  int64_t stride;
};

// Pair i joins row from[i] of one matrix to row to[i] of another.
struct Pairs {
  const int32_t* from;
  const int32_t* to;
  int64_t count;
};

// The rows of x and grad that a later call will load.
struct Upcoming {
  const Matrix &x, &grad;
  Pairs pairs;
};

// The convolution's products. Their factors are 32-bit words, each of `fold` values along the
// summed axis: one float32, or two bfloat16.
struct Arithmetic {
  int64_t fold;

  // Lays out a [depth, cols] matrix (stored as [cols, depth] if transposed), whose rows are
  // `stride` apart, for `multiply`. `packed` holds depth / fold rows of cols rounded up to whole
  // vectors.
  void (*pack)(const float* kernel, int64_t stride, int64_t depth, int64_t cols, bool transposed,
               float* packed);
  // out[to] += x[from] @ packed, for each pair. Rows of out hold whole vectors.
  void (*multiply)(Rows x, Pairs pairs, const float* packed, int64_t words, int64_t cols, Rows out);

  // Gathers matrix[index[i]] for `outer`, `fold` rows into one, with zeros up to whole vectors.
  void (*load_rows)(const Matrix& matrix, const int32_t* index, int64_t count, Rows out);
  // out[depth, cols] += x[:words].T @ grad[:words]. Rows of grad and out hold whole vectors.
  void (*outer)(Rows x, Rows grad, int64_t words, int64_t depth, int64_t cols, Rows out,
                const Upcoming& upcoming);
};

// (x - center) * slope + shift for each channel, and whether ReLU comes last.
struct Affine {
  const float *center, *slope, *shift;
  bool relu;
};

// One head of one patch of attention. Rows are `stride` floats apart. That and each table's rows
// are rounded up to kRound, with zeros.
struct Head {
  static constexpr int64_t kRound = 16, kMostQueries = 64;

  const float *q, *k, *v;
  int64_t queries, keys, width, stride;
  float *columns, *scores;  // Working memory: kMostQueries floats for each column, and each key.
};

// The result's gradient, and where those of the operands go. Those of k and v are added.
struct HeadGradient {
  const float* out;
  float *q, *k, *v;
  float* scores;  // As large as the head's.
};

struct Routines {
  const char* name;
  int64_t lanes;

  // Convert `count` elements of a matrix, from flat position `first` on, to and from float32.
  void (*load)(const Matrix& matrix, int64_t first, int64_t count, float* out);
  void (*store)(const Matrix& matrix, int64_t first, int64_t count, const float* values);

  // Lists (map[i], first + i) for each map[i] in [0, limit), and returns how many there are.
  // Both lists need room for `count` entries.
  int64_t (*compact)(const int32_t* map, int64_t count, int64_t limit, int64_t first, int32_t* from,
                     int32_t* to);
  Arithmetic singles;   // For features of any format, widened to float32.
  Arithmetic bfloat16;  // The same, unless the instruction set has bfloat16 dot products.

  // sums[to] += x[from] * factors[to], channel by channel, for each pair. With a stride of 0, all
  // pairs share one row of the factors, or of the sums.
  void (*add_products)(const Matrix& x, Pairs pairs, const float* factors, int64_t factor_stride,
                       Rows sums);

  // out = sum over i of weights[i] * matrix[index[i]].
  void (*weighted_sum)(const Matrix& matrix, const int32_t* index, const float* weights,
                       int64_t count, float* out);
  // Where values beats best (NaN beats any number) or winners is still -1, records it and `row`.
  void (*keep_greater)(const float* values, int32_t row, int64_t cols, float* best,
                       int32_t* winners);

  // Over the rows of x[:count] that the mask selects, adds x - center to sum and its square to
  // squares. With `more`, it also fetches the next `count` rows into the cache.
  void (*deviations)(const float* x, const uint8_t* mask, int64_t count, int64_t cols,
                     const float* center, float* sum, float* squares, bool more);
  // Likewise adds grad * (x - center) to products and grad to sum, where the gate, if any, is open.
  void (*products)(const float* grad, const float* x, const uint8_t* mask, int64_t count,
                   int64_t cols, const float* center, const float* gate, float* products,
                   float* sum);
  // Maps the rows of x[:count] that the mask selects to out, which may be x, adding any residual
  // before the ReLU. The others become zero.
  void (*affine)(const Affine& map, const uint8_t* mask, int64_t count, int64_t cols,
                 const float* residual, int64_t residual_stride, Rows x, Rows out);

  void (*attend)(const Head& head, float* out);
  void (*attend_back)(const Head& head, const HeadGradient& grad);
};

}  // namespace jaxsparse::cpu
