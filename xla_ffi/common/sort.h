#pragma once

#include "common/call.h"

namespace jaxsparse {

// order: the rows of coords, stably sorted by (batch, x, y, z), then the padding rows.
struct Sort {
  Table<int32_t> coords, order;

  explicit Sort(const Call& call) : coords(call.arg(0).Coords()), order(call.result(0).Ints(1)) {
    Require(order.rows == coords.rows, "order needs one entry a row");
  }
};

}  // namespace jaxsparse
