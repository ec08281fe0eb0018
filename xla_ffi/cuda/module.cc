#include "common/module.h"

#include <cuda_runtime_api.h>

PYBIND11_MODULE(_jaxsparse_cuda, module) {
  module.doc() = "jaxsparse's CUDA kernels, as XLA FFI handlers.";
  jaxsparse::DefineModule(module);
  // Versions are 1000 * major + 10 * minor, and architectures 10 * major + minor.
  module.attr("toolkit_version") = CUDART_VERSION;
  module.attr("machine_code") = std::vector<int>{JAXSPARSE_MACHINE_CODE};
  module.attr("ptx") = JAXSPARSE_PTX;
  module.def(
      "driver_version",
      [] {
        int version = 0;
        return cudaDriverGetVersion(&version) == cudaSuccess ? version : 0;
      },
      "The newest CUDA that the driver runs, or 0 if there is no driver.");
}
