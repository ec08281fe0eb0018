#pragma once

#include "cuda_runtime.h"

using __half = _Float16;

inline float __half2float(__half x) { return x; }
inline __half __float2half_rn(float x) { return x; }
inline __half __ushort_as_half(uint16_t x) { return emulator::BitCast<__half>(x); }
inline uint16_t __half_as_ushort(__half x) { return emulator::BitCast<uint16_t>(x); }
