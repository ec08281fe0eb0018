#pragma once

#include "common/call.h"

namespace jaxsparse {

// map[d, u]: the source row at strides * target[u] + dilation * d - padding, or -1.
// Offsets d count through the window in C order.
struct KernelMap {
  using Axes = ffi::Span<const int64_t>;
  static constexpr int64_t kMaxReach = int64_t{1} << 28;

  Table<int32_t> source, source_order, target, target_order, map;
  Axes window, strides, dilation, padding;

  explicit KernelMap(const Call& call)
      : source(call.arg(0).Coords()),
        source_order(call.arg(1).Ints(1)),
        target(call.arg(2).Coords()),
        target_order(call.arg(3).Ints(1)),
        map(call.result(0).Ints(2)),
        window(call.attribute<Axes>("shape")),
        strides(call.attribute<Axes>("strides")),
        dilation(call.attribute<Axes>("dilation")),
        padding(call.attribute<Axes>("padding")) {
    Require(source.cols == target.cols, "coords differ in their number of columns");
    Require(source_order.rows == source.rows && target_order.rows == target.rows,
            "an order needs one entry a row");
    for (const Axes& axes : {window, strides, dilation, padding}) {
      Require(static_cast<int64_t>(axes.size()) == source.cols - 1, "window and coords disagree");
      for (int64_t value : axes)
        Require(value > -kMaxReach && value < kMaxReach, "window too large");
    }
    int64_t volume = 1;
    for (size_t axis = 0; axis < window.size(); ++axis) {
      Require(window[axis] > 0 && strides[axis] > 0 && dilation[axis] > 0,
              "window is not positive");
      volume *= window[axis];
      Require(volume <= map.rows, "map has too few offsets");
    }
    Require(map.rows == volume && map.cols == target.rows, "map has the wrong shape");
  }
};

// inverse[d, map[d, u]] = u, and -1 elsewhere.
struct InvertMap {
  Table<int32_t> map, inverse;

  explicit InvertMap(const Call& call) : map(call.arg(0).Ints(2)), inverse(call.result(0).Ints(2)) {
    Require(map.rows == inverse.rows, "maps differ in their number of offsets");
  }
};

}  // namespace jaxsparse
