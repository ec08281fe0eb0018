// The pairs of rows that a kernel map joins.
#pragma once

#include "common/call.h"
#include "cpu/scratch.h"
#include "cpu/simd/routines.h"

namespace jaxsparse::cpu {

// The pairs of one offset, for a range of output rows.
class PairList {
 public:
  explicit PairList(int64_t capacity) : from_(capacity), to_(capacity) {}

  // Entries of the map outside [0, limit) count as absent. Outputs are numbered from `first`.
  Pairs Fill(const Routines& simd, const int32_t* map, int64_t count, int64_t limit,
             int64_t first) {
    return {from_.get(), to_.get(), simd.compact(map, count, limit, first, from_.get(), to_.get())};
  }

 private:
  Scratch<int32_t> from_, to_;
};

// Calls body(offset, pairs) for a tile of output rows, which the pairs number from 0.
template <typename Body>
void ForEachOffset(const Routines& simd, const Table<int32_t>& map, int64_t limit, int64_t first,
                   int64_t rows, const Body& body) {
  PairList list(rows);
  for (int64_t k = 0; k < map.rows; ++k) {
    const Pairs pairs = list.Fill(simd, map.row(k) + first, rows, limit, 0);
    for (int64_t i = 0; i < rows && k + 1 < map.rows; i += 16) {
      __builtin_prefetch(map.row(k + 1) + first + i, 0, 2);
    }
    body(k, pairs);
  }
}

}  // namespace jaxsparse::cpu
