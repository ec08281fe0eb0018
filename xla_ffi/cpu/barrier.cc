#include "common/barrier.h"

#include "cpu/handler.h"

namespace jaxsparse::cpu {
namespace {

void RunBarrier(const Barrier&, Pool&) {}

void RunNever(const Never& args, Pool&) { args.out[0] = false; }

const Register<Barrier, RunBarrier> barrier("barrier");
const Register<Never, RunNever> never("never");

}  // namespace
}  // namespace jaxsparse::cpu
