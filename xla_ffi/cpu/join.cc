#include "common/join.h"

#include "cpu/features.h"
#include "cpu/handler.h"
#include "cpu/isa.h"

namespace jaxsparse::cpu {
namespace {

void Run(const Join& args, Pool& pool) {
  if (args.poisoned[0]) return FillWithNan(ActiveRoutines(), args.out);
  const int64_t row_bytes = args.out.row_bytes();
  pool.ForBlocks(args.out.rows, RowsFor(1 << 15, args.out.cols), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      char* to = static_cast<char*>(args.out.data) + i * row_bytes;
      if (!args.mask[i]) {
        std::fill_n(to, row_bytes, 0);
        continue;
      }
      for (const Matrix& part : args.parts) {
        const int64_t bytes = part.row_bytes();
        to = std::copy_n(static_cast<const char*>(part.data) + i * bytes, bytes, to);
      }
    }
  });
}

const Register<Join, Run> join("join");

}  // namespace
}  // namespace jaxsparse::cpu
