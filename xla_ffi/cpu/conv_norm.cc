#include "common/conv_norm.h"

#include "cpu/convolution.h"
#include "cpu/handler.h"
#include "cpu/isa.h"

namespace jaxsparse::cpu {
namespace {

struct Args : ConvAffine {
  explicit Args(const Call& call) : ConvAffine(call, call.arg_count() > kResidual) {}
};

void Poison(const Routines& simd, const Args& args) {
  FillWithNan(simd, args.out);
  const std::vector<float> zeros(args.out.cols);
  for (int64_t i = 0; i < args.out.rows; ++i) {
    if (!args.mask[i]) simd.store(args.out, i * args.out.cols, args.out.cols, zeros.data());
  }
}

void Run(const Args& args, Pool& pool) {
  const Routines& simd = ActiveRoutines();
  if (args.poisoned[0]) return Poison(simd, args);
  const int64_t cols = args.out.cols / args.groups;
  Convolution(args, simd).Run(pool, [&](int64_t first, int64_t rows, Rows sums, Rows results) {
    const bool adds = args.residual.data != nullptr;
    const RowWindow window(simd, args.residual, adds ? rows : 0);
    const float* residual = adds ? window.Read(first, rows) : nullptr;
    for (int64_t g = 0, c = 0; g < args.groups; ++g, c += cols) {
      const Affine affine{args.center.data + c, args.coefficients.row(0) + c,
                          args.coefficients.row(1) + c, args.relu};
      const auto own = [&](Rows all) {
        return Rows{all.data + g * (all.stride / args.groups), all.stride};
      };
      simd.affine(affine, args.mask.data + first, rows, cols, adds ? residual + c : nullptr,
                  args.out.cols, own(sums), own(results));
    }
  });
}

const Register<Args, Run> conv_affine("conv_affine");

}  // namespace
}  // namespace jaxsparse::cpu
