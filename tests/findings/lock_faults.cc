// Threads that wait for locks: in vain, or in ways that only look so. Each command is one kind.
#include <sys/mman.h>
#include <sys/prctl.h>

#include <csignal>
#include <mutex>

#include "started.h"

struct Pair {
  Pair() {
    pthread_mutexattr_t lock;
    pthread_mutexattr_init(&lock);
    pthread_mutexattr_setpshared(&lock, PTHREAD_PROCESS_SHARED);
    pthread_mutex_init(&first, &lock);
    pthread_mutex_init(&second, &lock);
    pthread_barrierattr_t barrier;
    pthread_barrierattr_init(&barrier);
    pthread_barrierattr_setpshared(&barrier, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&both_hold, &barrier, 2);
  }

  static Pair& make() {
    return *new (mmap(nullptr, sizeof(Pair), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
                      0)) Pair;
  }

  pthread_mutex_t first;
  pthread_mutex_t second;
  pthread_barrier_t both_hold;
};

// With a timeout, it backs off and tries again.
KNOWN void cross(Pair& pair, bool is_first, long timeout_ms) {
  pthread_mutex_t* mine = is_first ? &pair.first : &pair.second;
  pthread_mutex_t* theirs = is_first ? &pair.second : &pair.first;
  while (keep(true)) {
    pthread_mutex_lock(mine);
    pthread_barrier_wait(&pair.both_hold);
    const long end = now_ns() + timeout_ms * 1'000'000;
    const timespec deadline{end / 1'000'000'000, end % 1'000'000'000};
    const int error = timeout_ms == 0 ? pthread_mutex_lock(theirs)
                                      : pthread_mutex_clocklock(theirs, CLOCK_MONOTONIC, &deadline);
    if (error == 0) pthread_mutex_unlock(theirs);
    pthread_mutex_unlock(mine);
    pthread_barrier_wait(&pair.both_hold);
  }
}

void crossed(long timeout_ms) {
  Pair* pair = &Pair::make();
  start("left", [=] { cross(*pair, true, timeout_ms); });
  start("right", [=] { cross(*pair, false, timeout_ms); });
}

void across_processes() {
  Pair* pair = &Pair::make();
  const pid_t child = fork();
  if (child == 0) prctl(PR_SET_PDEATHSIG, SIGKILL), cross(*pair, false, 0);
  tell("right", child);
  start("left", [=] { cross(*pair, true, 0); });
}

std::mutex lock;

KNOWN void take_lock() { lock.lock(), keep(0); }

// The joined thread needs the lock that the joiner holds.
void joiner() {
  start("left", [] {
    take_lock();
    std::thread{take_lock}.join();
  });
}

KNOWN void sleepy_holder(std::atomic<bool>& holds) {
  take_lock();
  holds = true;
  while (keep(true)) pause();
}

void held() {
  static std::atomic<bool> holds;
  start("holder", [] { sleepy_holder(holds); });
  while (!holds) sched_yield();
  for (const char* name : {"one", "two"}) start(name, take_lock);
}

// The kernel hands a robust lock on when its owner ends.
void robust() {
  static pthread_mutex_t mutex;
  pthread_mutexattr_t kind;
  pthread_mutexattr_init(&kind);
  pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
  pthread_mutex_init(&mutex, &kind);
  std::thread{[] { pthread_mutex_lock(&mutex); }}.join();
  start("heir", [] {
    EXPECT(pthread_mutex_lock(&mutex) == EOWNERDEAD);
    while (keep(true)) pause();
  });
}

// Wakes a stalled thread, as a program's own timer would, and waits until its handler has run.
void wake() {
  static std::atomic<bool> was_handled;
  was_handled = false;
  signal(SIGUSR1, [](int) { was_handled = true; });
  sigset_t own;
  sigemptyset(&own);
  sigaddset(&own, SIGUSR1);
  pthread_sigmask(SIG_BLOCK, &own, nullptr);
  kill(getpid(), SIGUSR1);
  while (!was_handled) sched_yield();
}

// A parent sleeps uninterruptibly until its vfork child ends.
void brief_kernel_waits() {
  signal(SIGCHLD, SIG_IGN);
  start("forker", [] {
    while (keep(true)) {
      // NOLINTNEXTLINE(clang-analyzer-security.insecureAPI.vfork,bugprone-unsafe-functions)
      if (vfork() == 0) usleep(200'000), _exit(0);  // NOLINT(clang-analyzer-unix.Vfork)
    }
  });
}

int main() {
  while (keep(true)) {
    const std::string command = await_command();
    if (command == "crossed") crossed(0);
    if (command == "patient") crossed(3'600'000);
    if (command == "backing off") crossed(700);
    if (command == "across processes") across_processes();
    if (command == "self") start("left", [] { take_lock(), take_lock(); });
    if (command == "joiner") joiner();
    if (command == "behind") start("behind", take_lock);
    if (command == "held") held();
    if (command == "robust") robust();
    if (command == "wake") wake();
    if (command == "brief kernel waits") brief_kernel_waits();
    if (command == "leave") take_lock(), start("left", take_lock), pthread_exit(nullptr);
  }
}
