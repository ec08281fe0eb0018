#pragma once

#include "common/call.h"

namespace jaxsparse {

// out[m] = sum over j of weights[j, m] * rows[index[j, m]], skipping indices out of range.
struct Gather {
  Matrix rows, out;
  Table<float> weights;
  Table<int32_t> index;

  explicit Gather(const Call& call)
      : rows(call.arg(0).Features()),
        out(call.result(0).Features()),
        weights(call.arg(1).Floats(2)),
        index(call.arg(2).Ints(2)) {
    Require(rows.dtype == out.dtype && rows.cols == out.cols, "rows and result disagree");
    Require(weights.rows == index.rows && weights.cols == index.cols && out.rows == index.cols,
            "index and weights need one column a result row");
  }
};

// Gather's transpose, with the index given as its Segments.
struct Scatter {
  Matrix rows, out;
  Table<float> weights;
  Table<int32_t> order, starts;

  explicit Scatter(const Call& call)
      : rows(call.arg(0).Features()),
        out(call.result(0).Features()),
        weights(call.arg(1).Floats(2)),
        order(call.arg(2).Ints(1)),
        starts(call.arg(3).Ints(1)) {
    Require(rows.dtype == out.dtype && rows.cols == out.cols, "rows and result disagree");
    Require(weights.cols == rows.rows && order.rows == weights.size(),
            "weights need one column a row");
    Require(starts.rows == out.rows + 1, "starts needs one entry more than there are segments");
  }
};

}  // namespace jaxsparse
