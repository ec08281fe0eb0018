#pragma once

#include "common/call.h"

namespace jaxsparse {

// out[u] = sum over d of x[map[d, u]] * kernel[d], channel by channel; NaN if poisoned.
struct Depthwise {
  Matrix x, kernel, out;
  Table<int32_t> map;
  Table<uint8_t> poisoned;

  explicit Depthwise(const Call& call)
      : x(call.arg(0).Features()),
        kernel(call.arg(1).Features()),
        out(call.result(0).Features()),
        map(call.arg(2).Ints(2)),
        poisoned(call.arg(3).Bools(0)) {
    Require(x.dtype == kernel.dtype && x.dtype == out.dtype, "element types differ");
    Require(kernel.rows == map.rows && out.rows == map.cols, "map has the wrong shape");
    Require(kernel.cols == x.cols && out.cols == x.cols,
            "kernel and features disagree on channels");
  }
};

// out[d] = sum over u of x[map[d, u]] * grad[u], channel by channel; NaN if poisoned.
struct DepthwiseKernelGrad {
  Matrix x, grad, out;
  Table<int32_t> map;
  Table<uint8_t> poisoned;

  explicit DepthwiseKernelGrad(const Call& call)
      : x(call.arg(0).Features()),
        grad(call.arg(1).Features()),
        out(call.result(0).Features()),
        map(call.arg(2).Ints(2)),
        poisoned(call.arg(3).Bools(0)) {
    Require(x.dtype == grad.dtype && x.dtype == out.dtype, "element types differ");
    Require(out.rows == map.rows && grad.rows == map.cols, "map has the wrong shape");
    Require(grad.cols == x.cols && out.cols == x.cols, "kernel and features disagree on channels");
  }
};

}  // namespace jaxsparse
