#include <poll.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/time.h>

#include <atomic>
#include <cfenv>
#include <mutex>
#include <vector>

#include "sampling.h"
#include "scene.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

extern "C" sighandler_t bsd_signal(int signal, sighandler_t handler);
extern "C" int libc_sigaction(int, const struct sigaction*, struct sigaction*) asm("__sigaction");
extern "C" int checked_ppoll(pollfd*, nfds_t, const timespec*, const sigset_t*,
                             std::size_t) asm("__ppoll_chk");

namespace {

using Action = struct sigaction;

struct KernelAction {
  sighandler_t handler;
  unsigned long flags;
  void (*restorer)();
  unsigned long mask;
};

std::atomic<int> received;
void count_signal(int /*signal*/) { ++received; }

void raise_and_look(int /*signal*/) {
  std::raise(SIGURG);
  SHOW(received);
}

long name_of(sighandler_t handler) {
  if (handler == count_signal) return 'c';
  return handler == raise_and_look ? 'r' : reinterpret_cast<long>(handler);
}

sighandler_t by_sigaction(int signal, sighandler_t handler, decltype(sigaction)* call) {
  Action action{};
  action.sa_handler = handler;
  Action before{};
  return call(signal, &action, &before) == 0 ? before.sa_handler : SIG_ERR;
}

// It borrows libc's way back from a handler.
sighandler_t by_system_call(int signal, sighandler_t handler) {
  KernelAction action{};
  KernelAction before{};
  std::signal(SIGUSR2, handler);
  syscall(SYS_rt_sigaction, SIGUSR2, nullptr, &action, sizeof action.mask);
  const long result = syscall(SYS_rt_sigaction, signal, &action, &before, sizeof action.mask);
  return result == 0 ? before.handler : SIG_ERR;
}

using Setter = sighandler_t (*)(int, sighandler_t);
const std::vector<std::pair<const char*, Setter>> kSetters{
    {"sigaction", [](int signal, sighandler_t to) { return by_sigaction(signal, to, sigaction); }},
    {"__sigaction",
     [](int signal, sighandler_t to) {
       return by_sigaction(signal, to, reinterpret_cast<decltype(sigaction)*>(libc_sigaction));
     }},
    {"signal", signal},
    {"bsd_signal", bsd_signal},
    {"ssignal", ssignal},
    {"sysv_signal", sysv_signal},
    {"__sysv_signal", __sysv_signal},
    {"sigset", sigset},
    {"syscall", by_system_call}};

void show_action(int signal) {
  Action action{};
  SHOW(sigaction(signal, nullptr, &action));
  SHOW(name_of(action.sa_handler));
  SHOW(action.sa_flags);
  SHOW(sigismember(&action.sa_mask, SIGURG) + 2 * sigismember(&action.sa_mask, SIGHUP));
}

void block(const sigset_t& signals, int how = SIG_BLOCK) {
  pthread_sigmask(how, &signals, nullptr);
}

void handle_on_alternate_stack(int signal, sighandler_t handler) {
  Action action{};
  action.sa_handler = handler;
  action.sa_flags = SA_ONSTACK;
  SHOW(sigaction(signal, &action, nullptr));
}

}  // namespace

SCENE(bad_action_pointers) {
  void* unmapped = mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  for (const int signal : {SIGUSR1, profpack::region::kSignal}) {
    SHOW(syscall(SYS_rt_sigaction, signal, unmapped, nullptr, sizeof(KernelAction::mask)));
    SHOW(syscall(SYS_rt_sigaction, signal, nullptr, unmapped, sizeof(KernelAction::mask)));
  }
}

SCENE(dispositions) {
  for (const auto& [name, setter] : kSetters) {
    std::puts(name);
    SHOW(in_child([set = setter] {
      show_action(SIGURG);
      for (const sighandler_t handler : {SIG_DFL, count_signal, SIG_IGN, SIG_DFL}) {
        SHOW(name_of(set(SIGURG, handler)));
        show_action(SIGURG);
      }
      for (const int wrong : {0, -1, SIGKILL, NSIG}) SHOW(name_of(set(wrong, count_signal)));
    }));
  }
  Action reset{};
  reset.sa_flags = SA_NODEFER;
  reset.sa_mask = set_of(SIGHUP);
  SHOW(sigaction(SIGURG, &reset, keep(&reset)));
  show_action(SIGURG);
  SHOW(signalfd(-1, keep<sigset_t*>(nullptr), 0));
  SHOW(sigignore(SIGURG));
  show_action(SIGURG);
}

// Daemons do this, and their timers must go on.
SCENE(resets_every_signal) {
  start_timers();
  for (const auto& [name, set] : kSetters) {
    for (int signal = 1; signal < NSIG; ++signal) set(signal, SIG_DFL);
    await_samples();
  }
}

// Threads are being born and sampled as the program takes over SIGURG.
SCENE(takes_the_signal) {
  for (const auto& [name, setter] : kSetters) {
    std::puts(name);
    SHOW(in_child([set = setter] {
      start_timers();
      const auto threading = in_background([] { std::thread{[] { burn_ms(5); }}.join(); });
      block(set_of(SIGURG));
      burn_ms(10);
      set(SIGURG, count_signal);
      block(set_of(SIGURG), SIG_UNBLOCK);
      burn_ms(10);
      SHOW(received);
      std::raise(SIGURG);
      SHOW(received);
      set(SIGURG, SIG_DFL);
      std::raise(SIGURG);
      SHOW(received);
    }));
  }
}

// Only a system call by number can do that.
SCENE(takes_the_timers_signal_on_command) {
  const auto busy = in_background([] { spin(100'000); });
  await_command();
  by_system_call(profpack::region::kSignal, count_signal);
  burn_ms(100);
  tgkill(getpid(), gettid(), profpack::region::kSignal);
  tell("received", received);
  await_command();
  by_system_call(profpack::region::kSignal, SIG_DFL);
  burn_ms(50);
  await_command();
}

// Each wait begins after ticks that came while the thread blocked all that it can.
SCENE(waits_for_signals) {
  const sigset_t all = all_signals();
  const std::vector<std::function<void()>> waits{
      [&] { SHOW(sigtimedwait(&all, nullptr, &kLongAgo)); },
      [&] {
        sigset_t pending{};
        sigpending(&pending);
        SHOW(sigisemptyset(&pending));
      },
      [&] {
        std::raise(SIGRTMIN);
        SHOW(sigwaitinfo(&all, nullptr));
      },
      [&] {
        int signal = 0;
        std::raise(SIGRTMIN);
        SHOW(sigwait(&all, &signal));
        SHOW(signal);
      },
      [&] {
        signalfd_siginfo info{};
        SHOW(read(signalfd(-1, &all, SFD_NONBLOCK), &info, sizeof info));
      }};
  for (const auto& wait : waits) {
    SHOW(in_child([&] {
      start_timers();
      block(all);
      burn_ms(10);
      wait();
      std::raise(SIGURG);
      SHOW(sigtimedwait(&all, nullptr, &kLongAgo));
    }));
  }
}

// An event loop that takes signals only while it waits.
SCENE(unblocks_while_waiting) {
  constexpr timespec kMoment{0, 1'000'000};
  const sigset_t none = set_of(SIGHUP);
  const int epoll = epoll_create1(0);
  epoll_event event{};
  start_timers();
  block(all_signals());
  burn_ms(10);
  SHOW(ppoll(nullptr, 0, &kMoment, &none));
  SHOW(checked_ppoll(nullptr, 0, &kMoment, &none, 0));
  SHOW(pselect(0, nullptr, nullptr, nullptr, &kMoment, &none));
  SHOW(epoll_pwait(epoll, &event, 1, 1, &none));
  SHOW(epoll_pwait2(epoll, &event, 1, &kMoment, &none));
  std::signal(SIGALRM, count_signal);
  const itimerval soon{{}, {0, 20'000}};
  setitimer(ITIMER_REAL, &soon, nullptr);
  SHOW(sigsuspend(&none));
  SHOW(received);
}

SCENE(keeps_errno) {
  std::mutex mutex;
  const auto storm = signal_storm();
  const auto rival = in_background([&] {
    const std::lock_guard held{mutex};
    spin(1000);
  });
  start_timers();
  std::fesetround(FE_UPWARD);
  std::feclearexcept(FE_ALL_EXCEPT);
  for (int round = rounds(30'000); round > 0; --round) {
    void* memory = keep(malloc(100));
    EXPECT(close(-1) == -1);
    spin(1000);
    free(memory);
    mutex.lock();
    mutex.unlock();
    EXPECT(errno == EBADF);
  }
  SHOW(std::fetestexcept(FE_ALL_EXCEPT));
  SHOW(std::fegetround());
}

// The stack has room for one signal's frame, and little else.
SCENE(small_alternate_stack) {
  const std::size_t page = getpagesize();
  const std::size_t size = (sysconf(_SC_MINSIGSTKSZ) + 1024 + 63) / 64 * 64;
  char* area = static_cast<char*>(
      mmap(nullptr, page + size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mprotect(area, page, PROT_NONE);
  stack_t stack{.ss_sp = area + page, .ss_size = size};
  SHOW(sigaltstack(&stack, nullptr));
  burn_ms(1);  // binds what the handler calls
  handle_on_alternate_stack(SIGUSR1, [](int) { burn_ms(30); });
  start_timers();
  std::raise(SIGUSR1);
  await_samples();
  SHOW(sigaltstack(nullptr, &stack));
  SHOW(stack.ss_sp == area + page && stack.ss_size == size && stack.ss_flags == 0);
}

SCENE(masks_of_handlers) {
  handle_on_alternate_stack(SIGUSR1, count_signal);
  show_action(SIGUSR1);
  Action action{};
  sigaction(SIGUSR1, nullptr, &action);
  action.sa_mask = set_of(SIGURG);
  sigaction(SIGUSR1, &action, keep(&action));
  SHOW(sigismember(&action.sa_mask, SIGURG));
  show_action(SIGUSR1);

  handle_on_alternate_stack(SIGUSR1, raise_and_look);
  std::signal(SIGURG, count_signal);
  show_action(SIGUSR1);
  std::raise(SIGUSR1);
}

// The kernel starts a fork again if a signal is pending.
SCENE(forks_a_large_process) {
  constexpr std::size_t kBytes = 256 << 20;
  char* memory = static_cast<char*>(
      mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  madvise(memory, kBytes, MADV_NOHUGEPAGE);
  for (std::size_t at = 0; at < kBytes; at += 4096) memory[at] = 1;
  const auto cost_of_forks = [] {
    const long start = now_ns(CLOCK_THREAD_CPUTIME_ID);
    for (int round = 0; round < 10; ++round) EXPECT(in_child([] {}) == 0);
    return now_ns(CLOCK_THREAD_CPUTIME_ID) - start;
  };
  const long unsampled = cost_of_forks();
  start_timers();
  EXPECT(cost_of_forks() < 5 * unsampled);
}

// Each image shows what it inherited. The argument is how many are still to come.
SCENE(execs_itself) {
  sigset_t blocked{};
  sigset_t pending{};
  pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  sigpending(&pending);
  EXPECT(sigisemptyset(&blocked) == 1 && sigisemptyset(&pending) == 1);
  for (int signal = 1; signal < NSIG; ++signal) {
    Action action{};
    sigaction(signal, nullptr, &action);
    EXPECT(action.sa_handler == SIG_DFL);
  }
  for (const int clock : {ITIMER_REAL, ITIMER_VIRTUAL, ITIMER_PROF}) {
    itimerval timer{};
    EXPECT(getitimer(clock, &timer) == 0 && !timerisset(&timer.it_value));
  }
  const int left = std::stoi(argument);
  if (left == 0) return;

  // Every other image is without the probe.
  if (const char* preloads = std::getenv("LD_PRELOAD")) {
    setenv("LATER_PRELOAD", preloads, 1);
    unsetenv("LD_PRELOAD");
  } else if (const char* later = std::getenv("LATER_PRELOAD")) {
    setenv("LD_PRELOAD", later, 1);
  }
  start_timers();
  burn_ms(1);
  EXPECT(execl("/proc/self/exe", "scenes", "execs_itself", std::to_string(left - 1).c_str(),
               nullptr) == 0);
}
