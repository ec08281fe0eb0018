#include "common/kernel_map.h"
#include "cuda/handler.h"
#include "cuda/launch.h"

namespace jaxsparse::cuda {
namespace {

// KernelMap, with the window's numbers in place of views of the host's memory. They are by column
// of the coords, and the batch column has a window of one cell.
struct Search {
  Table<int32_t> source, source_order, target, target_order, map;
  struct {
    int32_t cells = 1, stride = 1, dilation = 1, padding = 0;
  } axes[kMaxCoordColumns], last;
  int32_t along_line[kMaxCoordColumns] = {};  // The step from one cell to the next.

  explicit Search(const KernelMap& args)
      : source(args.source),
        source_order(args.source_order),
        target(args.target),
        target_order(args.target_order),
        map(args.map) {
    for (int64_t c = 1; c < source.cols; ++c) {
      last.cells = args.window[c - 1];
      last.stride = args.strides[c - 1];
      last.dilation = args.dilation[c - 1];
      last.padding = args.padding[c - 1];
      axes[c] = last;
    }
    along_line[source.cols - 1] = last.dilation;
  }
};

// In 64 bits, so that it cannot wrap round. Loops over it are unrolled to keep it in registers.
using Site = int64_t[kMaxCoordColumns];

// The sign of (the source that comes at `at` in sorted order) - site. Padding comes last.
__device__ int Compare(const Search& args, int64_t at, const Site& site) {
  const int32_t row = at < args.source.rows ? args.source_order[at] : -1;
  if (!InRange(row, args.source.rows)) return 1;
  const int32_t* coords = args.source.row(row);
  int sign = 0;
#pragma unroll
  for (int c = kMaxCoordColumns - 1; c >= 0; --c) {
    if (c < args.source.cols && coords[c] != site[c]) sign = coords[c] < site[c] ? -1 : 1;
  }
  return coords[0] < 0 ? 1 : sign;
}

// The first place in [low, high) whose source is not before the site, or high.
__device__ int64_t Bisect(const Search& args, int64_t low, int64_t high, const Site& site) {
  while (low < high) {
    const int64_t middle = (low + high) / 2;
    if (Compare(args, middle, site) < 0) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

// A thread takes one target and one line of the window: the offsets that differ on the last axis
// only, whose sources lie next to each other. A warp's targets are neighbours in sorted order, so
// its searches mostly read the same rows.
__global__ void __launch_bounds__(kThreads) SearchLines(Search args, unsigned lines) {
  const int64_t i = int64_t{blockIdx.x / lines} * kThreads + threadIdx.x;
  const int32_t target = i < args.target.rows ? args.target_order[i] : -1;
  if (!InRange(target, args.target.rows)) return;
  const int32_t first_offset = blockIdx.x % lines * args.last.cells;

  Site site = {};
  int32_t rest = first_offset;
#pragma unroll
  for (int c = kMaxCoordColumns - 1; c >= 0; --c) {
    if (c >= args.target.cols) continue;
    const auto& axis = args.axes[c];
    site[c] = int64_t{args.target.row(target)[c]} * axis.stride +
              int64_t{rest % axis.cells} * axis.dilation - axis.padding;
    rest /= axis.cells;
  }

  // A padding target's site comes before every source, so it finds none.
  int64_t at = 0, high = args.source.rows;
  for (int32_t d = 0; d < args.last.cells; ++d) {
    at = Bisect(args, at, high, site);
    args.map.row(first_offset + d)[target] =
        Compare(args, at, site) == 0 ? args.source_order[at] : -1;
    high = std::min(at + args.last.dilation, args.source.rows);  // Sources are distinct.
#pragma unroll
    for (int c = 0; c < kMaxCoordColumns; ++c) site[c] += args.along_line[c];
  }
}

__global__ void __launch_bounds__(kThreads) Invert(InvertMap args, unsigned blocks_an_offset) {
  const int64_t d = blockIdx.x / blocks_an_offset;
  const int64_t target = int64_t{blockIdx.x % blocks_an_offset} * kThreads + threadIdx.x;
  const int32_t source = target < args.map.cols ? args.map.row(d)[target] : -1;
  // Should a source repeat, the last target wins, as on the CPU.
  if (InRange(source, args.inverse.cols)) {
    atomicMax(args.inverse.row(d) + source, static_cast<int32_t>(target));
  }
}

void RunKernelMap(const Call& call, cudaStream_t stream) {
  const Search args{KernelMap(call)};
  const unsigned lines = args.map.rows / args.last.cells;
  Launch<SearchLines>(lines * CeilDiv(args.target.rows, kThreads), kThreads, stream, args, lines);
}

void RunInvertMap(const Call& call, cudaStream_t stream) {
  const InvertMap args(call);
  if (args.inverse.size() == 0) return;
  Check(cudaMemsetAsync(args.inverse.data, 0xff, args.inverse.size() * sizeof(int32_t), stream));
  const unsigned blocks_an_offset = CeilDiv(args.map.cols, kThreads);
  Launch<Invert>(args.map.rows * blocks_an_offset, kThreads, stream, args, blocks_an_offset);
}

const Register<RunKernelMap> kernel_map("kernel_map");
const Register<RunInvertMap> invert_map("invert_map");

}  // namespace
}  // namespace jaxsparse::cuda
