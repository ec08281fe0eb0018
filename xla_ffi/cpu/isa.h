// The run-time choice among the builds of simd/routines.cc.
#pragma once

#include <string>
#include <vector>

#include "cpu/simd/routines.h"

namespace jaxsparse::cpu {

std::vector<std::string> InstructionSets();
void UseInstructionSet(const std::string& name);
const Routines& ActiveRoutines();

}  // namespace jaxsparse::cpu
