#include "common/segment_argmax.h"

#include "cpu/features.h"
#include "cpu/handler.h"
#include "cpu/isa.h"
#include "cpu/segments.h"

namespace jaxsparse::cpu {
namespace {

void Run(const SegmentArgmax& args, Pool& pool) {
  const Routines& simd = ActiveRoutines();
  const int64_t cols = args.rows.cols;
  pool.ForBlocks(args.winners.rows, RowsFor(1 << 14, cols), [&](int64_t begin, int64_t end) {
    const RowWindow window(simd, args.rows, 1);
    std::vector<float> best(cols);
    for (int64_t n = begin; n < end; ++n) {
      int32_t* winners = args.winners.row(n);
      std::fill_n(winners, cols, -1);
      for (int32_t entry : SegmentEntries(args.order, args.starts, n)) {
        const int32_t row = entry % args.rows.rows;
        simd.keep_greater(window.Read(row, 1), row, cols, best.data(), winners);
      }
    }
  });
}

const Register<SegmentArgmax, Run> segment_argmax("segment_argmax");

}  // namespace
}  // namespace jaxsparse::cpu
