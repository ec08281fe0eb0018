#pragma once

#include "common/call.h"

namespace jaxsparse {

// out[u] = sum over d of x[map[d, u]] @ kernel[d], or kernel[d].T if transposed; NaN if poisoned.
struct Conv {
  Matrix x, kernel, out;
  Table<int32_t> map;
  Table<uint8_t> poisoned;
  bool transposed;

  explicit Conv(const Call& call)
      : x(call.arg(0).Features()),
        kernel(call.arg(1).Features(3)),
        out(call.result(0).Features()),
        map(call.arg(2).Ints(2)),
        poisoned(call.arg(3).Bools(0)),
        transposed(call.attribute<bool>("transposed")) {
    const Operand weights = call.arg(1);
    Require(x.dtype == kernel.dtype && x.dtype == out.dtype, "element types differ");
    Require(weights.dim(0) == map.rows && out.rows == map.cols, "map has the wrong shape");
    Require(
        weights.dim(transposed ? 2 : 1) == x.cols && weights.dim(transposed ? 1 : 2) == out.cols,
        "kernel and features disagree on channels");
  }
};

// out[d] = sum over u of outer(x[map[d, u]], grad[u]); NaN if poisoned.
struct ConvKernelGrad {
  Matrix x, grad, out;
  Table<int32_t> map;
  Table<uint8_t> poisoned;

  explicit ConvKernelGrad(const Call& call)
      : x(call.arg(0).Features()),
        grad(call.arg(1).Features()),
        out(call.result(0).Features(3)),
        map(call.arg(2).Ints(2)),
        poisoned(call.arg(3).Bools(0)) {
    const Operand weights = call.result(0);
    Require(x.dtype == grad.dtype && x.dtype == out.dtype, "element types differ");
    Require(weights.dim(0) == map.rows && grad.rows == map.cols, "map has the wrong shape");
    Require(weights.dim(1) == x.cols && out.cols == grad.cols,
            "kernel and features disagree on channels");
  }
};

}  // namespace jaxsparse
