#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "cpu/handler.h"
#include "cpu/isa.h"

namespace py = pybind11;
using namespace jaxsparse::cpu;

PYBIND11_MODULE(_jaxsparse_cpu, module) {
  module.doc() = "jaxsparse's CPU kernels, as XLA FFI handlers.";
  // Raise this, and INTERFACE in jaxsparse/kernels/native.py, when a signature in common/ changes.
  module.attr("interface") = 2;
  module.attr("jaxlib_version") = JAXSPARSE_JAXLIB;
  module.attr("ffi_version") = py::make_tuple(XLA_FFI_API_MAJOR, XLA_FFI_API_MINOR);
  module.def("handlers", [] {
    py::dict capsules;
    for (const auto& [name, handler] : Handlers()) {
      capsules[name.c_str()] = py::capsule(reinterpret_cast<void*>(handler));
    }
    return capsules;
  });
  module.def("instruction_sets", &InstructionSets, "Those that this processor runs, best first.");
  module.def("instruction_set", [] { return ActiveRoutines().name; }, "The one in use.");
  module.def("use_instruction_set", &UseInstructionSet);
}
