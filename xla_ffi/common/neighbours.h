#pragma once

#include "common/call.h"

namespace jaxsparse {

// Places [N, 2, D] as a high and a low part, and each row's sample. A row whose sample is out of
// range, or whose place is not finite, is padding.
struct Places {
  Table<float> parts;
  Table<int32_t> batch;

  Places(const Call& call, size_t first)
      : parts(call.arg(first).Floats(3)), batch(call.arg(first + 1).Ints(1)) {
    Require(call.arg(first).dim(1) == 2 && parts.cols >= 1 && parts.cols < kMaxCoordColumns,
            "places need two parts of 1 to 4 axes");
    Require(parts.rows == 2 * batch.rows, "batch needs one entry a row");
  }
};

// index[m] lists the rows of query m's sample within the radius: nearest first, of equally near
// rows the earlier, then -1. squares[m] has their squared distances, and zeros beside -1.
struct Nearest {
  Places rows, queries;
  Table<float> radius;
  Table<int32_t> index;
  Table<float> squares;
  int64_t samples;

  explicit Nearest(const Call& call)
      : rows(call, 0),
        queries(call, 2),
        radius(call.arg(4).Floats(0)),
        index(call.result(0).Ints(2)),
        squares(call.result(1).Floats(2)),
        samples(call.attribute<int64_t>("samples")) {
    Require(rows.parts.cols == queries.parts.cols, "rows and queries disagree on axes");
    Require(index.rows == queries.batch.rows && index.cols >= 1, "index needs one row a query");
    Require(squares.rows == index.rows && squares.cols == index.cols, "results differ in shape");
    Require(samples >= 0 && samples <= INT32_MAX, "samples is out of range");
  }
};

// index[b] starts with sample b's first row. Each next one is the farthest from those before it,
// and of equally far rows the earlier. -1 follows the last.
struct Farthest {
  Places rows;
  Table<int32_t> index;

  explicit Farthest(const Call& call) : rows(call, 0), index(call.result(0).Ints(2)) {}
};

}  // namespace jaxsparse
