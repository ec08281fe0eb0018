#include "common/gather_scatter.h"

#include "cpu/features.h"
#include "cpu/handler.h"
#include "cpu/isa.h"
#include "cpu/segments.h"

namespace jaxsparse::cpu {
namespace {

// A weighted sum of rows, which takes its terms one by one. A long one is added up in groups, and
// the groups in float64, so that its error does not grow with its length.
class RowSum {
 public:
  RowSum(const Routines& simd, const Matrix& rows) : simd_(simd), rows_(rows) {}

  void Add(int32_t row, float weight) {
    if (count_ == kGroup) Flush();
    index_[count_] = row;
    weights_[count_++] = weight;
  }

  // Writes the sum and starts a new one.
  void Finish(float* out) {
    if (total_.empty()) {
      simd_.weighted_sum(rows_, index_, weights_, count_, out);
      count_ = 0;
    } else {
      Flush();
      std::copy(total_.begin(), total_.end(), out);
      total_.clear();
    }
  }

 private:
  static constexpr int64_t kGroup = 64;

  void Flush() {
    group_.resize(rows_.cols);
    total_.resize(rows_.cols);
    simd_.weighted_sum(rows_, index_, weights_, count_, group_.data());
    for (int64_t c = 0; c < rows_.cols; ++c) total_[c] += group_[c];
    count_ = 0;
  }

  const Routines& simd_;
  const Matrix& rows_;
  int32_t index_[kGroup];
  float weights_[kGroup];
  int64_t count_ = 0;
  std::vector<float> group_;
  std::vector<double> total_;
};

// Row i of out becomes the sum that add_terms(i, sum) describes.
template <typename AddTerms>
void SumRows(const Matrix& rows, const Matrix& out, Pool& pool, const AddTerms& add_terms) {
  const Routines& simd = ActiveRoutines();
  pool.ForBlocks(out.rows, RowsFor(1 << 15, out.cols), [&](int64_t begin, int64_t end) {
    const RowWindow window(simd, out, end - begin);
    RowSum sum(simd, rows);
    float* row = window.At(begin);
    for (int64_t i = begin; i < end; ++i, row += out.cols) {
      add_terms(i, sum);
      sum.Finish(row);
    }
    window.Write(begin, end - begin);
  });
}

// A gather with one term for each row, of weight 1.
void CopyRows(const Gather& args, Pool& pool) {
  constexpr int64_t kAhead = 16;
  const int64_t bytes = args.out.row_bytes();
  const auto source = [&](int64_t m) -> const char* {
    if (static_cast<uint32_t>(args.index[m]) >= args.rows.rows) return nullptr;
    return static_cast<const char*>(args.rows.data) + args.index[m] * bytes;
  };
  pool.ForBlocks(args.out.rows, RowsFor(1 << 15, args.out.cols), [&](int64_t begin, int64_t end) {
    for (int64_t m = begin; m < end; ++m) {
      if (m + kAhead < end) __builtin_prefetch(source(m + kAhead));
      char* to = static_cast<char*>(args.out.data) + m * bytes;
      const char* from = source(m);
      from ? std::copy_n(from, bytes, to) : std::fill_n(to, bytes, 0);
    }
  });
}

void RunGather(const Gather& args, Pool& pool) {
  const float* weights = args.weights.data;
  if (args.index.rows == 1 && std::count(weights, weights + args.out.rows, 1) == args.out.rows) {
    return CopyRows(args, pool);
  }
  SumRows(args.rows, args.out, pool, [&](int64_t m, RowSum& sum) {
    for (int64_t j = 0; j < args.index.rows; ++j) {
      const int32_t row = args.index.row(j)[m];
      if (static_cast<uint32_t>(row) < args.rows.rows) sum.Add(row, args.weights.row(j)[m]);
    }
  });
}

void RunScatter(const Scatter& args, Pool& pool) {
  const uint32_t rows = args.rows.rows;
  SumRows(args.rows, args.out, pool, [&](int64_t n, RowSum& sum) {
    for (uint32_t entry : SegmentEntries(args.order, args.starts, n)) {
      sum.Add(entry % rows, args.weights[entry]);
    }
  });
}

const Register<Gather, RunGather> gather("gather");
const Register<Scatter, RunScatter> scatter("scatter");

}  // namespace
}  // namespace jaxsparse::cpu
