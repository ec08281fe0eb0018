#pragma once

#include "common/call.h"

namespace jaxsparse {

// Groups the entries of index by value. order[starts[n] : starts[n + 1]] holds the flat positions
// whose value is n, ascending; positions whose value is out of range come last.
struct Segments {
  Table<int32_t> index, order, starts;

  explicit Segments(const Call& call)
      : index(call.arg(0).Ints(2)), order(call.result(0).Ints(1)), starts(call.result(1).Ints(1)) {
    Require(order.rows == index.size(), "order needs one entry an index");
    Require(starts.rows >= 1, "starts needs one entry more than there are segments");
  }
};

}  // namespace jaxsparse
