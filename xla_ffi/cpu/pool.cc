#include "cpu/pool.h"

#include <atomic>
#include <cfenv>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>

namespace jaxsparse::cpu {
namespace {

// Shared with the helpers, which may start after the loop has ended and then find nothing to do.
struct Loop {
  const std::function<void(int64_t)>* task;
  int64_t count;
  std::fenv_t environment;
  std::atomic<int64_t> next{0};

  std::mutex mutex;
  std::condition_variable finished;
  int64_t done = 0;
  std::exception_ptr error;

  void Work() {
    int64_t ran = 0;
    std::exception_ptr caught;
    for (int64_t i; (i = next.fetch_add(1, std::memory_order_relaxed)) < count; ++ran) {
      try {
        (*task)(i);
      } catch (...) {
        caught = std::current_exception();
      }
    }
    if (ran == 0) return;
    std::lock_guard lock(mutex);
    if (!error) error = caught;
    done += ran;
    if (done == count) finished.notify_one();
  }

  // Denormals must be treated as on the calling thread, or bits would depend on who ran a task.
  void Help() {
    std::fenv_t own;
    std::fegetenv(&own);
    std::fesetenv(&environment);
    Work();
    std::fesetenv(&own);
  }
};

}  // namespace

// The caller works too and waits only for tasks that are running. It never depends on a free pool
// thread, so many devices can share a small pool without deadlock.
void Pool::For(int64_t count, const std::function<void(int64_t)>& task) {
  if (count <= 0) return;
  if (count == 1) return task(0);
  auto loop = std::make_shared<Loop>();
  loop->task = &task;
  loop->count = count;
  std::fegetenv(&loop->environment);
  for (int64_t helpers = std::min(count, size()) - 1; helpers > 0; --helpers) {
    threads_.Schedule([loop] { loop->Help(); });
  }
  loop->Work();
  std::unique_lock lock(loop->mutex);
  loop->finished.wait(lock, [&] { return loop->done == count; });
  if (loop->error) std::rethrow_exception(loop->error);
}

}  // namespace jaxsparse::cpu
