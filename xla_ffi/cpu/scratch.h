// Working memory: aligned to a cache line, and not initialised.
#pragma once

#include <cstdint>
#include <memory>
#include <new>

namespace jaxsparse::cpu {

template <typename T>
class Scratch {
 public:
  explicit Scratch(int64_t count)
      : data_(static_cast<T*>(::operator new(count * sizeof(T), kAlignment))) {}

  T* get() const { return data_.get(); }
  T& operator[](int64_t i) const { return get()[i]; }

 private:
  static constexpr std::align_val_t kAlignment{64};
  struct Free {
    void operator()(T* data) const { ::operator delete(data, kAlignment); }
  };
  std::unique_ptr<T, Free> data_;
};

}  // namespace jaxsparse::cpu
