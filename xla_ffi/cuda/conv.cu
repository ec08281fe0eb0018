// Convolution as an output-stationary implicit matrix product.
//
// Beyond Conv's operands it takes `targets`, a permutation: column i of the map belongs to row
// targets[i] of the result. The caller puts rows with like neighbours together, so that a block
// skips the offsets that none of its rows has, and a warp those that none of its own has.
#include "common/conv.h"
#include "cuda/handler.h"
#include "cuda/tile/product.h"

namespace jaxsparse::cuda {
namespace {

// x, kernel and out have a row for each group of channels, and a block works on one group.
struct Work : Conv {
  Table<int32_t> targets;
  int64_t sources;

  explicit Work(const Call& call) : Conv(call), targets(call.arg(4).Ints(1)), sources(x.rows) {
    Require(targets.rows == out.rows, "targets needs one entry a row");
    Require(!transposed, "the caller must transpose the kernel");
    for (Matrix* matrix : {&x, &kernel, &out}) *matrix = SplitRows(*matrix, groups);
  }
};

// A tile's columns of the map, for kWarp offsets.
struct Neighbours {
  int32_t sources[kWarp][kTileRows];  // Negative where there is none.
  uint32_t present[kWarp][kTileRows / kWarp];

  __device__ uint64_t rows_with(int offset) const {
    return present[offset][0] | uint64_t{present[offset][1]} << 32;
  }

  // The whole block calls it. Returns a bit for each offset that some row has.
  __device__ uint32_t Load(const Work& args, int64_t first_offset, int64_t first_column) {
    constexpr int kAtOnce = kTileThreads / kTileRows, kTurns = kWarp / kAtOnce;
    const int row = threadIdx.x % kTileRows, lane = threadIdx.x % kWarp;
    const int own = threadIdx.x / kTileRows;
    int32_t found[kTurns];
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      const int64_t d = first_offset + turn * kAtOnce + own, column = first_column + row;
      found[turn] = d < args.map.rows && column < args.map.cols ? args.map.row(d)[column] : -1;
    }
    __syncthreads();  // Until here, some warp may be reading the offsets before these.
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      const int offset = turn * kAtOnce + own;
      const bool exists = InRange(found[turn], args.sources);
      sources[offset][row] = exists ? found[turn] : -1;
      const uint32_t lanes = __ballot_sync(kAllLanes, exists);
      if (lane == 0) present[offset][row / kWarp] = lanes;
    }
    __syncthreads();
    return __ballot_sync(kAllLanes, rows_with(lane) != 0);
  }
};

template <typename Tile>
struct ConvMemory {
  typename Tile::Memory tile;
  Neighbours neighbours;
};

template <typename Tile>
__global__ void __launch_bounds__(kTileThreads, kResidentTiles)
    Convolve(Work args, unsigned slices) {
  if constexpr (Tile::kCompiles) {
    auto& shared = Shared<ConvMemory<Tile>>();
    const int32_t groups = args.groups, group = blockIdx.x / slices % groups;
    const int64_t first_row = int64_t{blockIdx.x / slices / groups} * kTileRows;
    const int64_t first_col = int64_t{blockIdx.x % slices} * Tile::kWidth, cin = args.x.cols;
    typename Tile::Product product(shared.tile);
    uint64_t met = 0;
    for (int64_t first = 0; first < args.map.rows; first += kWarp) {
      for (uint32_t left = shared.neighbours.Load(args, first, first_row); left; left &= left - 1) {
        const int offset = __ffs(left) - 1;
        const uint64_t rows = shared.neighbours.rows_with(offset);
        met |= rows;
        for (int64_t depth = 0; depth < cin; depth += Tile::kDepth) {
          product.a.Fetch(args.x, depth, [&](int r) {  // An absent row stays negative.
            return int64_t{shared.neighbours.sources[offset][r]} * groups + group;
          });
          product.b.Fetch(args.kernel, first_col, [&](int k) {
            return depth + k < cin ? ((first + offset) * cin + depth + k) * groups + group : -1;
          });
          product.Step(rows);
        }
      }
    }

    const bool poisoned = args.poisoned[0];
    product.Finish([&](int row, int col, const float* sums) {
      const int32_t target =
          first_row + row < args.targets.rows ? args.targets[first_row + row] : -1;
      if (!InRange(target, args.targets.rows)) return;
      // A row without neighbours is zero even if a weight is not finite.
      const bool summed = !poisoned && (met >> row & 1);
      const float filler = poisoned ? NotANumber() : 0;
      Pack<typename Tile::Input, 4>::Of([&](int i) {
        return summed ? sums[i] : filler;
      }).Store(args.out, int64_t{target} * groups + group, first_col + col);
    });
  }
}

void Run(const Call& call, cudaStream_t stream) {
  const Work args(call);
  WithTile<false>(args.x.dtype, args.out.cols, call.attribute<bool>("tensor_cores"),
                  [&](auto tile) {
                    using Tile = decltype(tile);
                    const unsigned slices = CeilDiv(args.out.cols, Tile::kWidth);
                    Launch<Convolve<Tile>, ConvMemory<Tile>>(
                        CeilDiv(args.map.cols, kTileRows) * args.groups * slices, kTileThreads,
                        stream, args, slices);
                  });
}

const Register<Run> conv("conv");

}  // namespace
}  // namespace jaxsparse::cuda
