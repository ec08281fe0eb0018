#pragma once

#include "common/call.h"

namespace jaxsparse {

// winners[n, c]: the first row of segment n that holds channel c's maximum (NaN is the greatest),
// or -1 for an empty segment. Entry e of order stands for row e % rows.
struct SegmentArgmax {
  Matrix rows;
  Table<int32_t> order, starts, winners;

  explicit SegmentArgmax(const Call& call)
      : rows(call.arg(0).Features()),
        order(call.arg(1).Ints(1)),
        starts(call.arg(2).Ints(1)),
        winners(call.result(0).Ints(2)) {
    Require(winners.cols == rows.cols, "rows and result disagree on channels");
    Require(starts.rows == winners.rows + 1, "starts needs one entry more than there are segments");
    Require(rows.rows > 0 || order.rows == 0, "segments name rows, but there are none");
  }
};

}  // namespace jaxsparse
