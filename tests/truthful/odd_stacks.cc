// Spends its time where stacks are hard to follow. Each command is one case.
#include <alloca.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <array>
#include <cctype>
#include <csetjmp>
#include <csignal>
#include <stdexcept>

#include "cases.h"

namespace known {

FRAME void leaf() {
  free(keep(malloc(1001)));
  spin(100'000);
}

FRAME void read_clock() {
  for (int round = 0; round < 5000; ++round) keep(now_ns());
}
FRAME void vdso() { for_a_while(read_clock); }

// The callee is so short that much of the time goes to its linkage stub.
FRAME void call_through_stub() {
  // NOLINTNEXTLINE(*-redundant-parentheses): they keep a macro out
  for (int round = 0; round < 50'000; ++round) keep((toascii)(round));
}
FRAME void stub() { for_a_while(call_through_stub); }

FRAME void handler(int /*signal*/) { leaf(); }
FRAME void raise_signal() { std::raise(SIGUSR1); }
FRAME void in_handler() {
  std::signal(SIGUSR1, handler);
  for_a_while(raise_signal);
}

FRAME void on_alternate_stack() {
  alignas(4096) static std::array<char, 1 << 17> bytes;
  const stack_t stack{bytes.data(), 0, bytes.size()};
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = SA_ONSTACK;
  EXPECT(sigaltstack(&stack, nullptr) == 0 && sigaction(SIGUSR1, &action, nullptr) == 0);
  for_a_while(raise_signal);
}

// The call is its caller's last instruction, so it returns to whatever comes next.
std::jmp_buf way_back;
[[noreturn]] FRAME void jump_back() {
  leaf();
  std::longjmp(way_back, 1);
}
[[noreturn]] FRAME void end_in_call() { jump_back(); }
FRAME void call_and_land() {
  if (setjmp(way_back) == 0) end_in_call();
}
FRAME void no_return() { for_a_while(call_and_land); }

FRAME void thrower() { throw std::runtime_error{"thrown"}; }
FRAME void catcher() {
  try {
    thrower();
  } catch (const std::exception& error) {
    keep(&error);
  }
}
FRAME void exceptions() { for_a_while(catcher); }

// Over-aligned and of unknown size, it takes an expression to describe.
FRAME void realign() {
  alignas(256) std::array<char, 256> aligned;
  keep(aligned.data());
  keep(alloca(keep(700U)));
  leaf();
}
FRAME void realigned() { for_a_while(realign); }

FRAME void hold_much() {
  std::array<char, 400'000> bytes;
  keep(bytes.data());
  leaf();
}
FRAME void huge_frame() { for_a_while(hold_much); }

FRAME void descend(long depth, void (*at_bottom)()) {
  if (depth > 1) {
    descend(depth - 1, at_bottom);
  } else {
    at_bottom();
  }
}
FRAME void at_bottom() { for_a_while(leaf); }
FRAME void recursion() { descend(50, at_bottom); }

FRAME void sleep_at_bottom() {
  leaf();
  tell("asleep", 1);
  while (keep(true)) pause();
}
void sink() { descend(100'000, sleep_at_bottom); }
FRAME void abyss() { std::thread{sink}.detach(); }

// Each fiber has a small stack between guard pages, and each turn runs them on a new thread.
constexpr int kFiberTurns = 10;
constexpr int kFiberBlocks = 20;
std::array<ucontext_t, 4> fibers;
ucontext_t scheduler;

FRAME void in_fiber(int number) {
  for (int turn = 0; turn < kFiberTurns; ++turn) {
    for (int block = 0; block < kFiberBlocks; ++block) free(keep(malloc(2002)));
    burn_ms(ms_for_each_case / kFiberTurns / 2);
    swapcontext(&fibers.at(number), &scheduler);
  }
}
FRAME void schedule() {
  for (ucontext_t& fiber : fibers) swapcontext(&scheduler, &fiber);
}
FRAME void make_fibers() {
  const std::size_t guard = getpagesize();
  constexpr std::size_t kStack = 65'536;
  for (int number = 0; ucontext_t & fiber : fibers) {
    auto* area = static_cast<char*>(
        mmap(nullptr, kStack + 2 * guard, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    EXPECT(mprotect(area + guard, kStack, PROT_READ | PROT_WRITE) == 0 && getcontext(&fiber) == 0);
    fiber.uc_stack = {area + guard, 0, kStack};
    makecontext(&fiber, reinterpret_cast<void (*)()>(in_fiber), 1, number++);
  }
  for (int turn = 0; turn < kFiberTurns; ++turn) std::thread{schedule}.join();
  tell("fiber_bytes", 2002L * kFiberBlocks * kFiberTurns * std::ssize(fibers));
}

}  // namespace known

int main(int /*argc*/, char** argv) {
  using namespace known;
  serve_cases(argv[1], {{"vdso", vdso},
                        {"stub", stub},
                        {"handler", in_handler},
                        {"alternate", on_alternate_stack},
                        {"no-return", no_return},
                        {"exceptions", exceptions},
                        {"realigned", realigned},
                        {"huge-frame", huge_frame},
                        {"recursion", recursion},
                        {"abyss", abyss},
                        {"fibers", make_fibers}});
}
