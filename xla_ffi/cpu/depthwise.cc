#include "common/depthwise.h"

#include "cpu/features.h"
#include "cpu/handler.h"
#include "cpu/isa.h"
#include "cpu/pairs.h"

namespace jaxsparse::cpu {
namespace {

// A tile is read once for each offset, so it should stay in L2.
int64_t TileRows(int64_t cols) { return std::clamp<int64_t>(RowsFor(1 << 15, cols), 64, 1024); }

// Forward pass and input gradient. A task owns a tile of output rows and adds one offset after
// another, so neither the tile size nor the thread count changes a bit of the result.
void Convolve(const Depthwise& args, Pool& pool) {
  const Routines& simd = ActiveRoutines();
  if (args.poisoned[0]) return FillWithNan(simd, args.out);
  const int64_t cols = args.x.cols;
  const RowWindow kernel(simd, args.kernel, args.kernel.rows);
  const float* weights = kernel.Read(0, args.kernel.rows);
  pool.ForBlocks(args.out.rows, TileRows(cols), [&](int64_t begin, int64_t end) {
    const int64_t rows = end - begin;
    const RowWindow out(simd, args.out, rows);
    std::fill_n(out.At(begin), rows * cols, 0.0f);
    ForEachOffset(simd, args.map, args.x.rows, begin, rows, [&](int64_t k, Pairs pairs) {
      simd.add_products(args.x, pairs, weights + k * cols, 0, {out.At(begin), cols});
    });
    out.Write(begin, rows);
  });
}

// A task sums every offset over one part of the rows, tile by tile, and the parts are then added
// in order. Tiles and parts follow from the shapes alone, never from the thread count.
void KernelGradient(const DepthwiseKernelGrad& args, Pool& pool) {
  constexpr int64_t kPartFloats = 1 << 20;  // All the partial sums together.
  const Routines& simd = ActiveRoutines();
  if (args.poisoned[0]) return FillWithNan(simd, args.out);
  const int64_t cols = args.x.cols, size = args.out.rows * cols, tile = TileRows(cols);
  const int64_t tiles = CeilDiv(args.grad.rows, tile);
  const int64_t parts = std::clamp<int64_t>(tiles / 4, 1, RowsFor(kPartFloats, size));
  const Scratch<float> partial(parts * size);
  pool.For(parts, [&](int64_t part) {
    float* total = partial.get() + part * size;
    std::fill_n(total, size, 0.0f);
    const RowWindow window(simd, args.grad, tile);
    const Scratch<float> sum(cols);
    for (int64_t t = tiles * part / parts; t < tiles * (part + 1) / parts; ++t) {
      const int64_t first = t * tile, rows = std::min(tile, args.grad.rows - first);
      const float* grad = nullptr;  // A tile of padding is never widened.
      ForEachOffset(simd, args.map, args.x.rows, first, rows, [&](int64_t k, Pairs pairs) {
        if (pairs.count == 0) return;
        if (!grad) grad = window.Read(first, rows);
        std::fill_n(sum.get(), cols, 0.0f);
        simd.add_products(args.x, pairs, grad, cols, {sum.get(), 0});
        for (int64_t c = 0; c < cols; ++c) total[k * cols + c] += sum[c];
      });
    }
  });
  for (int64_t part = 1; part < parts; ++part) {
    for (int64_t i = 0; i < size; ++i) partial[i] += partial[part * size + i];
  }
  simd.store(args.out, 0, size, partial.get());
}

const Register<Depthwise, Convolve> depthwise("depthwise");
const Register<DepthwiseKernelGrad, KernelGradient> kernel_grad("depthwise_kernel_grad");

}  // namespace
}  // namespace jaxsparse::cpu
