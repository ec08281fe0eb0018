// Working memory: aligned to a cache line, and not initialised.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace jaxsparse::cpu {

template <typename T>
class Scratch {
 public:
  // Aligned by hand, because the C library's aligned allocation bypasses its fast path.
  explicit Scratch(int64_t count)
      : bytes_(count ? new std::byte[count * sizeof(T) + kLine - alignof(T)] : nullptr) {
    const uintptr_t address = reinterpret_cast<uintptr_t>(bytes_.get());
    data_ = reinterpret_cast<T*>((address + kLine - 1) / kLine * kLine);
  }

  T* get() const { return data_; }
  T& operator[](int64_t i) const { return data_[i]; }

 private:
#if defined(__SANITIZE_ADDRESS__)
  static constexpr size_t kLine = alignof(T);  // Slack would hide an overrun.
#else
  static constexpr size_t kLine = 64;
#endif
  std::unique_ptr<std::byte[]> bytes_;
  T* data_;
};

}  // namespace jaxsparse::cpu
