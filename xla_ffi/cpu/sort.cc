#include "common/sort.h"

#include <numeric>

#include "cpu/handler.h"
#include "cpu/keys.h"
#include "cpu/radix_sort.h"
#include "cpu/scratch.h"

namespace jaxsparse::cpu {
namespace {

// For a box with too many cells to number.
void SortByComparing(const Sort& args) {
  std::iota(args.order.data, args.order.data + args.order.rows, 0);
  std::stable_sort(args.order.data, args.order.data + args.order.rows, [&](int32_t i, int32_t j) {
    const int32_t *a = args.coords.row(i), *b = args.coords.row(j);
    return a[0] >= 0 && (b[0] < 0 || Precedes(a, b, args.coords.cols));
  });
}

void Run(const Sort& args, Pool& pool) {
  const Table<int32_t>& coords = args.coords;
  const Box box = LiveBox(coords, pool);
  if (box.empty()) return std::iota(args.order.data, args.order.data + coords.rows, 0);
  const Keys key(box, coords.cols);
  if (!key.fit()) return SortByComparing(args);

  const Scratch<int64_t> keys(coords.rows);
  pool.ForBlocks(coords.rows, kCoordBlock, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      keys[i] = coords.row(i)[0] >= 0 ? key(coords.row(i)) : key.cells();
    }
  });
  RadixSort(keys.get(), coords.rows, key.cells(), args.order.data, pool);
}

const Register<Sort, Run> sort("sort");

}  // namespace
}  // namespace jaxsparse::cpu
