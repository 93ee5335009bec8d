// The signal of the probe's timers is one that glibc keeps for itself, to make all threads follow
// a change of user. So a program cannot handle, block or wait for it through libc, and nobody sends
// it from outside. glibc's handler passes over what glibc did not send, and the probe's handler
// hands it what it did. All of this is signal-safe.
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

// For a program that sets or asks for the signal's action by number. Returns minus the error.
long change_timer_signal(const KernelAction* action, KernelAction* previous);

}  // namespace profpack::probe
