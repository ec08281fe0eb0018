// WMMA, with the rules that the programming guide gives for it.
//
// A fragment's layout is unspecified, so this one keeps it private: lane 0 holds the whole matrix.
// Sums are truncated, as on the hardware, and so are float32 factors that were not rounded to TF32.
#pragma once

#include "cuda_bf16.h"
#include "cuda_fp16.h"

namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major };
namespace precision {
struct tf32;
}

inline float __float_to_tf32(float x) {  // To nearest, with ties away from zero.
  return std::isfinite(x) ? __uint_as_float((__float_as_uint(x) + 0x1000) & ~0x1fffu) : x;
}

template <typename Use, int M, int N, int K, typename T, typename Layout = void>
class fragment {
  static constexpr bool kTf32 = std::is_same_v<T, precision::tf32>;
  static constexpr bool kSum = std::is_same_v<Use, accumulator>;
  static_assert(M == 16 && N == 16 && (kSum ? K == 8 || K == 16 : K == (kTf32 ? 8 : 16)));
  static constexpr int kRows = std::is_same_v<Use, matrix_b> ? K : M;
  static constexpr int kCols = std::is_same_v<Use, matrix_a> ? K : N;
  using Cell = std::conditional_t<kTf32, float, T>;
  using Place = emulator::Place;

  // Says whether this lane does the work, after checking what the warp's lanes passed.
  static bool Access(const Cell* first, unsigned pitch, Place place) {
    const uint64_t address = reinterpret_cast<uintptr_t>(first);
    if (address % 32 != 0) emulator::Fail("a fragment's memory is not aligned to 32 bytes", place);
    if (pitch * sizeof(Cell) % 16 != 0) emulator::Fail("a pitch is no multiple of 16 bytes", place);
    const uint64_t own = address ^ uint64_t{pitch} << 48;
    if (emulator::MeetWarp(own, place)[0] != own) emulator::Fail("lanes' arguments differ", place);
    return emulator::Lane() == 0;
  }

  float cells_[kRows][kCols];

  template <typename, int, int, int, typename, typename>
  friend class fragment;

 public:
  // For the functions below only.
  void Fill(float value) { std::fill_n(&cells_[0][0], emulator::Lane() ? 0 : M * N, value); }

  void Load(const Cell* first, unsigned pitch, Place place) {
    if (!Access(first, pitch, place)) return;
    for (int r = 0; r < kRows; ++r) {
      for (int c = 0; c < kCols; ++c) {
        const float x = first[std::is_same_v<Layout, col_major> ? c * pitch + r : r * pitch + c];
        cells_[r][c] = kTf32 ? __uint_as_float(__float_as_uint(x) & ~0x1fffu) : x;
      }
    }
  }

  void Store(float* first, unsigned pitch, Place place) const {
    if (!Access(first, pitch, place)) return;
    for (int r = 0; r < M; ++r) std::memcpy(first + r * pitch, cells_[r], sizeof(cells_[r]));
  }

  template <typename A, typename B>
  void MultiplyAdd(const A& a, const B& b, const fragment& sum, Place place) {
    emulator::MeetWarp(0, place);
    for (int i = 0; i < M * N && emulator::Lane() == 0; ++i) {
      double exact = sum.cells_[i / N][i % N];
      for (int k = 0; k < K; ++k) exact += double{a.cells_[i / N][k]} * b.cells_[k][i % N];
      const uint64_t kept = emulator::BitCast<uint64_t>(exact) >> 29 << 29;
      cells_[i / N][i % N] = emulator::BitCast<double>(kept);
    }
  }
};

template <int K>
using Sum = fragment<accumulator, 16, 16, K, float>;

template <int K>
void fill_fragment(Sum<K>& sum, float value) {
  sum.Fill(value);
}

template <typename Fragment, typename Cell>
void load_matrix_sync(Fragment& fragment, const Cell* first, unsigned pitch,
                      emulator::Place place = emulator::Place::Here()) {
  fragment.Load(first, pitch, place);
}

template <int K>
void store_matrix_sync(float* first, const Sum<K>& sum, unsigned pitch, layout_t,
                       emulator::Place place = emulator::Place::Here()) {
  sum.Store(first, pitch, place);
}

template <int K, typename T, typename LayoutA, typename LayoutB>
void mma_sync(Sum<K>& result, const fragment<matrix_a, 16, 16, K, T, LayoutA>& a,
              const fragment<matrix_b, 16, 16, K, T, LayoutB>& b, const Sum<K>& sum,
              emulator::Place place = emulator::Place::Here()) {
  result.MultiplyAdd(a, b, sum, place);
}

}  // namespace nvcuda::wmma
