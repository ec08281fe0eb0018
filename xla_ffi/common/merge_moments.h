#pragma once

#include "common/call.h"

namespace jaxsparse {

// A row of the table holds a device's means and variances, then the high 16 bits of its counts and
// tag, then their low 16 bits. count and stats are those of the members together; tag is the
// lexicographically greatest of all.
struct MergeMoments {
  Table<float> table, stats;
  Table<uint8_t> members;
  Table<int32_t> count, tag;

  explicit MergeMoments(const Call& call)
      : table(call.arg(0).Floats(2)),
        stats(call.result(1).Floats(2)),
        members(call.arg(1).Bools(1)),
        count(call.result(0).Ints(1)),
        tag(call.result(2).Ints(1)) {
    Require(members.rows == table.rows, "members needs one entry a row");
    Require(stats.rows == 2 && (count.rows == 1 || count.rows == stats.cols), "wrong result shape");
    Require(table.cols == 2 * (stats.cols + count.rows + tag.rows), "table has the wrong width");
  }
};

}  // namespace jaxsparse
