#include "common/gather_scatter.h"
#include "cuda/segments.h"

namespace jaxsparse::cuda {
namespace {

struct Column {
  const Gather& args;
  int64_t m;

  __device__ int32_t Index(int64_t j) const { return args.index.row(j)[m]; }
  __device__ float Weight(int64_t j, int32_t) const { return args.weights.row(j)[m]; }
  __device__ int32_t Row(int32_t index) const {
    return InRange(index, args.rows.rows) ? index : -1;
  }
};

template <typename P>
__global__ void __launch_bounds__(kThreads) GatherRows(Gather args, Slices slices) {
  const int64_t m = slices.row(), col = slices.col();
  if (m >= args.out.rows || col >= args.out.cols) return;
  float sums[P::kSize] = {};
  for (int64_t first = 0; first < args.index.rows; first += Terms<P>::kSize) {
    const Terms<P> terms(Column{args, m}, col, first, args.index.rows);
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) sums[i] += terms.WeightedSum(i);
  }
  P::At(args.out, m, col) = P::Of([&](int i) { return sums[i]; });
}

struct Summing {
  using Args = Scatter;

  // Knuth's two-sum keeps what rounding loses, so a long segment is as exact as a short one.
  struct alignas(8) State {
    float sum, lost;

    __device__ void Merge(State other) {
      const float total = sum + other.sum, added = total - sum;
      lost += (sum - (total - added)) + (other.sum - added) + other.lost;
      sum = total;
    }

    // After an infinity, `lost` is NaN.
    __device__ float value() const { return isfinite(lost) ? sum + lost : sum; }
  };

  static __device__ float Weight(const Args& args, int32_t entry) { return args.weights[entry]; }

  template <typename P>
  static __device__ State StateOf(const Terms<P>& terms, int i) {
    return {terms.WeightedSum(i), 0};
  }

  template <typename P>
  static __device__ void Write(const Args& args, int64_t row, int64_t col, const State* states) {
    P::At(args.out, row, col) = P::Of([&](int i) { return states[i].value(); });
  }
};

void RunGather(const Call& call, cudaStream_t stream) {
  const Gather args(call);
  WithPack({args.rows, args.out}, [&](auto pack) {
    using P = decltype(pack);
    const Slices slices(args.out.cols, P::kSize);
    Launch<GatherRows<P>>(slices.blocks_for_rows(args.out.rows), slices.threads(), stream, args,
                          slices);
  });
}

void RunScatter(const Call& call, cudaStream_t stream) {
  const Scatter args(call);
  WithPack({args.rows, args.out}, [&](auto pack) {
    ReduceSegments<Summing, decltype(pack)>(args, call.result(1), stream);
  });
}

const Register<RunGather> gather("gather");
const Register<RunScatter> scatter("scatter");

}  // namespace
}  // namespace jaxsparse::cuda
