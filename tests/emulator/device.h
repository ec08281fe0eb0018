// What the emulated launches and the emulated FFI share.
#pragma once

#include <cuda_runtime.h>

namespace emulator {

// The only stream that work may go to.
cudaStream_t Stream();

// Fills memory with what reads as NaN in every float type, and as a huge index.
inline void Poison(void* data, size_t size) {
  auto* bytes = static_cast<unsigned char*>(data);
  for (size_t i = 0; i < size; ++i) bytes[i] = i % 2 ? 0x7f : 0xff;
}

// While one exists, the call's buffers may be touched. AddressSanitizer enforces that.
struct OnDevice {
  OnDevice();
  ~OnDevice();
};

}  // namespace emulator
