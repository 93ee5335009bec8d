// This folder has every function that the probe exports: hooks, which stand in front of the libc
// functions of the same names, and entry points. probe/hook.h has the rules that a hook must keep.
//
// This file has the entry points, the exits, and the hooks at which the gperftools engine starts or
// stops.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <utility>

#include "collectors/in_target/gperftools/cpu_profiler.h"
#include "collectors/in_target/gperftools/engine.h"
#include "collectors/in_target/hooks/malloc_hooks.h"
#include "collectors/in_target/libc/libc.h"
#include "collectors/in_target/probe/backtrace.h"
#include "collectors/in_target/probe/crash_record.h"
#include "collectors/in_target/probe/heap_sampler.h"
#include "collectors/in_target/probe/hook.h"
#include "collectors/in_target/probe/lifecycle.h"
#include "collectors/in_target/probe/loaded_modules.h"

using namespace profpack;
using namespace profpack::probe;

namespace {

void start(char** argv, char** environment) {
  static constinit bool has_started = false;
  if (std::exchange(has_started, true)) return;
  const RegionGuard keeps_errno;
  if (!libc::is_supported()) {
    learn_main_program();
    return withdraw_needless_hooks();
  }
  learn_libraries();
  // A probe that was loaded later must not read the environment, which other threads may change.
  const bool is_preloaded = !is_behind_libc();
  const Settings settings = is_preloaded ? read_settings(environment) : Settings{};
  engine::prepare(settings, argv, environment);
  if (has_sanitizer()) return;
  learn_main_program();
  learn_allocator();
  withdraw_needless_hooks();
  if (is_preloaded) hook_musls_string_copies();
  next_definition<"_exit">();  // or each child would look it up, and fault in the tables for that
  if (is_preloaded) start_profiling(settings);
}

// Runs before libc's own constructor, so `environ` is not set yet. Only glibc passes arguments.
[[gnu::constructor]] void construct(int /*argc*/, char** argv, char** environment) {
  start(argv, libc::is_glibc() ? environment : __environ);
}

using Main = int (*)(int, char**, char**);
constinit Main programs_main = nullptr;

// Ends in a tail call, which leaves no frame of the probe on the stack.
int run_main(int argc, char** argv, char** environment) {
  note_first_call(__builtin_return_address(0));
  return programs_main(argc, argv, environment);
}

// While a thread that has crashed waits for an agent, no other may end the process with a status
// of its own. `exit` comes here, and the two hooks below cover the direct ways.
[[gnu::destructor]] void finish() { yield_to_crash(); }

template <Symbol kName>
[[noreturn]] void exit_unless_crashed(int status) {
  yield_to_crash();
  call_next<kName, void>(status);
  __builtin_unreachable();
}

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
PROFPACK_HOOK int __libc_start_main(Main main, int argc, char** argv, void* init, void* fini,
                                    Finaliser destructors, void* stack_end) {
  if (libc::is_musl()) {  // which runs no constructor before this
    start(argv, __environ);
    programs_main = std::exchange(main, run_main);
  }
  before_main();
  if (destructors != nullptr && engine::start()) {
    run_library_destructors = destructors;
    destructors = finish_engine_first;
  }
  return call_next<"__libc_start_main">(main, argc, argv, init, fini, destructors, stack_end);
}

// NOLINTBEGIN(bugprone-reserved-identifier)
PROFPACK_HOOK void _exit(int status) { exit_unless_crashed<"_exit">(status); }
PROFPACK_HOOK void _Exit(int status) noexcept { exit_unless_crashed<"_Exit">(status); }
// NOLINTEND(bugprone-reserved-identifier)

PROFPACK_HOOK int unshare(int flags) noexcept { return call_alone<"unshare">(flags); }
PROFPACK_HOOK int setns(int fd, int type) noexcept { return call_alone<"setns">(fd, type); }

PROFPACK_HOOK region::Attach profpack_probe_attach;
const char* profpack_probe_attach(const region::Rates* rates, const region::Injection* lease) {
  return attach(*rates, *lease);
}

// For libprofpack: sets the rates if `next` is given, and reads them. False without a region.
PROFPACK_HOOK bool profpack_probe_rates(const region::Rates* next, region::Rates* now) {
  const RegionGuard guard;
  if (!guard) return false;
  if (next != nullptr) {
    guard.header().control.set_rates(*next);
    // This thread sees the new rate at its next allocation, and others at their next checkpoint.
    this_thread.heap_after_countdown += std::exchange(this_thread.heap_countdown, 0);
  }
  *now = guard.rates();
  return true;
}

// AddressSanitizer refuses to start behind a preloaded library, though the probe only forwards.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
PROFPACK_HOOK const char* __asan_default_options() { return "verify_asan_link_order=0"; }
