// The convolution's tiles, for the handlers with and without an epilogue.
#pragma once

#include <functional>
#include <numeric>
#include <vector>

#include "common/conv.h"
#include "cpu/features.h"
#include "cpu/pairs.h"

namespace jaxsparse::cpu {

// Calls body(chunk, next chunk) on equal parts of the pairs, none longer than `most`.
template <typename Body>
void ForEachChunk(Pairs pairs, int64_t most, const Body& body) {
  if (pairs.count == 0) return;
  const int64_t size = CeilDiv(pairs.count, CeilDiv(pairs.count, most));
  const auto chunk = [&](int64_t i) {
    i = std::min(i, pairs.count);
    return Pairs{pairs.from + i, pairs.to + i, std::min(size, pairs.count - i)};
  };
  for (int64_t i = 0; i < pairs.count; i += size) body(chunk(i), chunk(i + size));
}

// An odd number of cache lines, so that a column of a buffer spreads over all the cache's sets.
inline int64_t BufferStride(int64_t cols) { return (CeilDiv(cols, 16) | 1) * 16; }

// Writes runs of `cols` values, from the matrix's run `first` on. In `sums`, each run takes up
// whole vectors.
inline void StoreRuns(const Routines& simd, const Matrix& matrix, int64_t first, int64_t count,
                      int64_t cols, const float* sums) {
  const int64_t width = RoundUp(cols, simd.lanes);
  if (width == cols) return simd.store(matrix, first * cols, count * cols, sums);
  for (int64_t i = 0; i < count; ++i)
    simd.store(matrix, (first + i) * cols, cols, sums + i * width);
}

// Forward pass and input gradient. A task owns a tile of output rows and adds one offset after
// another, so neither the tile size nor the thread count changes a bit of the result.
class Convolution {
 public:
  Convolution(const Conv& args, const Routines& simd)
      : args_(args),
        simd_(simd),
        groups_(args.groups),
        depth_(args.x.cols / groups_),
        // A run of an odd length does not split into pairs.
        math_(args.x.dtype == Dtype::kBfloat16 && depth_ % 2 == 0 ? simd.bfloat16 : simd.singles),
        words_(depth_ / math_.fold),
        cols_(args.out.cols / groups_),
        width_(RoundUp(cols_, simd.lanes)),
        chunk_(std::clamp<int64_t>(RowsFor(kChunkFloats, groups_ * words_), 48, 256)),
        packed_(args.map.rows * groups_ * words_ * width_) {}

  // Called with the float32 sums of each tile, from its first row on, while they are in the cache.
  // It writes the results, whose groups also lie `stride / groups` apart.
  using Finish = std::function<void(int64_t first, int64_t rows, Rows sums, Rows results)>;

  void Run(Pool& pool, const Finish& finish = {}) const {
    pool.ForBlocks(args_.map.rows, RowsFor(1 << 15, depth_ * args_.out.cols),
                   [&](int64_t begin, int64_t end) { Pack(begin, end); });
    const int64_t share = CeilDiv(args_.out.rows, 4 * pool.size());
    pool.ForBlocks(args_.out.rows, std::clamp<int64_t>(share, 128, kTileRows),
                   [&](int64_t begin, int64_t end) { Tile(begin, end - begin, finish); });
  }

 private:
  static constexpr int64_t kTileRows = 1024;
  // Input rows are read once for each panel, so a chunk of them should stay in L2.
  static constexpr int64_t kChunkFloats = 1 << 15;

  float* Packed(int64_t offset, int64_t group) const {
    return packed_.get() + (offset * groups_ + group) * words_ * width_;
  }

  void Pack(int64_t begin, int64_t end) const {
    const int64_t rows = args_.transposed ? cols_ : depth_, stride = args_.kernel.cols;
    const RowWindow kernel(simd_, args_.kernel, rows);
    for (int64_t k = begin; k < end; ++k) {
      const float* weights = kernel.Read(args_.matrix_of(k) * rows, rows);
      for (int64_t g = 0; g < groups_; ++g) {
        math_.pack(weights + g * (stride / groups_), stride, depth_, cols_, args_.transposed,
                   Packed(k, g));
      }
    }
  }

  void Tile(int64_t first, int64_t rows, const Finish& finish) const {
    const bool float32 = args_.x.dtype == Dtype::kFloat32, in_place = float32 && width_ == cols_;
    const int64_t stride = groups_ * width_;
    const Scratch<float> buffer(in_place ? 0 : rows * stride);
    float* out = in_place ? static_cast<float*>(args_.out.data) + first * stride : buffer.get();
    std::fill_n(out, rows * stride, 0.0f);

    const bool widen = !float32 && math_.fold == 1;
    const Scratch<float> widened(widen ? chunk_ * BufferStride(args_.x.cols) : 0);
    const Rows x = widen ? Rows{widened.get(), BufferStride(args_.x.cols)}
                         : Rows{static_cast<float*>(args_.x.data), groups_ * words_};
    std::vector<int32_t> identity(widen ? chunk_ : 0);
    std::iota(identity.begin(), identity.end(), 0);

    ForEachOffset(simd_, args_.map, args_.x.rows, first, rows, [&](int64_t k, Pairs pairs) {
      ForEachChunk(pairs, chunk_, [&](Pairs chunk, Pairs) {
        if (widen) {
          math_.load_rows(args_.x, chunk.from, chunk.count, x);
          chunk.from = identity.data();
        }
        for (int64_t g = 0; g < groups_; ++g) {
          math_.multiply({x.data + g * words_, x.stride}, chunk, Packed(k, g), words_, cols_,
                         {out + g * width_, stride});
        }
      });
    });
    if (finish && float32) {
      const int64_t cols = args_.out.cols;
      float* results = static_cast<float*>(args_.out.data) + first * cols;
      return finish(first, rows, {out, stride}, {results, cols});
    }
    if (finish) finish(first, rows, {out, stride}, {out, stride});
    if (!in_place) StoreRuns(simd_, args_.out, first * groups_, rows * groups_, cols_, out);
  }

  const Conv& args_;
  const Routines& simd_;
  const int64_t groups_, depth_;  // This depth and all the sizes below are one group's.
  const Arithmetic& math_;
  const int64_t words_, cols_, width_, chunk_;
  const Scratch<float> packed_;
};

}  // namespace jaxsparse::cpu
