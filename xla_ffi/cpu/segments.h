// Checked reading of the result of Segments.
#pragma once

#include "common/call.h"

namespace jaxsparse::cpu {

inline ffi::Span<const int32_t> SegmentEntries(const Table<int32_t>& order,
                                               const Table<int32_t>& starts, int64_t segment) {
  const int64_t begin = starts[segment], end = starts[segment + 1];
  Require(0 <= begin && begin <= end && end <= order.rows, "a segment is out of range");
  for (int64_t i = begin; i < end; ++i) {
    Require(static_cast<uint32_t>(order[i]) < order.rows, "a segment's entry is out of range");
  }
  return {order.data + begin, static_cast<size_t>(end - begin)};
}

}  // namespace jaxsparse::cpu
