// The part of CUDA that xla_ffi/cuda uses, for a host compiler.
//
// What a handler must not call (allocation, synchronisation, float atomics) is not declared, so
// code that calls it does not compile.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <tuple>

#define __host__
#define __device__
#define __global__
#define __shared__
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(...)

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

extern dim3 threadIdx, blockIdx, blockDim, gridDim;

enum cudaError_t { cudaSuccess, cudaErrorInvalidConfiguration, cudaErrorInvalidResourceHandle };
using cudaStream_t = struct CUstream_st*;

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
};

struct cudaFuncAttributes {
  int ptxVersion;
};

namespace emulator {

// Where in the source a thread waits. All that meet there must name the same place.
struct Place {
  const char* file;
  int line;
  static constexpr Place Here(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
    return {file, line};
  }
};

extern int architecture;

[[noreturn]] void Fail(const char* message, Place place);
cudaError_t RunGrid(const cudaLaunchConfig_t& config, const std::function<void()>& kernel);
int Lane();
// Waits for the whole warp, and returns what each lane brought.
const uint64_t* MeetWarp(uint64_t value, Place place);

template <typename To, typename From>
To BitCast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof(to));
  return to;
}

}  // namespace emulator

const char* cudaGetErrorString(cudaError_t error);
cudaError_t cudaMemsetAsync(void* data, int byte, size_t size, cudaStream_t stream);

template <typename... Parameters, typename... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Arguments&&... arguments) {
  static_assert((sizeof(Parameters) + ... + 0) <= 4096, "a kernel's parameters are too large");
  static_assert((std::is_trivially_copyable_v<Parameters> && ...));
  const std::tuple<Parameters...> copies(arguments...);
  return emulator::RunGrid(*config, [&] { std::apply(kernel, copies); });
}

template <typename Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, Kernel*) {
  attributes->ptxVersion = emulator::architecture;
  return cudaSuccess;
}

void __syncthreads(emulator::Place place = emulator::Place::Here());

inline void __syncwarp(emulator::Place place = emulator::Place::Here()) {
  emulator::MeetWarp(0, place);
}

inline unsigned __ballot_sync(unsigned mask, int vote,
                              emulator::Place place = emulator::Place::Here()) {
  if (mask != 0xffffffff) emulator::Fail("only whole warps are emulated", place);
  const uint64_t* votes = emulator::MeetWarp(vote != 0, place);
  unsigned ballot = 0;
  for (int lane = 0; lane < 32; ++lane) ballot |= votes[lane] << lane;
  return ballot;
}

inline int atomicMax(int* address, int value) {
  const int old = *address;
  if (value > old) *address = value;
  return old;
}

inline float __fdividef(float x, float y) { return x * (1 / y); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __float2int_rn(float x) { return static_cast<int>(std::lrint(x)); }
inline float __uint_as_float(uint32_t x) { return emulator::BitCast<float>(x); }
inline uint32_t __float_as_uint(float x) { return emulator::BitCast<uint32_t>(x); }

using std::isfinite;
using std::isnan;
