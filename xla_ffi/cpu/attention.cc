#include "common/attention.h"

#include "cpu/handler.h"
#include "cpu/isa.h"
#include "cpu/scratch.h"

namespace jaxsparse::cpu {
namespace {

void CheckPatches(const PatchOperands& args) {
  for (int64_t patch = 0; patch < args.rows.rows; ++patch) {
    const int32_t queries = args.sizes.row(patch)[0], keys = args.sizes.row(patch)[1];
    Require(0 <= queries && queries <= keys && keys <= args.rows.cols, "a size is out of range");
    const int32_t* rows = args.rows.row(patch);
    const auto exists = [&](int32_t row) { return 0 <= row && row < args.qkv.rows; };
    Require(std::all_of(rows, rows + keys, exists), "a row is out of range");
  }
}

void Clear(const Matrix& matrix, Pool& pool) {
  const int64_t bytes = matrix.rows * matrix.row_bytes();
  pool.ForBlocks(bytes, 1 << 18, [&](int64_t begin, int64_t end) {
    std::memset(static_cast<char*>(matrix.data) + begin, 0, end - begin);
  });
}

// One head of one patch, as float32 tables of its own. Tables 0 to 2 are q, k and v.
class Task {
 public:
  Task(const PatchOperands& args, int64_t number, int tables, int score_tables)
      : simd(ActiveRoutines()),
        queries(args.sizes.row(number / args.heads)[0]),
        keys(args.sizes.row(number / args.heads)[1]),
        width_(args.qkv.cols / (3 * args.heads)),
        stride_(RoundUp(width_, Head::kRound)),
        room_(RoundUp(keys, Head::kRound)),
        column_(number % args.heads * width_),
        channels_(args.qkv.cols / 3),
        rows_(args.rows.row(number / args.heads)),
        tables_(tables * room_ * stride_),
        work_((stride_ + score_tables * room_) * Head::kMostQueries) {
    std::fill_n(tables_.get(), tables * room_ * stride_, 0.0f);
    for (int part = 0; part < 3; ++part) Load(args.qkv, part, part ? keys : queries, part);
  }

  float* table(int i) const { return tables_.get() + i * room_ * stride_; }
  float* scores(int i) const { return work_.get() + (stride_ + i * room_) * Head::kMostQueries; }

  Head head() const {
    return {table(0), table(1), table(2), queries, keys, width_, stride_, work_.get(), scores(0)};
  }

  // These copy `count` rows between a table and the head's columns in a third of a matrix.
  void Load(const Matrix& matrix, int part, int64_t count, int to) const {
    for (int64_t i = 0; i < count; ++i) {
      simd.load(matrix, At(matrix, part, i), width_, table(to) + i * stride_);
    }
  }

  void Store(const Matrix& matrix, int part, int64_t count, int from) const {
    for (int64_t i = 0; i < count; ++i) {
      simd.store(matrix, At(matrix, part, i), width_, table(from) + i * stride_);
    }
  }

  const Routines& simd;
  const int64_t queries, keys;

 private:
  int64_t At(const Matrix& matrix, int part, int64_t i) const {
    return rows_[i] * matrix.cols + part * channels_ + column_;
  }

  const int64_t width_, stride_, room_, column_, channels_;
  const int32_t* rows_;
  const Scratch<float> tables_, work_;
};

void Forward(const Attention& args, Pool& pool) {
  CheckPatches(args);
  Clear(args.out, pool);
  pool.For(args.rows.rows * args.heads, [&](int64_t number) {
    if (args.sizes.row(number / args.heads)[0] == 0) return;
    const Task task(args, number, 4, 1);
    task.simd.attend(task.head(), task.table(3));
    task.Store(args.out, 0, task.queries, 3);
  });
}

// A patch that borrows keys adds to their gradients after their own patch has written them, so no
// two tasks meet and the order of the sum is fixed.
void Backward(const AttentionGrad& args, Pool& pool) {
  CheckPatches(args);
  Clear(args.out, pool);
  for (const bool borrows : {false, true}) {
    pool.For(args.rows.rows * args.heads, [&](int64_t number) {
      const int32_t* sizes = args.sizes.row(number / args.heads);
      if (sizes[0] == 0 || (sizes[0] < sizes[1]) != borrows) return;
      const Task task(args, number, 7, 2);
      task.Load(args.grad, 0, task.queries, 3);
      for (int part = 1; borrows && part < 3; ++part) {
        task.Load(args.out, part, task.keys, 4 + part);
      }
      task.simd.attend_back(task.head(), {task.table(3), task.table(4), task.table(5),
                                          task.table(6), task.scores(1)});
      for (int part = 0; part < 3; ++part) {
        task.Store(args.out, part, part ? task.keys : task.queries, 4 + part);
      }
    });
  }
}

const Register<Attention, Forward> attention("attention");
const Register<AttentionGrad, Backward> attention_grad("attention_grad");

}  // namespace
}  // namespace jaxsparse::cpu
