#pragma once

#include "common/call.h"

namespace jaxsparse {

// The result is the operand's own memory, so there is nothing to do.
struct Barrier {
  explicit Barrier(const Call& call) {
    const Operand x = call.arg(0), out = call.result(0);
    Require(out.Aliases(x), "the result must alias the operand");
  }
};

// False, whatever the operand holds.
struct Never {
  Table<uint8_t> out;

  explicit Never(const Call& call) : out(call.result(0).Bools(0)) {}
};

}  // namespace jaxsparse
