#include "common/module.h"

#include "cpu/isa.h"

using namespace jaxsparse::cpu;

PYBIND11_MODULE(_jaxsparse_cpu, module) {
  module.doc() = "jaxsparse's CPU kernels, as XLA FFI handlers.";
  jaxsparse::DefineModule(module);
  module.def("instruction_sets", &InstructionSets, "Those that this processor runs, best first.");
  module.def("instruction_set", [] { return ActiveRoutines().name; }, "The one in use.");
  module.def("use_instruction_set", &UseInstructionSet);
}
