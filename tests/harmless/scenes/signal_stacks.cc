// Where handlers run, and what a program is told about that.
#include <sys/syscall.h>
#include <sys/time.h>
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csetjmp>
#include <span>
#include <vector>

#include "sampling.h"
#include "scene.h"

// What siglongjmp means under _FORTIFY_SOURCE.
extern "C" [[noreturn]] void checked_longjmp(sigjmp_buf place, int value) asm("__longjmp_chk");

namespace {

using Action = struct sigaction;

constexpr std::size_t kStackBytes = std::size_t{64} * 1024;
constexpr char kPaint = 0x5a;

std::span<char> alternate;
sigjmp_buf way_out;

bool is_inside(std::span<char> memory, const void* address) {
  return address >= memory.data() && address < memory.data() + memory.size();
}

std::span<char> own_stack() {
  pthread_attr_t attributes;
  void* start = nullptr;
  std::size_t bytes = 0;
  pthread_getattr_np(pthread_self(), &attributes);
  pthread_attr_getstack(&attributes, &start, &bytes);
  pthread_attr_destroy(&attributes);
  return {static_cast<char*>(start), bytes};
}

void handle(int signal, sighandler_t handler, int flags = SA_ONSTACK) {
  Action action{};
  action.sa_handler = handler;
  action.sa_flags = flags;
  EXPECT(sigaction(signal, &action, nullptr) == 0);
}

int set_stack(std::span<char> memory, int flags = 0) {
  const stack_t stack{memory.data(), flags, memory.size()};
  return sigaltstack(&stack, nullptr);
}

void show_stack() {
  stack_t stack{};
  stack_t by_number{};
  SHOW(sigaltstack(nullptr, &stack));
  SHOW(syscall(SYS_sigaltstack, nullptr, &by_number));
  for (const stack_t& told : {stack, by_number}) {
    SHOW(told.ss_sp == nullptr ? 0 : 1 + (told.ss_sp == alternate.data()));
    SHOW(told.ss_size);
    SHOW(told.ss_flags);
  }
}

void show_place(int /*signal*/) {
  SHOW(is_inside(alternate, __builtin_frame_address(0)));
  show_stack();
  await_samples();
  churn();
}

void nest(int signal) {
  show_place(signal);
  SHOW(set_stack(alternate));
  std::raise(SIGUSR1);
}

void use_own_alternate_stack() {
  show_stack();
  std::ranges::fill(alternate, kPaint);
  SHOW(set_stack(alternate.first(100)));
  SHOW(set_stack(alternate));
  show_stack();
  await_samples();
  churn();
  SHOW(std::ranges::count(alternate, kPaint) == std::ssize(alternate));
  for (const int signal : {SIGUSR1, SIGUSR2}) std::raise(signal);
  SHOW(set_stack(alternate, SS_DISABLE));
  show_stack();
  std::raise(SIGUSR1);
}

KNOWN int overflow(int depth) {
  keep(alloca(1000));
  return keep(true) ? keep(overflow(depth + 1)) : 0;
}

}  // namespace

SCENE(own_alternate_stack) {
  std::vector<char> memory(kStackBytes);
  alternate = memory;
  handle(SIGUSR1, show_place);
  handle(SIGUSR2, nest);
  start_timers();
  use_own_alternate_stack();
  std::thread{use_own_alternate_stack}.join();
  SHOW(in_child([] {
    start_timers();
    use_own_alternate_stack();
  }));

  // The probe leaves these to the kernel.
  constexpr int kAutoDisarm = 1 << 31;
  SHOW(set_stack(alternate, 77));
  SHOW(set_stack(alternate, kAutoDisarm));
  show_stack();
}

// With no alternate stack to be had, a handler that asks for one has all of the thread's.
SCENE(deep_handler) {
  static std::span<char> stack;
  stack = own_stack();
  handle(SIGUSR1, [](int) {
    constexpr std::size_t kBytes = 1 << 20;
    std::fill_n(keep(static_cast<char*>(alloca(kBytes))), kBytes, kPaint);
    SHOW(is_inside(stack, __builtin_frame_address(0)));
  });
  start_timers();
  std::raise(SIGUSR1);
}

// The kernel builds both frames before either handler runs.
SCENE(two_signals_at_once) {
  std::vector<char> memory(kStackBytes);
  alternate = memory;
  set_stack(alternate);
  for (const int second_flags : {SA_ONSTACK, 0, SA_ONSTACK | SA_NODEFER}) {
    const auto report = [](int signal) {
      sigset_t blocked;
      pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
      SHOW(signal);
      SHOW(blocked.__val[0]);
      SHOW(is_inside(alternate, __builtin_frame_address(0)));
    };
    handle(SIGUSR1, report);
    handle(SIGUSR2, report, second_flags);
    sigset_t both = set_of(SIGUSR1);
    sigaddset(&both, SIGUSR2);
    pthread_sigmask(SIG_BLOCK, &both, nullptr);
    for (const int signal : {SIGUSR1, SIGUSR2}) std::raise(signal);
    pthread_sigmask(SIG_UNBLOCK, &both, nullptr);
  }
}

// The handler's frame must stay on the fiber while the thread does other work.
SCENE(preempts_a_fiber) {
  static ucontext_t home;
  static ucontext_t fiber;
  std::vector<char> memory(kStackBytes);
  handle(SIGUSR1, [](int) { swapcontext(&fiber, &home); });
  getcontext(&fiber);
  fiber.uc_stack = {memory.data(), 0, memory.size()};
  fiber.uc_link = &home;
  makecontext(&fiber, [] { SHOW(std::raise(SIGUSR1)); }, 0);
  start_timers();
  swapcontext(&home, &fiber);
  await_samples();
  SHOW(swapcontext(&home, &fiber));
}

// As runtimes do: the alternate stack lies above the frame that the handler jumps to.
SCENE(recovers_from_overflow) {
  std::array<char, kStackBytes> memory{};
  alternate = memory;
  handle(SIGSEGV, [](int) {
    checked_longjmp(way_out, 1 + is_inside(alternate, __builtin_frame_address(0)));
  });
  start_timers();
  std::thread{[] {
    SHOW(set_stack(alternate));
    for (int round = 0; round < 3; ++round) {
      switch (sigsetjmp(way_out, 1)) {
        case 0: overflow(0); break;
        case 2: std::puts("back from the alternate stack"); break;
        default: std::puts("back from elsewhere");
      }
      await_samples();
    }
  }}.join();
}

// A handler's frame holds the vector registers, and the handler may change what it returns to.
SCENE(handlers_keep_registers) {
  static std::atomic<long> handled;
  std::vector<char> memory(kStackBytes + 8);
  set_stack(std::span{memory}.subspan(1));
  Action action{};
  action.sa_flags = SA_ONSTACK | SA_SIGINFO | SA_RESTART;
  action.sa_sigaction = [](int signal, siginfo_t* info, void* context) {
    EXPECT(signal == SIGALRM && info->si_signo == SIGALRM && info->si_code == SI_KERNEL);
    volatile double clobbers = 1.5;
    clobbers = clobbers * clobbers;
    if (++handled == 2000) sigaddset(&static_cast<ucontext_t*>(context)->uc_sigmask, SIGALRM);
  };
  sigaction(SIGALRM, &action, nullptr);
  start_timers();
  const itimerval often{{0, 50}, {0, 50}};
  setitimer(ITIMER_REAL, &often, nullptr);
  while (handled < 2000) {
    double sum = 0;
    for (int term = 0; term < 1000; ++term) sum += term * 0.5;
    EXPECT(sum == 249'750);
    churn();
  }
  burn_ms(5);
  SHOW(handled);
}

// A garbage collector stops a thread by a signal, and scans from the handler's frame upwards.
SCENE(suspends_for_a_collector) {
  static std::span<char> stack;
  static std::atomic<long> suspended;
  stack = own_stack();
  handle(
      SIGPWR,
      [](int) {
        EXPECT(is_inside(stack, __builtin_frame_address(0)));
        ++suspended;
      },
      SA_RESTART);
  const auto collector = in_background([mutator = pthread_self()] {
    pthread_kill(mutator, SIGPWR);
    usleep(20);
  });
  while (suspended < rounds(2000)) churn();
}
