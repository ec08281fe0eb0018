#pragma once

#include "common/call.h"

namespace jaxsparse {

// voxels: the distinct live coords in sorted order, as many as fit, then padding.
// inverse: each row's place in voxels, or -1. count: the distinct live coords, whether they fit or
// not.
struct Unique {
  Table<int32_t> coords, order, voxels, inverse, count;

  explicit Unique(const Call& call)
      : coords(call.arg(0).Coords()),
        order(call.arg(1).Ints(1)),
        voxels(call.result(0).Coords()),
        inverse(call.result(1).Ints(1)),
        count(call.result(2).Ints(0)) {
    Require(order.rows == coords.rows && inverse.rows == coords.rows, "row counts differ");
    Require(voxels.cols == coords.cols, "coords differ in their number of columns");
  }
};

}  // namespace jaxsparse
