// The probe borrows one signal, region::kSignal. To the program it still looks unhandled, and if
// the program wants it, the program wins: the timers stop first, so it receives none of theirs.
// All of this is signal-safe.
#pragma once

#include <csignal>
#include <cstdint>

#include "permit.h"

#pragma GCC visibility push(hidden)
namespace profpack::probe {

using Action = struct sigaction;

// An action as the system call takes it.
struct KernelAction {
  sighandler_t handler;
  std::uint64_t flags;
  void (*restorer)();
  std::uint64_t mask;
};

// Installs the probe's handler if the signal has its default action, which the handler imitates.
bool borrow_signal(const Permit& permit);
bool signal_is_borrowed();

// Call just before the program gives the signal a use.
void give_up_signal();

// For a program that may no longer return from a handler.
void remove_handler(const Permit& permit);

// Each turns the probe's action into the one that it replaced, and leaves any other as it is.
void disguise(KernelAction& action);
void disguise(Action& action);
sighandler_t disguised(sighandler_t handler);

// Makes a call that gives the signal this handler.
template <typename Call>
auto change_handler(sighandler_t handler, Call call) {
  // Daemons reset every signal to its default, and need not lose their timers for that.
  if (handler != SIG_DFL && handler != SIG_HOLD && handler != SIG_ERR) give_up_signal();
  const auto result = call();
  const Visit keeps_errno;
  if (const Permit permit; permit && signal_is_borrowed()) borrow_signal(permit);
  return result;
}

// sigaction for any other signal. An alternate stack may have room for only one signal's frame, so
// a handler that runs on one is made to block the probe's, without the program seeing that.
int change_other_action(int signal, const Action* action, Action* previous);

}  // namespace profpack::probe
#pragma GCC visibility pop
