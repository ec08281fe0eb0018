#pragma once

#include <vector>

#include "common/call.h"

namespace jaxsparse {

// The parts side by side in the rows that the mask selects, and zeros in the others.
struct Join {
  std::vector<Matrix> parts;
  Matrix out;
  Table<uint8_t> mask, poisoned;

  explicit Join(const Call& call)
      : out(call.result(0).Features()),
        mask(call.arg(call.arg_count() - 2).Bools(1)),
        poisoned(call.arg(call.arg_count() - 1).Bools(0)) {
    int64_t cols = 0;
    for (size_t i = 0; i + 2 < call.arg_count(); ++i) {
      const Matrix part = parts.emplace_back(call.arg(i).Features());
      Require(part.dtype == out.dtype && part.rows == out.rows, "parts differ in type or rows");
      cols += part.cols;
    }
    Require(cols == out.cols, "channel counts differ");
    Require(mask.rows == out.rows, "mask needs one entry a row");
  }
};

}  // namespace jaxsparse
