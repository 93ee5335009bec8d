#include <poll.h>
#include <semaphore.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <threads.h>
#include <ucontext.h>

#include <array>
#include <atomic>
#include <climits>

#include "every_call.h"
#include "sampling.h"
#include "scene.h"

namespace {

std::atomic<int> cleanups;
std::atomic<pid_t> started;

struct Cleanup {
  ~Cleanup() { ++cleanups; }
};

// Runs a function on a thread, under a destructor and a clean-up handler.
pthread_t start_guarded(void (*work)()) {
  cleanups = 0;
  started = 0;
  pthread_t thread{};
  const auto routine = [](void* function) -> void* {
    const Cleanup cleanup;
    pthread_cleanup_push([](void*) { cleanups += 10; }, nullptr);
    started = gettid();
    reinterpret_cast<void (*)()>(function)();
    pthread_cleanup_pop(0);
    return nullptr;
  };
  EXPECT(pthread_create(&thread, nullptr, routine, reinterpret_cast<void*>(work)) == 0);
  return thread;
}

void show_end(pthread_t thread) {
  void* result = nullptr;
  SHOW(pthread_join(thread, &result));
  SHOW(reinterpret_cast<long>(result));
  SHOW(cleanups);
}

pthread_mutex_t* locked_mutex() {
  auto* mutex = new pthread_mutex_t{};
  pthread_mutex_lock(mutex);
  return mutex;
}

mtx_t* locked_c11_mutex() {
  auto* mutex = new mtx_t{};
  mtx_lock(mutex);
  return mutex;
}

pthread_t sleeper;
constexpr timespec kNever{INT_MAX, 0};
const sigset_t kAll = all_signals();
const sigset_t kUrgent = set_of(SIGURG);

const std::vector<void (*)()> kEndlessWaits{
    [] { pthread_cond_wait(new pthread_cond_t{}, locked_mutex()); },
    [] { pthread_cond_timedwait(new pthread_cond_t{}, locked_mutex(), &kNever); },
    [] { pthread_cond_clockwait(new pthread_cond_t{}, locked_mutex(), CLOCK_MONOTONIC, &kNever); },
    [] { cnd_wait(new cnd_t{}, locked_c11_mutex()); },
    [] { cnd_timedwait(new cnd_t{}, locked_c11_mutex(), &kNever); },
    [] { sem_wait(new sem_t{}); },
    [] { sem_timedwait(new sem_t{}, &kNever); },
    [] { sem_clockwait(new sem_t{}, CLOCK_MONOTONIC, &kNever); },
    [] { pthread_join(sleeper, nullptr); },
    [] { pthread_timedjoin_np(sleeper, nullptr, &kNever); },
    [] { pthread_clockjoin_np(sleeper, nullptr, CLOCK_MONOTONIC, &kNever); },
    [] { thrd_join(sleeper, nullptr); },
    [] { pthread_once(new pthread_once_t{}, [] { pause(); }); },
    [] { sigwait(&kUrgent, new int); },
    [] { sigwaitinfo(&kUrgent, nullptr); },
    [] { sigtimedwait(&kUrgent, nullptr, &kNever); },
    [] { sigsuspend(&kAll); },
    [] { ppoll(nullptr, 0, nullptr, &kAll); }};

KNOWN void exit_from_depth(int depth) {
  const Cleanup cleanup;
  churn();
  if (depth == 0) pthread_exit(reinterpret_cast<void*>(42));
  if (keep(depth) > 0) exit_from_depth(depth - 1);
}

}  // namespace

SCENE(cancels_waits) {
  sleeper = start_guarded([] { pause(); });
  while (started == 0) sched_yield();
  start_timers();
  for (const auto wait : kEndlessWaits) {
    const pthread_t thread = start_guarded(wait);
    while (started == 0) sched_yield();
    await_asleep(started);
    pthread_cancel(thread);
    show_end(thread);
  }
  show_end(start_guarded([] { exit_from_depth(200); }));
}

SCENE(cancellation_points) {
  static void (*make_call)() = nullptr;
  for (const auto& [name, make] : every_call()) {
    std::puts(name);
    make_call = make;
    show_end(start_guarded([] {
      pthread_cancel(pthread_self());
      make_call();
    }));
  }
  show_end(start_guarded([] {
    pthread_cancel(pthread_self());
    if (fork() == 0) _exit(0);
    pthread_t thread{};
    pthread_create(&thread, nullptr, [](void* none) { return none; }, nullptr);
    std::signal(SIGURG, SIG_IGN);
  }));
}

SCENE(creates_threads) {
  pthread_key_t key{};
  for (int count = 0; count < 3; ++count) {
    SHOW(pthread_key_create(&key, [](void*) { churn(); }));
    SHOW(key);
  }
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_t thread{};
  const auto routine = [](void* own_key) -> void* {
    const int error = errno;
    pthread_setspecific(*static_cast<pthread_key_t*>(own_key), own_key);
    churn();
    return reinterpret_cast<void*>(error);
  };
  for (const std::size_t bytes : {std::size_t{1} << 50, std::size_t(PTHREAD_STACK_MIN)}) {
    pthread_attr_setstacksize(&attributes, bytes);
    SHOW(pthread_create(&thread, &attributes, routine, &key));
  }
  show_end(thread);
  if (!is_musl()) SHOW(pthread_join(pthread_self(), nullptr));  // which would wait for itself

  // The process ends with its last thread.
  static const pthread_t main_thread = pthread_self();
  std::atexit([] { std::puts("exit handler"); });
  std::thread{[] { SHOW(pthread_join(main_thread, nullptr)); }}.detach();
  pthread_exit(nullptr);
}

SCENE(fibers) {
  const std::size_t guard = getpagesize();
  const std::size_t stack =
      std::max<std::size_t>(guard, 4 * std::max(sysconf(_SC_MINSIGSTKSZ),
                                                static_cast<long>(getauxval(AT_MINSIGSTKSZ)))) /
      guard * guard;
  char* area = static_cast<char*>(
      mmap(nullptr, stack + 2 * guard, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mprotect(area + guard, stack, PROT_READ | PROT_WRITE);
  ucontext_t home;
  ucontext_t fiber;
  getcontext(&fiber);
  fiber.uc_stack = {area + guard, 0, stack};
  fiber.uc_link = &home;
  makecontext(
      &fiber,
      [] {
        for (int round = 0; round < 100'000; ++round) churn();
      },
      0);
  const auto storm = signal_storm();
  SHOW(swapcontext(&home, &fiber));
}
