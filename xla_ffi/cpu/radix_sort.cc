#include "cpu/radix_sort.h"

#include <numeric>
#include <utility>
#include <vector>

#include "cpu/scratch.h"

namespace jaxsparse::cpu {

// Least significant digit first. Each block of keys counts its digits and then moves its keys to
// places that no other block writes.
void RadixSort(int64_t* keys, int64_t count, int64_t largest, int32_t* order, Pool& pool) {
  constexpr int kMaxDigitBits = 11;
  std::iota(order, order + count, 0);
  if (std::is_sorted(keys, keys + count)) return;

  const int bits = 64 - __builtin_clzll(largest);
  const int digit_bits = CeilDiv(bits, CeilDiv(bits, kMaxDigitBits));
  const int64_t digits = int64_t{1} << digit_bits;
  const int64_t block = std::max<int64_t>(1 << 15, CeilDiv(count, pool.size()));
  const int64_t blocks = CeilDiv(count, block);

  const Scratch<int64_t> spare_keys(count);
  const Scratch<int32_t> spare_order(count);
  int64_t *from_keys = keys, *to_keys = spare_keys.get();
  int32_t *from_order = order, *to_order = spare_order.get();
  std::vector<int32_t> places(blocks * digits);

  for (int shift = 0; shift < bits; shift += digit_bits) {
    const auto digit = [=](int64_t key) { return (key >> shift) & (digits - 1); };
    pool.ForBlocks(count, block, [=, &places](int64_t begin, int64_t end) {
      int32_t* counts = places.data() + begin / block * digits;
      std::fill_n(counts, digits, 0);
      for (int64_t i = begin; i < end; ++i) ++counts[digit(from_keys[i])];
    });
    int32_t next = 0;
    for (int64_t d = 0; d < digits; ++d) {
      for (int64_t b = 0; b < blocks; ++b) next += std::exchange(places[b * digits + d], next);
    }
    pool.ForBlocks(count, block, [=, &places](int64_t begin, int64_t end) {
      int32_t* place = places.data() + begin / block * digits;
      for (int64_t i = begin; i < end; ++i) {
        const int32_t to = place[digit(from_keys[i])]++;
        to_keys[to] = from_keys[i];
        to_order[to] = from_order[i];
      }
    });
    std::swap(from_keys, to_keys);
    std::swap(from_order, to_order);
  }
  if (from_keys == keys) return;
  std::copy_n(from_keys, count, keys);
  std::copy_n(from_order, count, order);
}

}  // namespace jaxsparse::cpu
