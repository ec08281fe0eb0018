// Turns a function of a kernel's arguments into an XLA FFI handler, and lists it for module.cc.
#pragma once

#include "common/handler.h"
#include "cpu/pages.h"
#include "cpu/pool.h"

namespace jaxsparse::cpu {

template <typename Args, void (*Run)(const Args&, Pool&)>
class Register {
 public:
  explicit Register(const char* name) {
    name_ = name;
    Handlers()[name] = &Handle;
  }

 private:
  static ffi::Error Execute(ffi::ThreadPool threads, ffi::RemainingArgs args,
                            ffi::RemainingRets results, ffi::Dictionary attributes) {
    return Guarded(name_, [&] {
      const auto input = args.get<ffi::AnyBuffer>(0);
      const bool large = input.has_value() && input->size_bytes() >= kLargeBuffer;
      for (size_t i = 0; i < results.size(); ++i) {
        auto buffer = results.get<ffi::AnyBuffer>(i);
        if (buffer.has_value() && (large || (*buffer)->size_bytes() >= kLargeBuffer)) {
          PreferHugePages((*buffer)->untyped_data(), (*buffer)->size_bytes());
        }
      }
      Pool pool(threads);
      Run(Args(Call(args, results, attributes)), pool);
    });
  }

  static XLA_FFI_Error* Handle(XLA_FFI_CallFrame* frame) {
    static auto* handler = ffi::Ffi::Bind()
                               .Ctx<ffi::ThreadPool>()
                               .RemainingArgs()
                               .RemainingRets()
                               .Attrs()
                               .To(Execute)
                               .release();
    return handler->Call(frame);
  }

  static inline const char* name_;
};

}  // namespace jaxsparse::cpu
