#include "common/merge_moments.h"
#include "cuda/handler.h"
#include "cuda/launch.h"

namespace jaxsparse::cuda {
namespace {

// Entry i of a device's counts and tag.
__device__ int32_t Integer(const MergeMoments& args, int64_t device, int64_t i) {
  const float* high = args.table.row(device) + args.stats.size();
  const float* low = high + args.count.rows + args.tag.rows;
  return (__float2int_rn(high[i]) & 0x7fff) << 16 | (__float2int_rn(low[i]) & 0xffff);
}

__device__ void WriteGreatestTag(const MergeMoments& args) {
  for (int64_t i = 0; i < args.tag.rows; ++i) args.tag[i] = 0;
  for (int64_t device = 0; device < args.table.rows; ++device) {
    const auto entry = [&](int64_t i) { return Integer(args, device, args.count.rows + i); };
    int64_t i = 0;
    while (i < args.tag.rows && entry(i) == args.tag[i]) ++i;
    if (i == args.tag.rows || entry(i) < args.tag[i]) continue;
    for (; i < args.tag.rows; ++i) args.tag[i] = entry(i);
  }
}

// A thread for each channel.
__global__ void __launch_bounds__(kThreads) MergeDevices(MergeMoments args) {
  const int64_t c = int64_t{blockIdx.x} * kThreads + threadIdx.x, channels = args.stats.cols;
  if (c == 0) WriteGreatestTag(args);
  if (c >= channels && c >= args.count.rows) return;

  const auto rows = [&](int64_t device) {
    return args.members[device] ? Integer(args, device, args.count.rows == 1 ? 0 : c) : 0;
  };
  int64_t total = 0;
  for (int64_t device = 0; device < args.table.rows; ++device) total += rows(device);
  if (c < args.count.rows) args.count[c] = static_cast<int32_t>(total);
  if (c >= channels) return;

  const auto average = [&](const auto& value) {
    double sum = 0;
    for (int64_t device = 0; device < args.table.rows; ++device) {
      if (const int32_t count = rows(device)) sum += count * value(args.table.row(device));
    }
    return total == 0 ? 0 : sum / total;
  };
  const double mean = average([&](const float* row) { return double{row[c]}; });
  args.stats.row(0)[c] = mean;
  args.stats.row(1)[c] = average(
      [&](const float* row) { return row[channels + c] + (row[c] - mean) * (row[c] - mean); });
}

void Run(const Call& call, cudaStream_t stream) {
  const MergeMoments args(call);
  Launch<MergeDevices>(args.stats.cols / kThreads + 1, kThreads, stream, args);
}

const Register<Run> merge_moments("merge_moments");

}  // namespace
}  // namespace jaxsparse::cuda
