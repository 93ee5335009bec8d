// The C API's profiler: a Profiler behind a lock, plus a thread for periodic and signal-triggered
// writes. That thread exists only while there is an interval or a signal to wait for.
#include <cerrno>
#include <csignal>
#include <new>

#include "agent/library/kernel.h"
#include "agent/library/output.h"
#include "agent/library/profiler.h"
#include "agent/library/signal_watch.h"

using namespace profpack::library;

namespace {

struct Trigger {
  bool is_watched = false;
  bool exits = false;
  std::uint32_t times_seen = 0;
};

// What a forked child does not inherit.
struct Background {
  std::array<Trigger, NSIG> triggers{};
  pthread_t thread{};
  bool is_joinable = false;
  bool is_running = false;
  bool is_dismissed = false;
};

}  // namespace

struct profpack_profiler {
  Futex lock{};
  pid_t process = getpid();
  Profiler profiler;
  Background background;
};

namespace {

Status with_lock(profpack_profiler* self, const char* function, auto work) {
  if (self == nullptr) return null_argument(function);
  const Uncancelable uncancelable;
  const Hold hold{self->lock};
  if (self->process != getpid()) {
    self->profiler.disown();
    self->background = {};
    self->process = getpid();
  }
  return work();
}

// Exits without destructors, as other threads are still running. Flushing all streams would wait
// for one that is blocked in a read.
[[noreturn]] void exit_now(Status status) {
  if (status != PROFPACK_OK) print_last_error();
  if (ftrylockfile(stdout) == 0) std::fflush(stdout);
  _exit(1);
}

// Returns whether any signal is being watched.
bool act_on_signals(profpack_profiler& self) {
  bool is_watching = false;
  for (int signal = 1; signal < NSIG; ++signal) {
    Trigger& trigger = self.background.triggers[signal];
    if (!trigger.is_watched) continue;
    is_watching = true;
    const std::uint32_t times = times_raised(signal);
    if (times == trigger.times_seen) continue;
    trigger.times_seen = times;
    const Status status = self.profiler.stop();
    if (trigger.exits) exit_now(status);
    self.profiler.defer(status);
  }
  return is_watching;
}

void* run_in_background(void* profiler) {
  auto& self = *static_cast<profpack_profiler*>(profiler);
  pthread_setname_np(pthread_self(), "profpack");
  for (;;) {
    const std::uint32_t seen = events();
    std::int64_t deadline = kNever;
    {
      const Hold hold{self.lock};
      const bool is_watching = act_on_signals(self);
      self.profiler.write_if_due();
      deadline = self.profiler.next_write();
      if (self.background.is_dismissed || (!is_watching && deadline == kNever)) {
        self.background.is_running = false;
        return nullptr;
      }
    }
    wait_while(events(), seen, deadline);
  }
}

// The thread blocks all signals, so that none of the program's is delivered to it.
Status need_background(profpack_profiler& self) {
  Background& background = self.background;
  stir();
  if (background.is_running) return PROFPACK_OK;
  if (background.is_joinable) pthread_join(background.thread, nullptr);
  sigset_t all{};
  sigset_t before{};
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const int error = pthread_create(&background.thread, nullptr, run_in_background, &self);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  background.is_joinable = background.is_running = error == 0;
  errno = error;
  return error == 0 ? PROFPACK_OK : fail(PROFPACK_FAILED, "cannot start a thread: %m");
}

void destroy(profpack_profiler* self) {
  self->~profpack_profiler();
  std::free(self);
}

}  // namespace

profpack_status profpack_profiler_new(const profpack_options* options,
                                      profpack_profiler** profiler) {
  if (profiler == nullptr) return null_argument(__func__);
  *profiler = nullptr;
  void* memory = std::malloc(sizeof(profpack_profiler));
  if (memory == nullptr) return out_of_memory();
  auto* made = new (memory) profpack_profiler;
  if (const Status status = made->profiler.configure(options)) {
    destroy(made);
    return status;
  }
  *profiler = made;
  return PROFPACK_OK;
}

profpack_status profpack_profiler_start(profpack_profiler* profiler) {
  return with_lock(profiler, __func__, [&] {
    FirstFailure failure;
    failure.note(profiler->profiler.start());
    if (profiler->profiler.next_write() != kNever) failure.note(need_background(*profiler));
    return failure.take();
  });
}

profpack_status profpack_profiler_write(profpack_profiler* profiler, int debug) {
  return with_lock(profiler, __func__, [&] { return profiler->profiler.write(debug); });
}

profpack_status profpack_profiler_http_address(profpack_profiler* profiler,
                                               profpack_buffer* result) {
  if (result == nullptr) return null_argument(__func__);
  *result = {};
  return with_lock(profiler, __func__, [&] { return profiler->profiler.http_address(*result); });
}

profpack_status profpack_profiler_record(profpack_profiler* profiler, const char* name,
                                         const char* file, std::uint64_t rate) {
  if (name == nullptr || file == nullptr) return null_argument(__func__);
  return with_lock(profiler, __func__, [&] { return profiler->profiler.record(name, file, rate); });
}

profpack_status profpack_profiler_stop(profpack_profiler* profiler) {
  return with_lock(profiler, __func__, [&] {
    stir();
    return profiler->profiler.stop();
  });
}

profpack_status profpack_profiler_stop_on_signal(profpack_profiler* profiler, int signal,
                                                 int then_exit) {
  return with_lock(profiler, __func__, [&] {
    if (const Status status = need_background(*profiler)) return status;
    const bool is_in_range = signal > 0 && signal < NSIG;
    const std::uint32_t times = is_in_range ? times_raised(signal) : 0;
    if (const Status status = watch_signal(signal)) return status;
    Trigger& trigger = profiler->background.triggers[signal];
    if (trigger.is_watched) unwatch_signal(signal);
    trigger = {true, then_exit != 0, trigger.is_watched ? trigger.times_seen : times};
    return PROFPACK_OK;
  });
}

// The thread ends last, so that a signal during the stop still has its effect.
void profpack_profiler_free(profpack_profiler* profiler) {
  if (profiler == nullptr) return;
  const Uncancelable uncancelable;
  Background& background = profiler->background;
  with_lock(profiler, __func__, [&] {
    if (profiler->profiler.stop() != PROFPACK_OK) print_last_error();
    background.is_dismissed = true;
    return PROFPACK_OK;
  });
  stir();
  if (background.is_joinable) pthread_join(background.thread, nullptr);
  for (int signal = 1; signal < NSIG; ++signal) {
    if (background.triggers[signal].is_watched) unwatch_signal(signal);
  }
  destroy(profiler);
}
