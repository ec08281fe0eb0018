// Runs a launch: one block after another, with a fiber for each thread.
//
// A warp runs as far as it can before the next one starts, and so does a thread within its warp.
// That is the worst case for a missing barrier, in one of the orders or another.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <numeric>
#include <random>
#include <vector>

#include "device.h"
#include "fiber.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

constexpr size_t kSharedLimit = 48 << 10;

namespace jaxsparse::cuda {
alignas(32) unsigned char shared_memory[kSharedLimit];
}

namespace emulator {

int architecture = 90;

namespace {

enum class Order { kForward, kReversed, kShuffled } order;
std::mt19937 random;

std::vector<unsigned> Ordered(unsigned count) {
  std::vector<unsigned> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  if (order == Order::kReversed) std::reverse(numbers.begin(), numbers.end());
  if (order == Order::kShuffled) std::shuffle(numbers.begin(), numbers.end(), random);
  return numbers;
}

dim3 IndexOf(unsigned number, dim3 size) {
  return {number % size.x, number / size.x % size.y, number / size.x / size.y};
}

enum class Waits { kForWarp, kForBlock, kForNextBlock };

void RunKernels();

struct Thread {
  Fiber fiber{RunKernels};
  dim3 index;
  Waits waits;
  Place place;
  uint64_t brought;

  bool Meets(const Thread& other) const {
    return waits == other.waits && place.line == other.place.line &&
           (place.file == other.place.file || std::strcmp(place.file, other.place.file) == 0);
  }
};

std::deque<Thread> threads;
const std::function<void()>* kernel;
unsigned current;
uint64_t warp_values[32];

void Wait(Waits waits, Place place) {
  threads[current].waits = waits;
  threads[current].place = place;
  Fiber::Pause();
}

void RunKernels() {
  while (true) {
    (*kernel)();
    Wait(Waits::kForNextBlock, {"the kernel's end", 0});
  }
}

void RequireTogether(unsigned first, unsigned count) {
  for (unsigned i = first; i < first + count; ++i) {
    if (threads[i].Meets(threads[first])) continue;
    const Thread& waiting = threads[threads[i].waits == Waits::kForNextBlock ? first : i];
    Fail("some threads wait here for others that do not come", waiting.place);
  }
}

// Until its threads reach a block's barrier or the end.
void RunWarp(unsigned first, unsigned count) {
  const std::vector<unsigned> lanes = Ordered(count);
  while (true) {
    for (unsigned lane : lanes) {
      Thread& thread = threads[current = first + lane];
      threadIdx = thread.index;
      thread.fiber.Resume();
    }
    RequireTogether(first, count);
    if (threads[first].waits != Waits::kForWarp) return;
    if (count < 32) Fail("a warp operation names lanes that do not exist", threads[first].place);
    for (unsigned lane = 0; lane < 32; ++lane) warp_values[lane] = threads[first + lane].brought;
  }
}

void RunBlock(unsigned count) {
  do {
    for (unsigned warp : Ordered((count + 31) / 32)) {
      RunWarp(warp * 32, std::min(count - warp * 32, 32u));
    }
    RequireTogether(0, count);
  } while (threads[0].waits == Waits::kForBlock);
}

bool Within(dim3 size, dim3 limit) {
  return size.x - 1 < limit.x && size.y - 1 < limit.y && size.z - 1 < limit.z;
}

}  // namespace

void Fail(const char* message, Place place) {
  std::fprintf(stderr, "CUDA emulator: %s:%d: %s\n", place.file, place.line, message);
  std::abort();
}

int Lane() { return current % 32; }

const uint64_t* MeetWarp(uint64_t value, Place place) {
  threads[current].brought = value;
  Wait(Waits::kForWarp, place);
  return warp_values;
}

cudaError_t RunGrid(const cudaLaunchConfig_t& config, const std::function<void()>& body) {
  using jaxsparse::cuda::shared_memory;
  blockDim = config.blockDim;
  gridDim = config.gridDim;
  const unsigned count = blockDim.x * blockDim.y * blockDim.z;
  const size_t shared = config.dynamicSmemBytes;
  if (config.stream != Stream()) return cudaErrorInvalidResourceHandle;
  if (!Within(blockDim, {1024, 1024, 64}) || count > 1024 ||
      !Within(gridDim, {0x7fffffff, 65535, 65535}) || shared > kSharedLimit) {
    return cudaErrorInvalidConfiguration;
  }

  const OnDevice on_device;
  kernel = &body;
  if (threads.size() < count) threads.resize(count);
  for (unsigned i = 0; i < count; ++i) threads[i].index = IndexOf(i, blockDim);
  Poison(shared_memory, kSharedLimit);
  ASAN_POISON_MEMORY_REGION(shared_memory + shared, kSharedLimit - shared);
  for (unsigned block : Ordered(gridDim.x * gridDim.y * gridDim.z)) {
    blockIdx = IndexOf(block, gridDim);
    RunBlock(count);
    Poison(shared_memory, shared);
  }
  ASAN_UNPOISON_MEMORY_REGION(shared_memory, kSharedLimit);
  return cudaSuccess;
}

}  // namespace emulator

void __syncthreads(emulator::Place place) { emulator::Wait(emulator::Waits::kForBlock, place); }

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorInvalidConfiguration ? "invalid configuration" : "wrong stream";
}

cudaError_t cudaMemsetAsync(void* data, int byte, size_t size, cudaStream_t stream) {
  if (stream != emulator::Stream()) return cudaErrorInvalidResourceHandle;
  const emulator::OnDevice on_device;
  std::memset(data, byte, size);
  return cudaSuccess;
}

extern "C" [[gnu::visibility("default")]] void emulator_configure(int order, int architecture) {
  emulator::order = static_cast<emulator::Order>(order);
  emulator::architecture = architecture;
  emulator::random.seed(0);
}
