// A function on a stack of its own, which runs until it pauses.
//
// ucontext only starts it. Later switches are the compiler's own setjmp and longjmp, which unlike
// swapcontext make no system call.
#pragma once

#include <sanitizer/asan_interface.h>
#include <ucontext.h>

#include <memory>
#include <utility>

namespace emulator {

class Fiber {
 public:
  // The body never returns.
  explicit Fiber(void (*body)()) : body_(body) {
    getcontext(&start_);
    start_.uc_stack = {stack_.get(), 0, kStack};
    makecontext(&start_, &Enter, 0);
  }

  void Resume() {
    running_ = this;
    void* frames = nullptr;
    Leave(&frames, stack_.get(), kStack);
    Switch(caller_, own_, std::exchange(started_, true) ? nullptr : &start_);
    Arrive(frames, nullptr, nullptr);
  }

  static void Pause() {
    void* frames = nullptr;
    Leave(&frames, caller_stack_, caller_size_);
    Switch(running_->own_, caller_, nullptr);
    Arrive(frames, &caller_stack_, &caller_size_);
  }

 private:
  static constexpr size_t kStack = 128 << 10;
  using Registers = void* [5];

  static void Enter() {
    Arrive(nullptr, &caller_stack_, &caller_size_);
    running_->body_();
  }

  [[gnu::noipa, gnu::no_sanitize("address")]] static void Jump(Registers to) {
    __builtin_longjmp(to, 1);
  }

  [[gnu::noipa, gnu::no_sanitize("address")]] static void Switch(Registers from, Registers to,
                                                                 const ucontext_t* start) {
    if (__builtin_setjmp(from)) return;
    if (start) setcontext(start);
    Jump(to);
  }

#if defined(__SANITIZE_ADDRESS__)
  static constexpr auto Leave = __sanitizer_start_switch_fiber;
  static constexpr auto Arrive = __sanitizer_finish_switch_fiber;
#else
  static void Leave(void**, const void*, size_t) {}
  static void Arrive(void*, const void**, size_t*) {}
#endif

  static inline Fiber* running_;
  static inline Registers caller_;
  static inline const void* caller_stack_;
  static inline size_t caller_size_;

  void (*body_)();
  std::unique_ptr<char[]> stack_{new char[kStack]};
  ucontext_t start_{};
  Registers own_;
  bool started_ = false;
};

}  // namespace emulator
