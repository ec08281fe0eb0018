// Reduces the rows of each segment in their order, with one thread for each segment and pack.
//
// A long segment would keep that thread busy for long. So a first launch reduces every chunk of
// `order` that lies within one segment, and the second takes those chunks whole. The scratch is
// [chunks, columns] states.
//
// A Reduction has its handler's `Args`, a `State` that starts as zeros and can `Merge` a later one,
// and static functions: `Weight` of an entry, `StateOf` some terms, and `Write`.
#pragma once

#include "cuda/handler.h"
#include "cuda/slices.h"
#include "cuda/terms.h"

namespace jaxsparse::cuda {

constexpr int64_t kChunk = 256;  // Equals _CHUNK in jaxsparse/kernels/segments.py.

template <typename Reduction>
struct Entries {
  const typename Reduction::Args& args;

  __device__ int32_t Index(int64_t at) const { return args.order[at]; }

  __device__ float Weight(int64_t, int32_t entry) const {
    return Reduction::Weight(args, InRange(entry, args.order.rows) ? entry : 0);
  }

  __device__ int32_t Row(int32_t entry) const {
    if (!InRange(entry, args.order.rows)) return -1;
    return entry < args.rows.rows ? entry : entry % static_cast<int32_t>(args.rows.rows);
  }
};

template <typename Reduction, typename P>
__device__ void MergeEntries(const typename Reduction::Args& args, int64_t col, int64_t begin,
                             int64_t end, typename Reduction::State (&states)[P::kSize]) {
  for (int64_t first = begin; first < end; first += Terms<P>::kSize) {
    const Terms<P> terms(Entries<Reduction>{args}, col, first, end);
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) states[i].Merge(Reduction::StateOf(terms, i));
  }
}

inline __device__ bool WithinOneSegment(const Table<int32_t>& starts, int64_t begin, int64_t end) {
  int64_t low = 0, high = starts.rows;  // Closes in on the first start after begin.
  while (low < high) {
    const int64_t middle = (low + high) / 2;
    if (starts[middle] <= begin) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low < starts.rows && starts[low] >= end;
}

template <typename Reduction, typename P>
__global__ void __launch_bounds__(kThreads)
    ReduceChunks(typename Reduction::Args args, Table<typename Reduction::State> chunks,
                 Slices slices) {
  const int64_t chunk = slices.row(), col = slices.col(), begin = chunk * kChunk;
  if (chunk >= chunks.rows || col >= chunks.cols) return;
  if (!WithinOneSegment(args.starts, begin, begin + kChunk)) return;
  typename Reduction::State states[P::kSize] = {};
  MergeEntries<Reduction, P>(args, col, begin, begin + kChunk, states);
#pragma unroll
  for (int i = 0; i < P::kSize; ++i) chunks.row(chunk)[col + i] = states[i];
}

template <typename Reduction, typename P>
__global__ void __launch_bounds__(kThreads)
    ReduceEachSegment(typename Reduction::Args args, Table<typename Reduction::State> chunks,
                      Slices slices) {
  const int64_t segment = slices.row(), col = slices.col();
  if (segment + 1 >= args.starts.rows || col >= chunks.cols) return;
  const int64_t end = std::min<int64_t>(args.starts[segment + 1], args.order.rows);
  typename Reduction::State states[P::kSize] = {};
  for (int64_t at = std::max(args.starts[segment], 0), next; at < end; at = next) {
    next = std::min((at / kChunk + 1) * kChunk, end);
    if (next - at < kChunk) {
      MergeEntries<Reduction, P>(args, col, at, next, states);
      continue;
    }
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) states[i].Merge(chunks.row(at / kChunk)[col + i]);
  }
  Reduction::template Write<P>(args, segment, col, states);
}

template <typename Reduction, typename P>
void ReduceSegments(const typename Reduction::Args& args, const Operand& scratch,
                    cudaStream_t stream) {
  const auto chunks = ScratchOf<typename Reduction::State>(scratch);
  Require(chunks.rows == args.order.rows / kChunk && chunks.cols == args.rows.cols,
          "scratch has the wrong shape");
  const Slices slices(args.rows.cols, P::kSize);
  Launch<ReduceChunks<Reduction, P>>(slices.blocks_for_rows(chunks.rows), slices.threads(), stream,
                                     args, chunks, slices);
  Launch<ReduceEachSegment<Reduction, P>>(slices.blocks_for_rows(args.starts.rows - 1),
                                          slices.threads(), stream, args, chunks, slices);
}

}  // namespace jaxsparse::cuda
