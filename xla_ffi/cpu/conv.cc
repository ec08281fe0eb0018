#include "common/conv.h"

#include <numeric>

#include "cpu/features.h"
#include "cpu/handler.h"
#include "cpu/isa.h"

namespace jaxsparse::cpu {
namespace {

// The pairs of one offset, for a range of output rows.
class PairList {
 public:
  explicit PairList(int64_t capacity) : from_(capacity), to_(capacity) {}

  // Entries of the map outside [0, limit) count as absent. Outputs are numbered from `first`.
  Pairs Fill(const Routines& simd, const int32_t* map, int64_t count, int64_t limit,
             int64_t first) {
    return {from_.get(), to_.get(), simd.compact(map, count, limit, first, from_.get(), to_.get())};
  }

 private:
  Scratch<int32_t> from_, to_;
};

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
int64_t BufferStride(int64_t cols) { return (CeilDiv(cols, 16) | 1) * 16; }

// Forward pass and input gradient. A task owns a tile of output rows and adds one offset after
// another, so neither the tile size nor the thread count changes a bit of the result.
class Convolution {
 public:
  Convolution(const Conv& args, const Routines& simd)
      : args_(args),
        simd_(simd),
        // A row of an odd length does not split into pairs.
        math_(args.x.dtype == Dtype::kBfloat16 && args.x.cols % 2 == 0 ? simd.bfloat16
                                                                       : simd.singles),
        depth_(args.x.cols),
        words_(depth_ / math_.fold),
        cols_(args.out.cols),
        width_(RoundUp(cols_, simd.lanes)),
        chunk_(std::clamp<int64_t>(RowsFor(kChunkFloats, words_), 48, 256)),
        packed_(args.map.rows * words_ * width_) {}

  void Run(Pool& pool) const {
    pool.ForBlocks(args_.map.rows, RowsFor(1 << 15, depth_ * cols_),
                   [&](int64_t begin, int64_t end) { Pack(begin, end); });
    const int64_t share = CeilDiv(args_.out.rows, 4 * pool.size());
    pool.ForBlocks(args_.out.rows, std::clamp<int64_t>(share, 128, kTileRows),
                   [&](int64_t begin, int64_t end) { Tile(begin, end - begin); });
  }

 private:
  static constexpr int64_t kTileRows = 1024;
  // Input rows are read once for each panel, so a chunk of them should stay in L2.
  static constexpr int64_t kChunkFloats = 1 << 15;

  float* Packed(int64_t offset) const { return packed_.get() + offset * words_ * width_; }

  void Pack(int64_t begin, int64_t end) const {
    const int64_t rows = args_.transposed ? cols_ : depth_;
    const RowWindow kernel(simd_, args_.kernel, rows);
    for (int64_t k = begin; k < end; ++k) {
      math_.pack(kernel.Read(k * rows, rows), depth_, cols_, args_.transposed, Packed(k));
    }
  }

  void Tile(int64_t first, int64_t rows) const {
    const bool float32 = args_.x.dtype == Dtype::kFloat32, in_place = float32 && width_ == cols_;
    const Scratch<float> buffer(in_place ? 0 : rows * width_);
    const Rows out{in_place ? static_cast<float*>(args_.out.data) + first * cols_ : buffer.get(),
                   width_};
    std::fill_n(out.data, rows * width_, 0.0f);

    const bool widen = !float32 && math_.fold == 1;
    const Scratch<float> widened(widen ? chunk_ * BufferStride(depth_) : 0);
    const Rows x = widen ? Rows{widened.get(), BufferStride(depth_)}
                         : Rows{static_cast<float*>(args_.x.data), words_};
    std::vector<int32_t> identity(widen ? chunk_ : 0);
    std::iota(identity.begin(), identity.end(), 0);

    PairList list(rows);
    for (int64_t k = 0; k < args_.map.rows; ++k) {
      const Pairs pairs = list.Fill(simd_, args_.map.row(k) + first, rows, args_.x.rows, 0);
      for (int64_t i = 0; i < rows && k + 1 < args_.map.rows; i += 16) {
        __builtin_prefetch(args_.map.row(k + 1) + first + i, 0, 2);
      }
      ForEachChunk(pairs, chunk_, [&](Pairs chunk, Pairs) {
        if (widen) {
          math_.load_rows(args_.x, chunk.from, chunk.count, x);
          chunk.from = identity.data();
        }
        math_.multiply(x, chunk, Packed(k), words_, cols_, out);
      });
    }
    if (in_place) return;
    for (int64_t i = 0; i < rows; ++i) {
      simd_.store(args_.out, (first + i) * cols_, cols_, out.data + i * width_);
    }
  }

  const Conv& args_;
  const Routines& simd_;
  const Arithmetic& math_;
  const int64_t depth_, words_, cols_, width_, chunk_;
  const Scratch<float> packed_;
};

// A task sums one offset over one part of the rows, and the parts are then added in order. The
// number of parts follows from the shapes alone, never from the thread count.
class KernelGradient {
 public:
  KernelGradient(const ConvKernelGrad& args, const Routines& simd)
      : args_(args),
        simd_(simd),
        math_(args.x.dtype == Dtype::kBfloat16 ? simd.bfloat16 : simd.singles),
        depth_(args.x.cols),
        cols_(args.grad.cols),
        width_(RoundUp(cols_, simd.lanes)),
        part_size_(args.out.rows * width_),
        parts_(
            std::clamp<int64_t>(args.grad.rows / kPartRows, 1, RowsFor(kPartFloats, part_size_))),
        partial_(parts_ * part_size_) {}

  void Run(Pool& pool) const {
    const int64_t offsets = args_.map.rows;
    pool.For(parts_ * offsets, [&](int64_t task) { Sum(task / offsets, task % offsets); });
    pool.ForBlocks(args_.out.rows, RowsFor(1 << 16, parts_ * width_),
                   [&](int64_t begin, int64_t end) { Merge(begin, end); });
  }

 private:
  static constexpr int64_t kPartRows = 4096;
  static constexpr int64_t kPartFloats = 1 << 22;  // All the partial sums together.
  static constexpr int64_t kScanRows = 8192;
  static constexpr int64_t kChunk = 128;

  void Sum(int64_t part, int64_t offset) const {
    const Rows out{partial_.get() + part * part_size_ + offset * depth_ * width_, width_};
    std::fill_n(out.data, depth_ * width_, 0.0f);
    const int64_t x_stride = BufferStride(depth_), grad_stride = BufferStride(cols_);
    const Scratch<float> buffer(kChunk * (x_stride + grad_stride));
    const Rows x{buffer.get(), x_stride}, grad{buffer.get() + kChunk * x_stride, grad_stride};

    PairList list(kScanRows);
    const int64_t end = args_.grad.rows * (part + 1) / parts_;
    for (int64_t first = args_.grad.rows * part / parts_; first < end; first += kScanRows) {
      const Pairs pairs = list.Fill(simd_, args_.map.row(offset) + first,
                                    std::min(kScanRows, end - first), args_.x.rows, first);
      ForEachChunk(pairs, kChunk * math_.fold, [&](Pairs chunk, Pairs next) {
        math_.load_rows(args_.x, chunk.from, chunk.count, x);
        math_.load_rows(args_.grad, chunk.to, chunk.count, grad);
        math_.outer(x, grad, CeilDiv(chunk.count, math_.fold), depth_, cols_, out,
                    {args_.x, args_.grad, next});
      });
    }
  }

  void Merge(int64_t begin, int64_t end) const {
    float* sum = partial_.get();
    for (int64_t part = 1; part < parts_; ++part) {
      const float* other = sum + part * part_size_;
      for (int64_t i = begin * width_; i < end * width_; ++i) sum[i] += other[i];
    }
    for (int64_t i = begin; i < end; ++i)
      simd_.store(args_.out, i * cols_, cols_, sum + i * width_);
  }

  const ConvKernelGrad& args_;
  const Routines& simd_;
  const Arithmetic& math_;
  const int64_t depth_, cols_, width_, part_size_, parts_;
  const Scratch<float> partial_;
};

template <typename Args, typename Algorithm>
void Run(const Args& args, Pool& pool) {
  const Routines& simd = ActiveRoutines();
  if (args.poisoned[0]) return FillWithNan(simd, args.out);
  Algorithm(args, simd).Run(pool);
}

const Register<Conv, Run<Conv, Convolution>> conv("conv");
const Register<ConvKernelGrad, Run<ConvKernelGrad, KernelGradient>> kernel_grad("conv_kernel_grad");

}  // namespace
}  // namespace jaxsparse::cpu
