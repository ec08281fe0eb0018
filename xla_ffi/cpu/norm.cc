// Column reductions in a fixed tree: float32 within a block of rows, float64 over the blocks of a
// task and over the tasks. Block and task sizes follow from the shapes alone.
#include "common/norm.h"

#include "cpu/features.h"
#include "cpu/handler.h"
#include "cpu/isa.h"

namespace jaxsparse::cpu {
namespace {

constexpr int64_t kBlockRows = 128;

int64_t TaskRows(int64_t cols) { return RoundUp(RowsFor(1 << 17, cols), kBlockRows); }

struct Spread {
  int64_t count = 0;
  std::vector<double> mean, squares;  // squares: the summed squared deviations from the mean.

  explicit Spread(int64_t cols) : mean(cols), squares(cols) {}

  // Chan's formula.
  void Merge(const Spread& other) {
    if (other.count == 0) return;
    const double share = static_cast<double>(other.count) / (count + other.count);
    const double cross = share * count;
    for (size_t c = 0; c < mean.size(); ++c) {
      const double delta = other.mean[c] - mean[c];
      mean[c] += delta * share;
      squares[c] += other.squares[c] + delta * delta * cross;
    }
    count += other.count;
  }
};

// Two passes over each block while it is in cache: one for a center near its mean, one around that.
Spread SpreadOfRows(const Moments& args, const Routines& simd, int64_t begin, int64_t end) {
  const int64_t cols = args.x.cols;
  const RowWindow window(simd, args.x, kBlockRows);
  std::vector<float> center(cols), sums(2 * cols);
  float *sum = sums.data(), *squares = sum + cols;
  Spread total(cols), block(cols);
  for (int64_t first = begin; first < end; first += kBlockRows) {
    const int64_t rows = std::min(kBlockRows, end - first);
    const uint8_t* mask = args.mask.data + first;
    block.count = rows - std::count(mask, mask + rows, 0);
    if (block.count == 0) continue;
    const float* x = window.Read(first, rows);
    const int64_t live = std::find_if(mask, mask + rows, [](uint8_t m) { return m; }) - mask;
    const double each = 1.0 / block.count;
    std::copy_n(x + live * cols, cols, center.begin());
    for (bool last : {false, true}) {
      std::fill(sums.begin(), sums.end(), 0.0f);
      const bool more = last && args.x.dtype == Dtype::kFloat32 && first + 2 * rows <= end;
      simd.deviations(x, mask, rows, cols, center.data(), sum, squares, more);
      for (int64_t c = 0; c < cols && !last; ++c) center[c] += sum[c] * each;
    }
    for (int64_t c = 0; c < cols; ++c) {
      block.mean[c] = center[c] + sum[c] * each;
      block.squares[c] = std::max(squares[c] - sum[c] * each * sum[c], 0.0);
    }
    total.Merge(block);
  }
  return total;
}

void RunMoments(const Moments& args, Pool& pool) {
  const Routines& simd = ActiveRoutines();
  const int64_t cols = args.x.cols, task_rows = TaskRows(cols);
  std::vector<Spread> parts(CeilDiv(args.x.rows, task_rows), Spread(0));
  pool.ForBlocks(args.x.rows, task_rows, [&](int64_t begin, int64_t end) {
    parts[begin / task_rows] = SpreadOfRows(args, simd, begin, end);
  });
  Spread total(cols);
  for (const Spread& part : parts) total.Merge(part);
  args.count[0] = total.count;
  for (int64_t c = 0; c < cols; ++c) {
    args.stats.row(0)[c] = total.mean[c];
    args.stats.row(1)[c] = total.squares[c] / std::max<int64_t>(total.count, 1);
  }
}

void RunSums(const Sums& args, Pool& pool) {
  const Routines& simd = ActiveRoutines();
  const int64_t cols = args.x.cols, task_rows = TaskRows(cols), size = 2 * cols;
  std::vector<std::vector<double>> parts(CeilDiv(args.x.rows, task_rows));
  pool.ForBlocks(args.x.rows, task_rows, [&](int64_t begin, int64_t end) {
    const RowWindow grad(simd, args.grad, kBlockRows), x(simd, args.x, kBlockRows);
    std::vector<double> total(size);
    std::vector<float> block(size);
    for (int64_t first = begin; first < end; first += kBlockRows) {
      const int64_t rows = std::min(kBlockRows, end - first);
      std::fill(block.begin(), block.end(), 0.0f);
      simd.products(grad.Read(first, rows), x.Read(first, rows), args.mask.data + first, rows, cols,
                    args.center.data, args.gate.data, block.data(), block.data() + cols);
      for (int64_t i = 0; i < size; ++i) total[i] += block[i];
    }
    parts[begin / task_rows] = std::move(total);
  });
  for (int64_t i = 0; i < size; ++i) {
    double total = 0;
    for (const auto& part : parts) total += part[i];
    args.out[i] = total;
  }
}

const Register<Moments, RunMoments> moments("moments");
const Register<Sums, RunSums> sums("sums");

}  // namespace
}  // namespace jaxsparse::cpu
