#include "common/updates.h"

#include <cmath>
#include <numeric>

#include "cpu/handler.h"

namespace jaxsparse::cpu {
namespace {

// In float64, where no sum of finite float32 squares overflows.
double SumOfSquares(const Arrays& arrays, Pool& pool) {
  constexpr int64_t kLanes = 16;
  std::vector<double> sums(arrays.size());
  pool.For(arrays.size(), [&](int64_t a) {
    const float* x = arrays[a].data;
    const int64_t size = arrays[a].size(), whole = size / kLanes * kLanes;
    double lanes[kLanes] = {};
    for (int64_t i = 0; i < whole; i += kLanes) {
      for (int64_t j = 0; j < kLanes; ++j) lanes[j] += double{x[i + j]} * x[i + j];
    }
    for (int64_t i = whole; i < size; ++i) lanes[0] += double{x[i]} * x[i];
    sums[a] = std::accumulate(lanes, lanes + kLanes, 0.0);
  });
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

void RunNorm(const GlobalNorm& args, Pool& pool) {
  args.norm[0] = std::sqrt(static_cast<float>(SumOfSquares(args.arrays, pool)));
}

void RunFinite(const AllFinite& args, Pool& pool) {
  args.finite[0] = std::isfinite(SumOfSquares(args.arrays, pool));
}

void RunEither(const Either& args, Pool& pool) {
  if (!args.taken[0]) return;
  pool.For(args.old.size(), [&](int64_t a) {
    std::copy_n(args.fresh[a].data, args.fresh[a].size(), args.old[a].data);
  });
}

const Register<GlobalNorm, RunNorm> global_norm("global_norm");
const Register<AllFinite, RunFinite> all_finite("all_finite");
const Register<Either, RunEither> either("either");

}  // namespace
}  // namespace jaxsparse::cpu
