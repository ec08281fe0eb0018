// The part of the Python interface that both extension modules have.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "common/handler.h"

namespace jaxsparse {

inline void DefineModule(pybind11::module_& module) {
  // Raise this, and INTERFACE in jaxsparse/kernels/native.py, when a handler's signature changes.
  module.attr("interface") = 9;
  module.attr("jaxlib_version") = JAXSPARSE_JAXLIB;
  module.attr("ffi_version") = pybind11::make_tuple(XLA_FFI_API_MAJOR, XLA_FFI_API_MINOR);
  module.def("handlers", [] {
    pybind11::dict capsules;
    for (const auto& [name, handler] : Handlers()) {
      capsules[name.c_str()] = pybind11::capsule(reinterpret_cast<void*>(handler));
    }
    return capsules;
  });
}

}  // namespace jaxsparse
