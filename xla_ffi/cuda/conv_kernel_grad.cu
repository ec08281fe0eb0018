// The kernel's gradient, from lists of the pairs that exist.
//
// Beyond ConvKernelGrad's operands it takes `targets` [offsets, M] and `counts` [offsets]: the
// first counts[d] entries of targets[d] are the columns where map[d] has a source. The lists are
// cut into parts of one length, however uneven the offsets are. One launch sums each part, and
// another adds the parts of each offset. The scratch is float32 [parts, Cin / groups, Cout] and
// int32 [offsets + 1].
#include "common/conv.h"
#include "cuda/handler.h"
#include "cuda/slices.h"
#include "cuda/tile/product.h"

namespace jaxsparse::cuda {
namespace {

constexpr int kPairsAtOnce = 512;
constexpr int64_t kShortestPart = 128;

// std::clamp takes references, for which nvcc uses local memory.
constexpr int64_t Clamp(int64_t x, int64_t low, int64_t high) {
  return x < low ? low : x > high ? high : x;
}

// x, grad and sums have a row for each group of channels, and a block works on one group.
struct Work : ConvKernelGrad {
  Table<int32_t> targets, counts;
  Matrix sums;            // One offset's matrix for each part.
  Table<int32_t> firsts;  // Each offset's first part.
  int64_t parts, sources;

  explicit Work(const Call& call)
      : ConvKernelGrad(call),
        targets(call.arg(4).Ints(2)),
        counts(call.arg(5).Ints(1)),
        sums(call.result(1).Features(3)),
        firsts(call.result(2).Ints(1)),
        parts(call.result(1).dim(0)),
        sources(x.rows) {
    Require(targets.rows == map.rows && targets.cols == map.cols && counts.rows == map.rows,
            "the pair lists and the map differ in shape");
    Require(sums.dtype == Dtype::kFloat32 && parts > map.rows &&
                sums.rows == parts * (x.cols / groups) && sums.cols == grad.cols &&
                firsts.rows == map.rows + 1,
            "scratch has the wrong shape");
    for (Matrix* matrix : {&x, &grad, &sums}) *matrix = SplitRows(*matrix, groups);
  }

  __device__ uint32_t count(int64_t d) const { return Clamp(counts[d], 0, map.cols); }
};

// Entries [begin, end) of an offset's list.
struct Part {
  int64_t offset = -1, begin = 0, end = 0;
};

// The cuts depend on the counts and shapes alone, so every run adds in the same order.
__device__ Part FindPart(const Work& work, int64_t part, bool write_firsts) {
  int64_t pairs = 0;
  for (int64_t d = 0; d < work.map.rows; ++d) pairs += work.count(d);
  // Each offset may end in a short part, so that many are held back.
  const int64_t even = CeilDiv(CeilDiv(pairs, work.parts - work.map.rows), kWarp) * kWarp;
  const uint32_t length = Clamp(even, kShortestPart, int64_t{1} << 31);
  Part found;
  int64_t first = 0;
  for (int64_t d = 0; d < work.map.rows; ++d) {
    if (write_firsts) work.firsts[d] = first;
    const int64_t begin = (part - first) * length;
    if (InRange(begin, work.count(d))) {
      found = {d, begin, std::min<int64_t>(begin + length, work.count(d))};
    }
    first += (work.count(d) + length - 1) / length;
  }
  if (write_firsts) work.firsts[work.map.rows] = first;
  return found;
}

template <typename Tile>
struct GradMemory {
  typename Tile::Memory tile;
  int32_t sources[kPairsAtOnce], targets[kPairsAtOnce];  // Both negative where there is no pair.
};

template <typename Tile>
__global__ void __launch_bounds__(kTileThreads, kResidentTiles)
    SumParts(Work work, unsigned tiles, unsigned slices) {
  if constexpr (Tile::kCompiles) {
    auto& shared = Shared<GradMemory<Tile>>();
    const int32_t groups = work.groups, group = blockIdx.x / tiles % groups;
    const int64_t number = blockIdx.x / tiles / groups;
    const Part part = FindPart(work, number, blockIdx.x == 0 && threadIdx.x == 0);
    if (part.offset < 0) return;  // The whole block does.
    const int64_t first_in = int64_t{blockIdx.x % tiles / slices} * kTileRows;
    const int64_t first_out = int64_t{blockIdx.x % slices} * Tile::kWidth;
    const int rows = std::min<int64_t>(work.x.cols - first_in, kTileRows);

    typename Tile::Product product(shared.tile);
    for (int64_t first = part.begin; first < part.end; first += kPairsAtOnce) {
      // The barrier in the last Step came after every read of the lists that these replace.
#pragma unroll
      for (int turn = 0; turn < kPairsAtOnce / kTileThreads; ++turn) {
        const int i = turn * kTileThreads + threadIdx.x;
        const int32_t target = first + i < part.end ? work.targets.row(part.offset)[first + i] : -1;
        const int32_t source =
            InRange(target, work.map.cols) ? work.map.row(part.offset)[target] : -1;
        const bool exists = InRange(source, work.sources);
        shared.sources[i] = exists ? source : -1;
        shared.targets[i] = exists ? target : -1;
      }
      __syncthreads();
      for (int at = 0; at < kPairsAtOnce && first + at < part.end; at += Tile::kDepth) {
        // An absent row stays negative.
        product.a.Fetch(work.x, first_in,
                        [&](int k) { return int64_t{shared.sources[at + k]} * groups + group; });
        product.b.Fetch(work.grad, first_out,
                        [&](int k) { return int64_t{shared.targets[at + k]} * groups + group; });
        product.Step(~uint64_t{0} >> (kTileRows - rows));
      }
    }
    product.Finish([&](int row, int col, const float* sums) {
      if (row >= rows) return;
      Vector<Float32>::Of([&](int i) { return sums[i]; })
          .Store(work.sums, (number * work.x.cols + first_in + row) * groups + group,
                 first_out + col);
    });
  }
}

// threadIdx.x runs over the entries of one offset's matrix, and threadIdx.y over its parts.
template <typename T>
__global__ void __launch_bounds__(kThreads) AddParts(Work work, unsigned blocks_an_offset) {
  const int64_t d = blockIdx.x / blocks_an_offset, size = work.x.cols * work.out.cols;
  const int64_t entry = int64_t{blockIdx.x % blocks_an_offset} * blockDim.x + threadIdx.x;
  const int64_t end = entry < size ? work.firsts[d + 1] : 0;
  Sum sum[1] = {};
#pragma unroll 4
  for (int64_t part = int64_t{work.firsts[d]} + threadIdx.y; part < end; part += blockDim.y) {
    sum[0].value += static_cast<const float*>(work.sums.data)[part * size + entry];
  }
  MergeDown(sum);
  if (entry >= size || threadIdx.y > 0) return;
  static_cast<typename T::Bits*>(work.out.data)[d * size + entry] =
      T::Narrow(work.poisoned[0] ? NotANumber() : sum[0].value);
}

void Run(const Call& call, cudaStream_t stream) {
  const Work work(call);
  if (work.out.rows == 0 || work.out.cols == 0) return;
  WithTile<true>(
      work.x.dtype, work.grad.cols, call.attribute<bool>("tensor_cores"), [&](auto tile) {
        using Tile = decltype(tile);
        const int64_t slices = CeilDiv(work.grad.cols, Tile::kWidth);
        const int64_t tiles = CeilDiv(work.x.cols, kTileRows) * slices;
        Launch<SumParts<Tile>, GradMemory<Tile>>(work.parts * work.groups * tiles, kTileThreads,
                                                 stream, work, static_cast<unsigned>(tiles),
                                                 static_cast<unsigned>(slices));

        const unsigned height = work.parts >= 8 * work.map.rows ? 8 : 1, width = kThreads / height;
        const int64_t blocks_an_offset = CeilDiv(work.x.cols * work.out.cols, width);
        Launch<AddParts<typename Tile::Input>, TreeMemory<Sum, 1>>(
            work.map.rows * blocks_an_offset, dim3(width, height), stream, work,
            static_cast<unsigned>(blocks_an_offset));
      });
}

const Register<Run> conv_kernel_grad("conv_kernel_grad");

}  // namespace
}  // namespace jaxsparse::cuda
