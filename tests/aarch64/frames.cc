// Allocates under each shape of frame that aarch64 code has. Given "spin", it also keeps a thread
// busy in a function that has no frame at all.
#include <alloca.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdint>
#include <thread>

#include "target.h"

// What the vDSO has for a handler to return to, and as there, without an unwind entry. qemu-user's
// own copy belongs to no module.
extern "C" void signal_return();
#if defined(__aarch64__)
asm(".text\n nop\n signal_return: mov x8, #139\n svc #0");
#else
extern "C" void signal_return() { std::abort(); }
#endif

KNOWN void allocate(std::size_t bytes) {
  // The second time, the probe steps by the rows that it has cached.
  for (int round = 0; round < keep(2); ++round) keep(malloc(bytes));  // NOLINT(*.Malloc)
}

KNOWN void plain_frame() { allocate(1001); }

KNOWN void large_frame() {
  std::array<char, 70'000> unused;
  keep(unused.data());
  allocate(2002);
}

KNOWN void growing_frame(std::size_t bytes) {
  keep(alloca(bytes));
  allocate(3003);
}

KNOWN void on_signal(int /*signal*/) { allocate(4004); }

// Its return address never leaves the link register.
KNOWN void faulting_leaf() { __builtin_trap(); }

KNOWN void spinning_leaf() { spin(1'000'000); }

KNOWN void spin_forever() {
  while (keep(true)) spinning_leaf();
}

KNOWN void on_trap(int signal) {
  on_signal(signal);
  await_command();
  std::_Exit(0);
}

KNOWN void trap_in_leaf() {
  constexpr unsigned long kHasRestorer = 0x04000000;
  const struct {
    void (*handler)(int);
    unsigned long flags;
    void (*restorer)();
    std::uint64_t mask;
  } action{on_trap, kHasRestorer, signal_return, 0};
  EXPECT(syscall(SYS_rt_sigaction, SIGTRAP, &action, nullptr, sizeof action.mask) == 0);
  keep (&faulting_leaf)();
  keep(0);
}

// The frame record's copy of the return address, against the one that the compiler has stripped.
KNOWN bool signs_return_addresses() {
  plain_frame();
  const auto* record = static_cast<void* const*>(__builtin_frame_address(0));
  return record[1] != __builtin_return_address(0);
}

// A signature is a few bits of a hash, so one in a hundred is empty. Each depth gives another.
KNOWN bool signs_at_any(int depth) {
  const bool deeper = depth > 1 && signs_at_any(depth - 1);
  return signs_return_addresses() || deeper;
}

KNOWN void all_frames() {
  tell("signed", signs_at_any(8) ? 1 : 0);
  large_frame();
  growing_frame(keep(100U));
  trap_in_leaf();
}

int main(int argc, char** /*argv*/) {
  if (argc > 1) std::thread{spin_forever}.detach();
  all_frames();
}
