// The moments in a program's life at which the engine's thread has to come or go.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "collectors/in_target/gperftools/cpu_profiler.h"
#include "collectors/in_target/gperftools/engine.h"
#include "collectors/in_target/probe/hook.h"
#include "collectors/in_target/probe/lifecycle.h"

using namespace profpack::probe;

namespace {

using Finaliser = void (*)();
constinit Finaliser run_library_destructors = nullptr;

void exit_at_once(int status, void* /*argument*/) {
  std::fflush(nullptr);
  _exit(status);
}

// Runs after the program's own exit handlers. libprofiler's destructor stops the profiler, and
// would wait for ever behind a call that hangs.
void finish_engine_first() {
  engine::finish();
  if (engine::shut_profiler()) {
    run_library_destructors();
  } else {
    call_libc<"on_exit">(&exit_at_once, nullptr);
  }
}

template <Symbol kName, typename... Arguments>
int call_alone(Arguments... arguments) {
  if (!engine::pause()) return call_next<kName>(arguments...);
  const int result = call_next<kName>(arguments...);
  engine::resume();
  return result;
}

}  // namespace

// The probe's constructor is too early for a thread, since it runs before libc's.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
PROFPACK_HOOK int __libc_start_main(void* main, int argc, char** argv, void* init, void* fini,
                                    Finaliser destructors, void* stack_end) {
  before_main();
  if (destructors != nullptr && engine::start()) {
    run_library_destructors = destructors;
    destructors = finish_engine_first;
  }
  return call_next<"__libc_start_main">(main, argc, argv, init, fini, destructors, stack_end);
}

PROFPACK_HOOK int unshare(int flags) noexcept { return call_alone<"unshare">(flags); }
PROFPACK_HOOK int setns(int fd, int type) noexcept { return call_alone<"setns">(fd, type); }
