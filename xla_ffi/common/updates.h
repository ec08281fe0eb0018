#pragma once

#include <vector>

#include "common/call.h"

namespace jaxsparse {

using Arrays = std::vector<Table<float>>;

inline Table<float> OfAnyRank(const Operand& operand) { return operand.Floats(operand.rank()); }

inline Arrays Operands(const Call& call, size_t begin, size_t end) {
  Arrays arrays;
  for (size_t i = begin; i < end; ++i) arrays.push_back(OfAnyRank(call.arg(i)));
  return arrays;
}

// The Euclidean norm of all the operands together.
struct GlobalNorm {
  Arrays arrays;
  Table<float> norm;

  explicit GlobalNorm(const Call& call)
      : arrays(Operands(call, 0, call.arg_count())), norm(call.result(0).Floats(0)) {}
};

// Whether the operands hold only finite numbers.
struct AllFinite {
  Arrays arrays;
  Table<uint8_t> finite;

  explicit AllFinite(const Call& call)
      : arrays(Operands(call, 0, call.arg_count())), finite(call.result(0).Bools(0)) {}
};

// The results are the old arrays' memory, and become the new ones if `taken`.
struct Either {
  Arrays old, fresh;
  Table<uint8_t> taken;

  explicit Either(const Call& call)
      : old(Operands(call, 0, call.arg_count() / 2)),
        fresh(Operands(call, old.size(), 2 * old.size())),
        taken(call.arg(2 * old.size()).Bools(0)) {
    for (size_t i = 0; i < old.size(); ++i) {
      const Table<float> out = OfAnyRank(call.result(i));
      Require(out.size() == old[i].size() && out.size() == fresh[i].size(), "sizes differ");
      Require(out.data == old[i].data || out.size() == 0, "a result must alias its old array");
    }
  }
};

}  // namespace jaxsparse
