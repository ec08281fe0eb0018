#pragma once

#include <cstdint>

#include "cpu/pool.h"

namespace jaxsparse::cpu {

// Sorts keys in [0, largest] in place, stably, and writes where each came from to order.
void RadixSort(int64_t* keys, int64_t count, int64_t largest, int32_t* order, Pool& pool);

}  // namespace jaxsparse::cpu
