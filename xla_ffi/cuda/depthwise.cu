// Depthwise convolution, with a thread for each pack of channels.
//
// The kernel's gradient takes two launches: each group of blocks sums one offset over one part of
// the rows, and then the parts are added. Its scratch is float32 [parts, offsets, C].
#include "common/depthwise.h"
#include "cuda/handler.h"
#include "cuda/pack.h"
#include "cuda/slices.h"

namespace jaxsparse::cuda {
namespace {

constexpr int kInFlight = 4;

// For t in [first, end), `step` apart, adds x[index(t)] * factors[t] to the sums of one pack. A
// term whose index is out of range reads neither row.
template <typename P, typename Index>
__device__ void AddProducts(const Matrix& x, const Matrix& factors, int64_t col, int64_t first,
                            int64_t end, int64_t step, const Index& index, Sum (&sums)[P::kSize]) {
  for (; first < end; first += kInFlight * step) {
    // Past the end, the last index is read again: with a branch, each load would wait for another.
    int32_t sources[kInFlight];
#pragma unroll
    for (int t = 0; t < kInFlight; ++t) sources[t] = index(std::min(first + t * step, end - 1));
    P left[kInFlight], right[kInFlight];
#pragma unroll
    for (int t = 0; t < kInFlight; ++t) {
      left[t] = right[t] = P{};
      if (first + t * step < end && InRange(sources[t], x.rows)) {
        left[t] = P::At(x, sources[t], col);
        right[t] = P::At(factors, first + t * step, col);
      }
    }
#pragma unroll
    for (int t = 0; t < kInFlight; ++t) {
#pragma unroll
      for (int i = 0; i < P::kSize; ++i) sums[i].value += left[t][i] * right[t][i];
    }
  }
}

template <typename P>
__global__ void __launch_bounds__(kThreads) ConvolveChannels(Depthwise args, Slices slices) {
  const int64_t row = slices.row(), col = slices.col();
  if (row >= args.out.rows || col >= args.out.cols) return;
  Sum sums[P::kSize] = {};
  const auto index = [&](int64_t d) { return args.map.row(d)[row]; };
  AddProducts<P>(args.x, args.kernel, col, 0, args.map.rows, 1, index, sums);
  const bool poisoned = args.poisoned[0];
  P::At(args.out, row, col) = P::Of([&](int i) { return poisoned ? NotANumber() : sums[i].value; });
}

// Adjacent groups take the offsets of one part, so they find its rows in the cache.
template <typename P>
__global__ void __launch_bounds__(kThreads)
    SumChannels(DepthwiseKernelGrad args, Table<float> partial, int64_t part_rows, Slices slices) {
  const unsigned group = slices.group(), offsets = args.map.rows;
  const int64_t first = group / offsets * part_rows, col = slices.col();
  const int32_t* sources = args.map.row(group % offsets);
  Sum sums[P::kSize] = {};
  if (col < args.x.cols) {
    const int64_t end = std::min(first + part_rows, args.map.cols);
    const auto index = [&](int64_t row) { return sources[row]; };
    AddProducts<P>(args.x, args.grad, col, first + threadIdx.y, end, blockDim.y, index, sums);
  }
  MergeDown(sums);
  if (col >= args.x.cols || threadIdx.y > 0) return;
#pragma unroll
  for (int i = 0; i < P::kSize; ++i) partial.row(group)[col + i] = sums[i].value;
}

// threadIdx.x runs over the kernel's entries, and threadIdx.y over the parts.
template <typename T>
__global__ void __launch_bounds__(kThreads)
    AddChannelParts(DepthwiseKernelGrad args, Table<float> parts) {
  const int64_t entry = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  const int64_t end = entry < parts.cols ? parts.rows : 0;
  Sum sum[1] = {};
  for (int64_t part = threadIdx.y; part < end; part += blockDim.y) {
    sum[0].value += parts.row(part)[entry];
  }
  MergeDown(sum);
  if (entry >= parts.cols || threadIdx.y > 0) return;
  static_cast<typename T::Bits*>(args.out.data)[entry] =
      T::Narrow(args.poisoned[0] ? NotANumber() : sum[0].value);
}

void RunDepthwise(const Call& call, cudaStream_t stream) {
  const Depthwise args(call);
  WithPack({args.x, args.kernel, args.out}, [&](auto pack) {
    using P = decltype(pack);
    const Slices slices(args.out.cols, P::kSize);
    Launch<ConvolveChannels<P>>(slices.blocks_for_rows(args.out.rows), slices.threads(), stream,
                                args, slices);
  });
}

void RunKernelGrad(const Call& call, cudaStream_t stream) {
  const DepthwiseKernelGrad args(call);
  const Table<float> partial = call.result(1).Floats(3);
  const int64_t parts = call.result(1).dim(0), size = args.out.rows * args.out.cols;
  Require(parts > 0 && partial.rows == parts * args.out.rows && partial.cols == args.out.cols,
          "scratch has the wrong shape");
  WithPack({args.x, args.grad}, [&](auto pack) {
    using P = decltype(pack);
    const Slices slices(args.out.cols, P::kSize);
    Launch<SumChannels<P>, TreeMemory<Sum, P::kSize>>(slices.blocks(partial.rows), slices.threads(),
                                                      stream, args, partial,
                                                      CeilDiv(args.map.cols, parts), slices);
  });
  WithType(args.out.dtype, [&](auto type) {
    Launch<AddChannelParts<decltype(type)>, TreeMemory<Sum, 1>>(
        CeilDiv(size, kWarp), dim3(kWarp, kThreads / kWarp), stream, args,
        Table<float>{partial.data, parts, size});
  });
}

const Register<RunDepthwise> depthwise("depthwise");
const Register<RunKernelGrad> kernel_grad("depthwise_kernel_grad");

}  // namespace
}  // namespace jaxsparse::cuda
