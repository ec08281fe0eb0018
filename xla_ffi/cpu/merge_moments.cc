#include "common/merge_moments.h"

#include <cmath>
#include <vector>

#include "cpu/handler.h"

namespace jaxsparse::cpu {
namespace {

std::vector<int32_t> Integers(const MergeMoments& args, int64_t device) {
  std::vector<int32_t> integers(args.count.rows + args.tag.rows);
  const float* high = args.table.row(device) + args.stats.size();
  const float* low = high + integers.size();
  for (size_t i = 0; i < integers.size(); ++i) {
    integers[i] = (std::lrint(high[i]) & 0x7fff) << 16 | (std::lrint(low[i]) & 0xffff);
  }
  return integers;
}

void Run(const MergeMoments& args, Pool&) {
  const int64_t channels = args.stats.cols, counts = args.count.rows;
  std::vector<std::vector<int32_t>> rows;
  std::vector<int32_t> greatest(args.tag.rows);
  for (int64_t device = 0; device < args.table.rows; ++device) {
    auto& integers = rows.emplace_back(Integers(args, device));
    greatest = std::max(greatest, std::vector<int32_t>(integers.begin() + counts, integers.end()));
    integers.resize(counts);
    if (!args.members[device]) integers.assign(counts, 0);
  }
  std::copy(greatest.begin(), greatest.end(), args.tag.data);

  for (int64_t c = 0; c < std::max(channels, counts); ++c) {
    const int64_t slot = counts == 1 ? 0 : c;
    int64_t total = 0;
    for (const auto& row : rows) total += row[slot];
    args.count[slot] = total;
    if (c >= channels) continue;

    const auto average = [&](const auto& value) {
      double sum = 0;
      for (size_t device = 0; device < rows.size(); ++device) {
        if (rows[device][slot] > 0) sum += rows[device][slot] * value(args.table.row(device));
      }
      return sum / std::max<int64_t>(total, 1);
    };
    const double mean = average([&](const float* row) { return double{row[c]}; });
    args.stats.row(0)[c] = mean;
    args.stats.row(1)[c] = average(
        [&](const float* row) { return row[channels + c] + (row[c] - mean) * (row[c] - mean); });
  }
}

const Register<MergeMoments, Run> merge_moments("merge_moments");

}  // namespace
}  // namespace jaxsparse::cpu
