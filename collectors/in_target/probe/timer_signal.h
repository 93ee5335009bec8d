// The timers' signal is the one that glibc reserves to apply setuid to all threads, and musl to
// cancel one. So a program cannot handle, block or wait for it through libc, and nobody sends it
// from outside. libc's handler ignores the ticks, and the probe's forwards libc's own signals. All
// is signal-safe.
#pragma once

#include <csignal>

#include "collectors/in_target/probe/machine_state.h"

namespace profpack::probe {

using SignalHandler = void (*)(int, siginfo_t*, void*);

// A signal's action as the system call takes it. libc refuses to set one for the timers' signal.
struct KernelAction {
  void* handler;
  std::uint64_t flags;
  void (*restorer)();
  std::uint64_t mask;
};

// The handler runs on the thread's alternate stack, and nothing interrupts it.
inline KernelAction own_action(SignalHandler handler) {
  constexpr std::uint64_t kHasRestorer = 0x04000000;
  return {reinterpret_cast<void*>(handler),
          SA_SIGINFO | SA_RESTART | SA_ONSTACK | (unwind::kIsAarch64 ? 0 : kHasRestorer),
          kSignalReturn, ~std::uint64_t{0}};
}

// Puts the probe's handler in front of the present action. False if that failed.
bool borrow_timer_signal();

// glibc installs its handler as the first thread is created. This takes the signal back.
void keep_timer_signal();

// musl installs its handler as the first thread is cancelled.
void keep_timer_signal_after_cancel();

// Emulates a program's raw rt_sigaction call for this signal. Returns 0 or -errno.
long change_timer_signal(const KernelAction* action, KernelAction* previous);

}  // namespace profpack::probe
