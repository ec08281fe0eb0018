// Kernels that each break one rule, for test_emulator.py. With `fault` 0, it copies 32 floats.
#include "cuda/handler.h"
#include "cuda/tile/product.h"

namespace jaxsparse::cuda {
namespace {

using Floats = float[64];

__global__ void Copy(Matrix in, Matrix out, int64_t fault) {
  auto& shared = Shared<Floats>();
  float *from = static_cast<float*>(in.data), *to = static_cast<float*>(out.data);
  const unsigned i = threadIdx.x;
  if (fault != 1) shared[i] = from[i];
  if (fault == 2 && i < 16) __syncthreads();
  if (fault == 3 && i > 0) __ballot_sync(kAllLanes, true);
  if (fault == 4) from[i] = 0;
  if (fault == 5) to[i] = Vector<Float32>::At(in, 0, 1)[0];
  if (fault == 6) to[i] = reinterpret_cast<float*>(shared_memory)[64 + i];
  if (fault == 7) {
    wmma::fragment<wmma::matrix_a, 16, 16, 8, wmma::precision::tf32, wmma::row_major> fragment;
    wmma::load_matrix_sync(fragment, shared + 4, 4);
  }
  if (fault != 8) to[i] = shared[i];
}

void Run(const Call& call, cudaStream_t stream) {
  const Matrix in = call.arg(0).Features(), out = call.result(0).Features();
  const int64_t fault = call.attribute<int64_t>("fault");
  cudaLaunchConfig_t config{dim3(1, fault == 9 ? 65536 : 1), fault == 10 ? 1025 : 32,
                            fault == 11 ? 49153 : sizeof(Floats), fault == 12 ? nullptr : stream};
  if (fault == 13) *static_cast<volatile float*>(out.data) = 0;
  Check(cudaLaunchKernelEx(&config, Copy, in, out, fault));
}

const Register<Run> faulty("faulty");

}  // namespace
}  // namespace jaxsparse::cuda
