// A signal's action as the system call takes it. libc refuses to set one for the probe's signal.
#pragma once

#include <csignal>
#include <cstdint>

#include "collectors/in_target/probe/machine_state.h"

#pragma GCC visibility push(hidden)
namespace profpack::probe {

using SignalHandler = void (*)(int, siginfo_t*, void*);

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

}  // namespace profpack::probe
#pragma GCC visibility pop
