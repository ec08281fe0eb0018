// What the handlers of both back ends share: their list, and the way from exceptions to XLA's
// errors.
#pragma once

#include <map>
#include <new>
#include <string>

#include "common/call.h"

namespace jaxsparse {

// Each module has its own, as symbols are hidden.
inline std::map<std::string, XLA_FFI_Handler*>& Handlers() {
  static std::map<std::string, XLA_FFI_Handler*> handlers;
  return handlers;
}

template <typename Body>
ffi::Error Guarded(const char* kernel, const Body& body) {
  const auto failure = [&](ffi::ErrorCode code, const char* message) {
    return ffi::Error(code, std::string("jaxsparse ") + kernel + ": " + message);
  };
  try {
    body();
    return ffi::Error::Success();
  } catch (const std::bad_alloc&) {
    return failure(ffi::ErrorCode::kResourceExhausted, "out of memory");
  } catch (const std::invalid_argument& error) {
    return failure(ffi::ErrorCode::kInvalidArgument, error.what());
  } catch (const std::exception& error) {
    return failure(ffi::ErrorCode::kInternal, error.what());
  }
}

}  // namespace jaxsparse
