#include "cpu/isa.h"

#include <atomic>
#include <stdexcept>

#if defined(__aarch64__) && defined(JAXSPARSE_HAS_BFLOAT16)
#include <sys/auxv.h>
#endif

namespace jaxsparse::cpu {

extern const Routines baseline, avx2, avx512, avx512_bf16, neon_bf16;

namespace {

std::vector<const Routines*> Supported() {
  std::vector<const Routines*> sets;
#if defined(__x86_64__)
  __builtin_cpu_init();
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#if defined(JAXSPARSE_EMULATE_AVX512)
  if (has_avx2) sets = {&avx512_bf16, &avx512};
#else
  if (has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    sets.push_back(&avx512);
#if defined(JAXSPARSE_HAS_BFLOAT16)
    // AMD's dot product has twice the throughput of its float32 multiply-add; Intel's has no more.
    if (__builtin_cpu_supports("avx512bf16")) {
      sets.insert(__builtin_cpu_is("amd") ? sets.begin() : sets.end(), &avx512_bf16);
    }
#endif
  }
#endif
  if (has_avx2) sets.push_back(&avx2);
#elif defined(JAXSPARSE_HAS_BFLOAT16)
  constexpr unsigned long kBfloat16 = 1 << 14;  // HWCAP2_BF16, which older headers lack.
  if (getauxval(AT_HWCAP2) & kBfloat16) sets.push_back(&neon_bf16);
#endif
  sets.push_back(&baseline);
  return sets;
}

std::atomic<const Routines*> active{Supported().front()};

}  // namespace

std::vector<std::string> InstructionSets() {
  std::vector<std::string> names;
  for (const Routines* routines : Supported()) names.push_back(routines->name);
  return names;
}

void UseInstructionSet(const std::string& name) {
  std::string names;
  for (const Routines* routines : Supported()) {
    if (name == routines->name) return active.store(routines);
    names += std::string(names.empty() ? "" : ", ") + routines->name;
  }
  throw std::invalid_argument("this processor runs " + names + ", not '" + name + "'");
}

const Routines& ActiveRoutines() { return *active.load(); }

}  // namespace jaxsparse::cpu
