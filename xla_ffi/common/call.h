// Checked access to the buffers and attributes of one custom call.
//
// Each kernel has a struct in this folder that reads a Call in its constructor. That struct is the
// kernel's signature and its argument checks, for every back end.
#pragma once

#include <cstdint>
#include <limits>
#include <stdexcept>
#include <string>

#include "common/matrix.h"
#include "xla/ffi/api/ffi.h"

namespace jaxsparse {

namespace ffi = xla::ffi;

inline void Require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

// A dense array seen as [rows, cols]: cols is the last axis of an array of rank 2 or more, else 1.
template <typename T>
struct Table {
  T* data;
  int64_t rows;
  int64_t cols;

  // Being constexpr lets device code call these.
  constexpr T* row(int64_t i) const { return data + i * cols; }
  constexpr T& operator[](int64_t i) const { return data[i]; }
  constexpr int64_t size() const { return rows * cols; }
};

class Operand {
 public:
  explicit Operand(ffi::AnyBuffer buffer) : buffer_(buffer) {}

  Table<int32_t> Ints(size_t rank) const { return Typed<int32_t>(ffi::S32, rank); }
  Table<float> Floats(size_t rank) const { return Typed<float>(ffi::F32, rank); }
  Table<uint8_t> Bools(size_t rank) const { return Typed<uint8_t>(ffi::PRED, rank); }

  Table<int32_t> Coords() const {
    const auto coords = Ints(2);
    Require(coords.cols >= 2 && coords.cols <= kMaxCoordColumns, "coords need 2 to 5 columns");
    return coords;
  }

  Matrix Features(size_t rank = 2) const {
    const auto shape = Shaped(rank);
    return {buffer_.untyped_data(), FeatureType(), shape.rows, shape.cols};
  }

  bool Aliases(const Operand& other) const {
    return buffer_.untyped_data() == other.buffer_.untyped_data() || buffer_.element_count() == 0;
  }

  size_t rank() const { return buffer_.dimensions().size(); }

  int64_t dim(size_t axis) const {
    Require(axis < buffer_.dimensions().size(), "a buffer has too few axes");
    return buffer_.dimensions()[axis];
  }

 private:
  struct Shape {
    int64_t rows, cols;
  };

  template <typename T>
  Table<T> Typed(ffi::DataType dtype, size_t rank) const {
    Require(buffer_.element_type() == dtype, "a buffer has the wrong element type");
    const Shape shape = Shaped(rank);
    return {static_cast<T*>(buffer_.untyped_data()), shape.rows, shape.cols};
  }

  Shape Shaped(size_t rank) const {
    const auto dims = buffer_.dimensions();
    Require(dims.size() == rank, "a buffer has the wrong rank");
    Shape shape{1, 1};
    for (size_t axis = 0; axis < rank; ++axis) {
      Require(dims[axis] <= std::numeric_limits<int32_t>::max(), "an axis is 2^31 long or more");
      (axis > 0 && axis + 1 == rank ? shape.cols : shape.rows) *= dims[axis];
    }
    return shape;
  }

  Dtype FeatureType() const {
    if (buffer_.element_type() == ffi::BF16) return Dtype::kBfloat16;
    if (buffer_.element_type() == ffi::F16) return Dtype::kFloat16;
    Require(buffer_.element_type() == ffi::F32, "features must be float32, bfloat16 or float16");
    return Dtype::kFloat32;
  }

  ffi::AnyBuffer buffer_;
};

class Call {
 public:
  Call(ffi::RemainingArgs args, ffi::RemainingRets results, ffi::Dictionary attributes)
      : args_(args), results_(results), attributes_(attributes) {}

  size_t arg_count() const { return args_.size(); }

  Operand arg(size_t i) const {
    auto buffer = args_.get<ffi::AnyBuffer>(i);
    Require(buffer.has_value(), "too few operands");
    return Operand(*buffer);
  }

  Operand result(size_t i) const {
    auto buffer = results_.get<ffi::AnyBuffer>(i);
    Require(buffer.has_value(), "too few results");
    return Operand(**buffer);
  }

  template <typename T>
  T attribute(const char* name) const {
    auto value = attributes_.get<T>(name);
    if (!value.has_value()) throw std::invalid_argument(std::string("bad attribute ") + name);
    return *value;
  }

 private:
  ffi::RemainingArgs args_;
  ffi::RemainingRets results_;
  ffi::Dictionary attributes_;
};

}  // namespace jaxsparse
