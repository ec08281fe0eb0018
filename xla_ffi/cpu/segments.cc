#include "common/segments.h"

#include <numeric>
#include <vector>

#include "cpu/handler.h"

namespace jaxsparse::cpu {
namespace {

// A counting sort. Values out of range go to one more segment, after the real ones.
void Run(const Segments& args, Pool&) {
  const uint32_t size = args.starts.rows - 1;
  const int64_t count = args.index.size();
  const auto segment = [&](int64_t i) { return std::min<uint32_t>(args.index[i], size); };

  std::vector<int32_t> next(size + int64_t{1});
  for (int64_t i = 0; i < count; ++i) ++next[segment(i)];
  std::exclusive_scan(next.begin(), next.end(), args.starts.data, 0);
  std::copy_n(args.starts.data, next.size(), next.begin());
  for (int64_t i = 0; i < count; ++i) args.order[next[segment(i)]++] = i;
}

const Register<Segments, Run> segments("segments");

}  // namespace
}  // namespace jaxsparse::cpu
