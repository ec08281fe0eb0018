#include "cpu/isa.h"

#include <atomic>
#include <stdexcept>

namespace jaxsparse::cpu {

extern const Routines baseline, avx2, avx512;

namespace {

std::vector<const Routines*> Supported() {
  std::vector<const Routines*> sets;
#if defined(__x86_64__)
  __builtin_cpu_init();
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#if defined(JAXSPARSE_EMULATE_AVX512)
  const bool has_avx512 = has_avx2;
#else
  const bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512f") &&
                          __builtin_cpu_supports("avx512bw") &&
                          __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
#endif
  if (has_avx512) sets.push_back(&avx512);
  if (has_avx2) sets.push_back(&avx2);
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
