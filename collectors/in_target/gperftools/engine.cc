#include "collectors/in_target/gperftools/engine.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>

#include "collectors/in_target/gperftools/allocator.h"
#include "collectors/in_target/gperftools/cpu_profiler.h"
#include "collectors/in_target/gperftools/foreign_stack.h"
#include "collectors/in_target/libc/libc.h"
#include "collectors/in_target/probe/arena.h"
#include "collectors/in_target/probe/cpu_timer.h"
#include "collectors/in_target/probe/hook.h"
#include "collectors/in_target/probe/system_calls.h"
#include "collectors/in_target/probe/thread_tracker.h"
#include "collectors/in_target/probe/timer_signal.h"

namespace profpack::probe::engine {
namespace {

using region::Engine;
using region::EngineState;

// An agent that reaches the region only through /proc/PID/mem cannot wake the thread.
constexpr timespec kIdleSleep{0, 250'000'000};
constexpr timespec kProfilingSleep{0, 25'000'000};

enum class Command : std::uint8_t { kNone, kLeave, kFinish };

constinit bool is_wanted = false;
constinit bool has_filter = false;
constinit Command command = Command::kNone;
constinit thread_local bool holds_lock_for_fork = false;

void do_if_asked(region::EngineJob& job, auto work) {
  const std::uint32_t asked = load(job.asked);
  if (asked == load(job.done)) return;
  work();
  store(job.done, asked);
}

void do_round(const RegionGuard& guard, Engine& engine, Command now) {
  const bool wants_cpu = now == Command::kNone && monotonic_ns() < load(engine.cpu_deadline_ns);
  const std::uint32_t flush = load(engine.flush.asked);
  const bool was_running = load(engine.profiler) == region::ProfilerState::kRunning;
  if (const auto state = run_profiler(wants_cpu)) {
    if (was_running || *state == region::ProfilerState::kRunning) follow_timer_request(guard);
    store(engine.profiler, *state);
    store(engine.flush.done, flush);
  }

  const auto heap = [&] { read_heap(guard, engine); };
  const auto growth = [&] { read_growth(guard); };
  if (now == Command::kFinish) {
    heap();
    growth();
    store(engine.state, EngineState::kExited);
  } else {
    do_if_asked(engine.heap, heap);
    do_if_asked(engine.growth, growth);
  }
}

void* serve(void* /*argument*/) {
  const RegionGuard guard;
  Engine& engine = *process.engine;
  store(engine.tid, static_cast<pid_t>(direct_call(SYS_gettid)));
  direct_call(SYS_prctl, PR_SET_NAME, "profpack-engine");
  this_thread.heap_countdown = UINT64_MAX;  // what it allocates is not the program's
  learn_thread_root(guard);
  for (;;) {
    const std::uint32_t doorbell = load(engine.doorbell);
    const Command now = load(command);
    store(engine.busy_since_ns, monotonic_ns());
    do_round(guard, engine, now);
    store(engine.busy_since_ns, 0);
    if (now != Command::kNone) return nullptr;
    const bool is_profiling = load(engine.profiler) == region::ProfilerState::kRunning;
    direct_call(SYS_futex, &engine.doorbell, FUTEX_WAIT, doorbell,
                is_profiling ? &kProfilingSleep : &kIdleSleep);
  }
}

// The thread blocks every signal, so that it receives none of the program's.
void start_thread(Engine& engine) {
  store(command, Command::kNone);
  store(engine.tid, 0);
  sigset_t all;
  sigfillset(&all);
  sigset_t before;
  call_libc<"pthread_sigmask">(SIG_SETMASK, &all, &before);
  pthread_t thread{};
  const int error = call_next<"pthread_create">(&thread, nullptr, &serve, nullptr);
  call_libc<"pthread_sigmask">(SIG_SETMASK, &before, nullptr);
  keep_timer_signal();
  if (error == 0) call_libc<"pthread_detach">(thread);
  store(engine.state, error == 0 ? EngineState::kRunning : EngineState::kNoThread);
  store(process.has_engine_thread, error == 0);
}

// False if there was no thread to end, or if it hangs.
bool end_thread(const RegionGuard& guard, Command how) {
  if (!load(process.has_engine_thread) || is_vfork_child(guard) ||
      !std::atomic_ref{process.has_engine_thread}.exchange(false)) {
    return false;
  }
  Engine& engine = *process.engine;
  store(command, how);
  add(engine.doorbell, 1);
  direct_call(SYS_futex, &engine.doorbell, FUTEX_WAKE, 1);
  // A join would return while the kernel still counts the thread.
  return wait_briefly([&] {
    const pid_t tid = load(engine.tid);
    return tid != 0 && direct_call(SYS_tgkill, guard.header().pid, tid, 0) != 0;
  });
}

void open_engine(const RegionGuard& guard) {
  const region::Offset offset =
      arena::allocate(guard, sizeof(Engine) + sizeof(region::AllocatorReport));
  if (offset == 0) return;
  Engine& engine = *(process.engine = &arena::at<Engine>(offset));
  engine.allocator = allocator_state();
  engine.profiler = resting_profiler_state();
  engine.state = EngineState::kSandboxed;
  if (!load(has_filter)) start_thread(engine);
  store(guard.header().engine, offset);
}

// The child must not inherit one of the profiler's locks from a thread that it does not have.
void before_fork() { holds_lock_for_fork = load(process.has_engine_thread) && lock_profiler(); }

void after_fork() {
  if (holds_lock_for_fork) unlock_profiler();
}

void after_fork_in_child() {
  after_fork();
  disown_profile();
  if (const RegionGuard guard; guard) open_engine(guard);
}

}  // namespace

void prepare(const Settings& settings, char** argv, char** environment) {
  // musl lacks what the engine calls, and so does an old glibc without its side libraries.
  is_wanted = settings.wants_engine && libc::is_glibc() && has_thread_library &&
              find_libc_definition("dlopen") != nullptr;
  if (!is_wanted) return;
  restart_if_tcmalloc_clashes(settings.preloads, argv, environment);
  turn_sampling_on(settings.tcmalloc_rate);
}

bool start() {
  if (!is_wanted) return false;
  const RegionGuard guard;
  if (!guard) return false;
  has_filter |= !may_call(kAllCalls & ~set_of({SYS_process_vm_readv}));
  learn_allocator_calls();
  learn_profiler();
  learn_main_root(guard);
  call_when_last_thread_ends(finish);
  offer_ticks_to(take_tick);
  // Registered after tcmalloc's fork handlers, so these run while it can allocate.
  call_libc<"__register_atfork">(&before_fork, &after_fork, &after_fork_in_child, nullptr);
  open_engine(guard);
  return true;
}

void finish() {
  if (const RegionGuard guard; guard) end_thread(guard, Command::kFinish);
}

bool pause() {
  const RegionGuard guard;
  return guard && is_only_thread() && end_thread(guard, Command::kLeave);
}

void resume() {
  const RegionGuard keeps_errno;
  start_thread(*process.engine);
}

void leave_sandbox() {
  if (!is_wanted) return;
  mark_engine_off_for_next_image();
  const RegionGuard guard;
  if (load(has_filter) || is_vfork_child(guard)) return;
  store(has_filter, true);
  if (!guard || process.engine == nullptr) return;
  end_thread(guard, Command::kLeave);
  store(process.engine->state, EngineState::kSandboxed);
}

}  // namespace profpack::probe::engine
