#include "collectors/in_target/gperftools/cpu_profiler.h"

#include <dlfcn.h>
#include <gperftools/profiler.h>
#include <sys/auxv.h>

#include <algorithm>

#include "collectors/in_target/gperftools/profiler_output.h"
#include "collectors/in_target/libc/libc.h"
#include "collectors/in_target/probe/backtrace.h"
#include "collectors/in_target/probe/hook.h"
#include "collectors/in_target/probe/loaded_modules.h"
#include "collectors/in_target/probe/machine_state.h"
#include "collectors/in_target/probe/object_finder.h"
#include "collectors/in_target/probe/system_calls.h"

namespace profpack::probe::engine {
namespace {

using Action = struct sigaction;
using State = region::ProfilerState;

// Above the kernel's tick rate one tick stands for several periods, each of which costs an unwind.
constexpr std::uint64_t kMostPeriods = 16;
// The most samples that one flush may put in the ring.
constexpr std::uint32_t kMostUnflushed = region::CpuSample::kSlots / 2;

struct Profiler {
  State resting_state = State::kMissing;
  decltype(&ProfilerStartWithOptions) start;
  decltype(&ProfilerFlush) flush;
  decltype(&ProfilerStop) stop;
  int signal;
  void (*handler)(int, siginfo_t*, void*);

  // Code that may hold a lock which gperftools' unwinder needs, or that a holder of one waits for.
  std::array<unwind::AddressRange, 5> locking_code;

  // Guarded by the profiler's lock.
  bool is_inherited;
  std::uint32_t unflushed;
};
constinit Profiler profiler{};
constinit thread_local bool is_ticking = false;

enum class LockState : std::uint8_t { kFree, kHeld, kStuck };
constinit LockState lock_state =
    LockState::kFree;  // a child inherits it, like gperftools' own locks

bool try_lock_profiler() { return claim(lock_state, LockState::kHeld); }

// With CPUPROFILE_PER_THREAD_TIMERS, gperftools has ticks of its own as well.
int is_own_tick(void* /*argument*/) { return is_ticking ? 1 : 0; }

Action action_of(int signal) {
  Action action{};
  call_next<"sigaction">(signal, nullptr, &action);
  return action;
}

// The signal that gperftools uses depends on its environment variables.
void find_handler() {
  for (int signal = 1; signal < NSIG; ++signal) {
    const Action action = action_of(signal);
    if ((action.sa_flags & SA_SIGINFO) != 0 &&
        in_same_module(reinterpret_cast<void*>(profiler.start),
                       reinterpret_cast<void*>(action.sa_sigaction))) {
      profiler.signal = signal;
      profiler.handler = action.sa_sigaction;
    }
  }
}

void find_calls() {
  profiler.start = first_function<decltype(ProfilerStartWithOptions)>("ProfilerStartWithOptions");
  profiler.flush = first_function<decltype(ProfilerFlush)>("ProfilerFlush");
  profiler.stop = first_function<decltype(ProfilerStop)>("ProfilerStop");
  if (profiler.start != nullptr) find_handler();
}

// It runs from the start under CPUPROFILE. ProfilingIsEnabledForAllThreads cannot tell: tcmalloc
// has a stub of that name, which comes first and always says no.
bool is_running() {
  ProfilerState state{};
  if (auto* get = first_function<decltype(ProfilerGetCurrentState)>("ProfilerGetCurrentState")) {
    get(&state);
  }
  return state.enabled != 0;
}

// Loading installs a SIGPROF handler that the program did not ask for, so that is removed again.
State load_library() {
  const Action before = action_of(SIGPROF);
  if (before.sa_handler != SIG_DFL && before.sa_handler != SIG_IGN) return State::kSignalTaken;
  if (call_libc<"dlopen", void*>(region::kProfilerLibrary, RTLD_NOW | RTLD_LOCAL) == nullptr) {
    call_libc<"dlerror", char*>();  // which clears it
    return State::kMissing;
  }
  find_calls();
  if (profiler.signal == SIGPROF && !is_running()) {
    Action removed{};
    call_next<"sigaction">(SIGPROF, &before, &removed);
    install_with_timer(SIGPROF, removed);
  }
  return State::kIdle;
}

unwind::AddressRange module_around(const void* address) { return object_at(address).range; }

void find_locking_code() {
  constexpr std::uint64_t kIteratorBytes = 1024;  // twice the function's size, to be safe
  const std::uint64_t iterator = address_of(find_first_definition("dl_iterate_phdr"));
  profiler.locking_code = {{{iterator, iterator + kIteratorBytes},
                            module_around(reinterpret_cast<void*>(getauxval(AT_BASE))),
                            module_around(find_first_definition("__register_frame")),
                            module_around(find_first_definition(kLibunwindStep)),
                            module_around(find_first_definition("tc_malloc"))}};
}

// gperftools' unwinder guesses or faults where unwind tables are missing. So it gets only stacks
// that the probe's own unwinder, which checks each read, can follow to their first frame.
bool is_safe_to_unwind(const RegionGuard& guard, const void* context) {
  FrameBuffer buffer;
  const Backtrace trace =
      trace_interrupted(guard, *static_cast<const ucontext_t*>(context), buffer);
  return trace.end == region::StackEnd::kRooted &&
         std::ranges::none_of(trace.frames, [](region::Frame frame) {
           return std::ranges::any_of(profiler.locking_code, [&](unwind::AddressRange range) {
             return range.contains(frame.address());
           });
         });
}

void stop_own_profile() {
  if (own_profile_is_open()) profiler.stop();
  profiler.is_inherited = false;
  set_discarding(false);
}

// gperftools runs one profile at a time, and the program's takes priority over the engine's.
int start_for_program(const char* path, const ProfilerOptions* options) {
  if (!lock_profiler()) return 0;
  stop_own_profile();
  const int result = profiler.start(path, options);
  unlock_profiler();
  return result;
}

int start_plainly_for_program(const char* path) { return start_for_program(path, nullptr); }

}  // namespace

bool lock_profiler() {
  if (load(lock_state) == LockState::kStuck) return false;
  if (wait_briefly(try_lock_profiler)) return true;
  LockState held = LockState::kHeld;
  replace(lock_state, held, LockState::kStuck);
  return false;
}

void unlock_profiler() { store(lock_state, LockState::kFree); }

void learn_profiler() {
  find_calls();
  State& state = profiler.resting_state;
  state = profiler.start != nullptr ? State::kIdle : load_library();
  if (state != State::kIdle) return;
  auto* library = reinterpret_cast<void*>(profiler.start);
  if (profiler.flush == nullptr || profiler.stop == nullptr ||
      in_same_module(library, reinterpret_cast<void*>(getauxval(AT_ENTRY))) ||
      !capture_output(library)) {
    state = State::kUnknownBuild;
  } else if (profiler.handler == nullptr) {
    state = State::kSignalTaken;
  } else {
    find_locking_code();
    redirect_imports("ProfilerStart", reinterpret_cast<void*>(&start_plainly_for_program));
    redirect_imports("ProfilerStartWithOptions", reinterpret_cast<void*>(&start_for_program));
  }
}

State resting_profiler_state() { return profiler.resting_state; }

std::optional<State> run_profiler(bool is_wanted) {
  if (profiler.resting_state != State::kIdle || (!is_wanted && !own_profile_is_open())) {
    return profiler.resting_state;
  }
  if (!lock_profiler()) return std::nullopt;
  if (!is_wanted || profiler.is_inherited) stop_own_profile();
  if (own_profile_is_open()) {
    if (profiler.unflushed > 0) profiler.flush();
  } else if (is_wanted) {
    const ProfilerOptions options{.filter_in_thread = is_own_tick};
    profiler.start(kOwnProfile, &options);
  }
  profiler.unflushed = 0;
  const State state = own_profile_is_open() ? State::kRunning : State::kInUse;
  unlock_profiler();
  return is_wanted ? state : State::kIdle;
}

bool take_tick(const RegionGuard& guard, siginfo_t* info, void* context, std::uint64_t periods) {
  if (!own_profile_is_open() || periods > kMostPeriods || !is_safe_to_unwind(guard, context) ||
      !try_lock_profiler()) {
    return false;
  }
  const bool takes =
      own_profile_is_open() && !profiler.is_inherited && profiler.unflushed < kMostUnflushed;
  if (takes) {
    ++profiler.unflushed;
    note_signal_frame(context);
    is_ticking = true;
    for (; periods > 0; --periods) profiler.handler(profiler.signal, info, context);
    is_ticking = false;
  }
  unlock_profiler();
  return takes;
}

void disown_profile() {
  profiler.is_inherited = own_profile_is_open();
  set_discarding(profiler.is_inherited);
}

bool shut_profiler() { return !own_profile_is_open() || lock_profiler(); }

}  // namespace profpack::probe::engine
