// One block's tile of a matrix product, summed over steps whose rows the caller picks.
//
// A Unit does the arithmetic. It names the `Input` type, the type `Stored` in shared memory, the
// `kDepth` of a step, the oldest `kArchitecture` that runs it, and shared `Memory` of its own. Its
// `Sums` can `Multiply` two panels, and hand out the results four columns at a time (`ForEach`).
#pragma once

#include "cuda/tile/fma.h"
#include "cuda/tile/tensor_cores.h"

namespace jaxsparse::cuda {

#if defined(__CUDA_ARCH__)
constexpr int kCompiledArchitecture = __CUDA_ARCH__ / 10;
#else
constexpr int kCompiledArchitecture = 1000;
#endif

// The tile is kTileRows x kCols. A step adds a @ b, or a.T @ b if kTransposed.
template <typename Unit, int kCols, bool kTransposed>
struct Tile {
  using Input = typename Unit::Input;
  using Stored = typename Unit::Stored;
  static constexpr int kDepth = Unit::kDepth, kWidth = kCols;
  // Code for an older architecture is left empty, and WithTile does not choose it.
  static constexpr bool kCompiles = Unit::kArchitecture <= kCompiledArchitecture;

  using A = std::conditional_t<kTransposed, Panel<Input, Stored, kDepth, kTileRows, 8>,
                               Panel<Input, Stored, kTileRows, kDepth, Vector<Stored>::kSize>>;
  using B = Panel<Input, Stored, kDepth, kCols, 8>;

  struct Memory {
    typename A::Memory a[2];
    typename B::Memory b[2];
    typename Unit::Memory unit;
  };

  // The whole block makes every call.
  class Product {
   public:
    A a;
    B b;

    explicit __device__ Product(Memory& memory) : memory_(memory) {}

    // Adds the panels that were just fetched. Bit r of `rows` says that they matter to row r.
    // While their loads are in flight, it multiplies those of the step before.
    __device__ void Step(uint64_t rows) {
      MultiplyStored();
      side_ ^= 1;
      a.Store(memory_.a[side_]);
      b.Store(memory_.b[side_]);
      wanted_ = (rows & Sums::WarpRows()) != 0;
      __syncthreads();  // The only one: the next step stores to the other side.
    }

    // Calls body(row, col, values) for each four columns of the result.
    template <typename Body>
    __device__ void Finish(const Body& body) {
      MultiplyStored();
      sums_.ForEach(memory_.unit, body);
    }

   private:
    using Sums = typename Unit::template Sums<kCols, kTransposed>;

    __device__ void MultiplyStored() {
      if (wanted_) sums_.Multiply(memory_.a[side_], memory_.b[side_]);
    }

    Memory& memory_;
    Sums sums_;
    int side_ = 0;
    bool wanted_ = false;  // The same throughout a warp.
  };
};

// Does nothing: its attributes say which architecture's code the current device runs.
static __global__ void Probe() {}

// Calls body with the Tile for a result of that many columns. Tensor cores are used if they are
// asked for and the device's code has them for the type.
template <bool kTransposed, typename Body>
void WithTile(Dtype dtype, int64_t cols, bool tensor_cores, const Body& body) {
  const auto with_unit = [&](auto unit) {
    using Unit = decltype(unit);
    const int64_t width = cols <= 128 ? cols : CeilDiv(cols, CeilDiv(cols, 128));
    if (width <= 32) return body(Tile<Unit, 32, kTransposed>{});
    if (width <= 64) return body(Tile<Unit, 64, kTransposed>{});
    if (width <= 96) return body(Tile<Unit, 96, kTransposed>{});
    body(Tile<Unit, 128, kTransposed>{});
  };
  cudaFuncAttributes code{};
  if (tensor_cores) Check(cudaFuncGetAttributes(&code, Listed<Probe>::address));
  WithType(dtype, [&](auto type) {
    using T = decltype(type);
    if (code.ptxVersion >= TensorCores<T>::kArchitecture) return with_unit(TensorCores<T>{});
    with_unit(Fma<T>{});
  });
}

}  // namespace jaxsparse::cuda
