#include <linux/futex.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <threads.h>

#include <atomic>
#include <stdexcept>

#include "scene.h"

namespace {

void on_another_thread(const std::function<void()>& work) { std::thread{work}.join(); }

template <typename T>
T* in_shared_memory() {
  return static_cast<T*>(
      mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
}

struct MutexKind {
  int type = PTHREAD_MUTEX_DEFAULT;
  int robustness = PTHREAD_MUTEX_STALLED;
  int sharing = PTHREAD_PROCESS_PRIVATE;
  int protocol = PTHREAD_PRIO_NONE;

  void initialise(pthread_mutex_t* mutex) const {
    std::printf("mutex %d %d %d %d\n", type, robustness, sharing, protocol);
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    if (type != PTHREAD_MUTEX_DEFAULT) pthread_mutexattr_settype(&attributes, type);
    pthread_mutexattr_setrobust(&attributes, robustness);
    pthread_mutexattr_setpshared(&attributes, sharing);
    pthread_mutexattr_setprotocol(&attributes, protocol);
    EXPECT(pthread_mutex_init(mutex, &attributes) == 0);
  }
};

void for_each_kind(void (*use)(pthread_mutex_t*, const MutexKind&)) {
  for (const int type : {PTHREAD_MUTEX_DEFAULT, PTHREAD_MUTEX_RECURSIVE, PTHREAD_MUTEX_ERRORCHECK,
                         PTHREAD_MUTEX_ADAPTIVE_NP}) {
    for (int options = 0; options < 8; ++options) {
      const MutexKind kind{type, options & 1, options >> 1 & 1, options >> 2};
      pthread_mutex_t mutex;
      kind.initialise(&mutex);
      use(&mutex, kind);
      SHOW(pthread_mutex_destroy(&mutex));
    }
  }
}

void lock_with_deadlines(pthread_mutex_t* mutex, const MutexKind& kind) {
  const auto undo = [=](int error) { return error == 0 ? pthread_mutex_unlock(mutex) : error; };
  for (const timespec& until : {kLongAgo, kNonsense, timespec{-1, 0}}) {
    if (is_musl() && kind.protocol != PTHREAD_PRIO_NONE && until.tv_nsec < 0) continue;  // it spins
    SHOW(undo(pthread_mutex_timedlock(mutex, &until)));
    for (const clockid_t clock : {CLOCK_REALTIME, CLOCK_MONOTONIC, CLOCK_BOOTTIME}) {
      SHOW(undo(pthread_mutex_clocklock(mutex, clock, &until)));
    }
  }
}

// Debuggers, and programs' own assertions, read the owner.
void use_alone(pthread_mutex_t* mutex, const MutexKind& kind) {
  lock_with_deadlines(mutex, kind);
  SHOW(pthread_mutex_lock(mutex));
  SHOW(mutex->__data.__owner == gettid());
  if (!is_musl()) SHOW(mutex->__data.__nusers);  // musl leaves that word to the probe
  lock_with_deadlines(mutex, kind);
  if (kind.type == PTHREAD_MUTEX_RECURSIVE || kind.type == PTHREAD_MUTEX_ERRORCHECK) {
    SHOW(pthread_mutex_lock(mutex));
    SHOW(pthread_mutex_unlock(mutex));
  }
  SHOW(pthread_mutex_unlock(mutex));
  SHOW(mutex->__data.__owner);
}

void use_with_rivals(pthread_mutex_t* mutex, const MutexKind& kind) {
  use_alone(mutex, kind);
  pthread_mutex_lock(mutex);
  on_another_thread([=] { lock_with_deadlines(mutex, kind); });
  auto waiter = asleep_in([=] {
    SHOW(pthread_mutex_lock(mutex));
    SHOW(mutex->__data.__owner == gettid());
    SHOW(pthread_mutex_unlock(mutex));
  });
  EXPECT(pthread_mutex_unlock(mutex) == 0);
  waiter.join();
  if (kind.robustness != PTHREAD_MUTEX_ROBUST) return;

  for (const bool recovers : {true, false}) {
    on_another_thread([=] { pthread_mutex_lock(mutex); });
    SHOW(pthread_mutex_lock(mutex));
    if (recovers) SHOW(pthread_mutex_consistent(mutex));
    SHOW(pthread_mutex_unlock(mutex));
  }
  SHOW(pthread_mutex_lock(mutex));
  SHOW(pthread_mutex_lock(mutex));
}

void lock_with_deadlines(pthread_rwlock_t* lock) {
  const auto undo = [=](int error) { return error == 0 ? pthread_rwlock_unlock(lock) : error; };
  for (const timespec& until : {kLongAgo, kNonsense, timespec{-1, 0}}) {
    SHOW(undo(pthread_rwlock_timedrdlock(lock, &until)));
    SHOW(undo(pthread_rwlock_timedwrlock(lock, &until)));
    for (const clockid_t clock : {CLOCK_REALTIME, CLOCK_MONOTONIC, CLOCK_BOOTTIME}) {
      SHOW(undo(pthread_rwlock_clockrdlock(lock, clock, &until)));
      SHOW(undo(pthread_rwlock_clockwrlock(lock, clock, &until)));
    }
  }
}

struct Meeting {
  pthread_mutex_t mutex;
  pthread_cond_t condition;
  bool has_come;
};

void meet(int sharing, clockid_t clock) {
  auto& [mutex, condition, has_come] = *in_shared_memory<Meeting>();
  MutexKind{.type = PTHREAD_MUTEX_ERRORCHECK, .sharing = sharing}.initialise(&mutex);
  pthread_condattr_t attributes;
  pthread_condattr_init(&attributes);
  pthread_condattr_setpshared(&attributes, sharing);
  pthread_condattr_setclock(&attributes, clock);
  pthread_cond_init(&condition, &attributes);

  SHOW(pthread_cond_wait(&condition, &mutex));
  pthread_mutex_lock(&mutex);
  SHOW(pthread_cond_timedwait(&condition, &mutex, &kNonsense));
  SHOW(pthread_cond_clockwait(&condition, &mutex, CLOCK_BOOTTIME, &kLongAgo));
  SHOW(pthread_cond_clockwait(&condition, &mutex, CLOCK_MONOTONIC, &kLongAgo));
  const long start = now_ns(clock);
  const timespec soon = in_ms(3, clock);
  SHOW(pthread_cond_timedwait(&condition, &mutex, &soon));
  SHOW(now_ns(clock) - start >= 3'000'000);

  const auto come = [m = &mutex, c = &condition, flag = &has_come] {
    pthread_mutex_lock(m);
    *flag = true;
    pthread_cond_signal(c);
    pthread_mutex_unlock(m);
  };
  const std::jthread guest{
      [&] { sharing == PTHREAD_PROCESS_SHARED ? void(in_child(come)) : come(); }};
  while (!has_come) EXPECT(pthread_cond_wait(&condition, &mutex) == 0);
  SHOW(pthread_mutex_unlock(&mutex));
}

}  // namespace

SCENE(mutexes) {
  for_each_kind(use_alone);
  for_each_kind(use_with_rivals);
  SHOW(in_child([] {
    on_another_thread([] {});
    for_each_kind(use_alone);
  }));
  pthread_mutex_t destroyed = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_destroy(&destroyed);
  SHOW(pthread_mutex_lock(&destroyed));
  SHOW(pthread_mutex_unlock(&destroyed));
}

// The probe takes free mutexes itself, so it must exclude as glibc does.
SCENE(mutual_exclusion) {
  pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  pthread_rwlock_t lock = PTHREAD_RWLOCK_INITIALIZER;
  long under_mutex = 0;
  long under_lock = 0;
  const auto count = [&] {
    for (int round = rounds(30'000); round > 0; --round) {
      if (round % 2 != 0 || pthread_mutex_trylock(&mutex) != 0) pthread_mutex_lock(&mutex);
      under_mutex = keep(under_mutex) + 1;
      pthread_mutex_unlock(&mutex);
      pthread_rwlock_wrlock(&lock);
      under_lock = keep(under_lock) + 1;
      pthread_rwlock_unlock(&lock);
    }
  };
  for (auto& thread : std::array{std::thread{count}, std::thread{count}, std::thread{count}}) {
    thread.join();
  }
  SHOW(under_mutex);
  SHOW(under_lock);
  SHOW(pthread_mutex_destroy(&mutex));
}

// The last user of a lock may unmap it while the previous one is still returning from its unlock.
SCENE(frees_locks_at_once) {
  for (int round = rounds(100); round > 0; --round) {
    auto* mutex = in_shared_memory<pthread_mutex_t>();
    pthread_mutex_lock(mutex);
    const auto last_user = asleep_in([=] {
      pthread_mutex_lock(mutex);
      pthread_mutex_unlock(mutex);
      munmap(mutex, sizeof *mutex);
    });
    pthread_mutex_unlock(mutex);
  }
}

SCENE(rwlocks) {
  for (const int kind :
       {PTHREAD_RWLOCK_PREFER_READER_NP, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP}) {
    pthread_rwlockattr_t attributes;
    pthread_rwlockattr_init(&attributes);
    pthread_rwlockattr_setkind_np(&attributes, kind);
    pthread_rwlock_t lock;
    pthread_rwlock_init(&lock, &attributes);
    if (glibc_minor() >= 30) {  // where no deadline means a wait without end
      SHOW(pthread_rwlock_timedrdlock(&lock, keep<timespec*>(nullptr)));
      SHOW(pthread_rwlock_unlock(&lock));
      SHOW(pthread_rwlock_clockwrlock(&lock, CLOCK_MONOTONIC, keep<timespec*>(nullptr)));
      SHOW(pthread_rwlock_unlock(&lock));
    }
    lock_with_deadlines(&lock);

    SHOW(pthread_rwlock_wrlock(&lock));
    if (!is_musl()) {  // which would wait for itself
      SHOW(pthread_rwlock_wrlock(&lock));
      SHOW(pthread_rwlock_rdlock(&lock));
    }
    lock_with_deadlines(&lock);
    on_another_thread([&] { lock_with_deadlines(&lock); });
    SHOW(pthread_rwlock_unlock(&lock));

    SHOW(pthread_rwlock_rdlock(&lock));
    const auto writer = asleep_in([&] {
      SHOW(pthread_rwlock_wrlock(&lock));
      SHOW(pthread_rwlock_unlock(&lock));
    });
    on_another_thread([&] { lock_with_deadlines(&lock); });
    EXPECT(pthread_rwlock_unlock(&lock) == 0);
  }
}

SCENE(conditions) {
  for (const int sharing : {PTHREAD_PROCESS_PRIVATE, PTHREAD_PROCESS_SHARED}) {
    for (const clockid_t clock : {CLOCK_REALTIME, CLOCK_MONOTONIC}) meet(sharing, clock);
  }
}

SCENE(semaphores_and_futexes) {
  sem_t semaphore;
  for (const unsigned value : {0, 9}) {
    sem_init(&semaphore, 0, value);
    for (const timespec& until : {kLongAgo, kNonsense}) {
      SHOW(sem_timedwait(&semaphore, &until));
      SHOW(sem_clockwait(&semaphore, CLOCK_MONOTONIC, &until));
      SHOW(sem_clockwait(&semaphore, CLOCK_BOOTTIME, &until));
    }
  }
  SHOW(sem_wait(&semaphore));
  int word = 0;
  SHOW(syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, 1, nullptr));
  SHOW(syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, 0, &kLongAgo));
  SHOW(syscall(SYS_futex, &word, FUTEX_WAIT_BITSET, 0, &kLongAgo, nullptr, 0));
  SHOW(syscall(SYS_futex, &word, FUTEX_WAIT_BITSET, 0, &kLongAgo, nullptr, 1));
  SHOW(syscall(SYS_futex, nullptr, FUTEX_WAIT, 0, nullptr));
  SHOW(syscall(-1));

  struct sigaction action{};
  action.sa_handler = [](int) {};
  sigaction(SIGUSR1, &action, nullptr);
  sem_init(&semaphore, 0, 0);
  for (const std::function<void()>& wait : std::array<std::function<void()>, 2>{
           [&] { SHOW(sem_wait(&semaphore)); },
           [&] { SHOW(syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, 0, nullptr)); }}) {
    auto waiter = asleep_in(wait);
    pthread_kill(waiter.native_handle(), SIGUSR1);
  }
}

SCENE(barriers_and_once) {
  pthread_barrier_t barrier;
  pthread_barrier_init(&barrier, nullptr, 2);
  auto first = asleep_in([&] { SHOW(pthread_barrier_wait(&barrier)); });
  const int last = pthread_barrier_wait(&barrier);
  first.join();
  EXPECT(last == (is_musl() ? 0 : PTHREAD_BARRIER_SERIAL_THREAD));
  if (is_musl()) return;  // through which nothing can be thrown

  // The first attempt throws while another thread waits, which then has its own try.
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  static std::jthread second;
  try {
    pthread_once(&once, [] {
      second = asleep_in([] { SHOW(pthread_once(&once, [] { std::puts("second try"); })); });
      throw std::runtime_error{"first try"};
    });
  } catch (const std::exception& error) {
    second.join();
    std::puts(error.what());
  }
  SHOW(pthread_once(&once, std::abort));
}

SCENE(c11_threads) {
  static mtx_t mutex;
  cnd_t condition;
  cnd_init(&condition);
  for (const int type : {+mtx_timed, mtx_timed | mtx_recursive}) {
    mtx_init(&mutex, type);
    SHOW(mtx_lock(&mutex));
    SHOW(cnd_timedwait(&condition, &mutex, &kLongAgo));
    SHOW(cnd_timedwait(&condition, &mutex, &kNonsense));
    on_another_thread([] {
      SHOW(mtx_timedlock(&mutex, &kLongAgo));
      SHOW(mtx_timedlock(&mutex, &kNonsense));
    });
    SHOW(mtx_timedlock(&mutex, &kLongAgo));
    SHOW(mtx_unlock(&mutex));
  }
  for (const thrd_start_t routine :
       {+[](void*) { return -7; }, +[](void*) -> int { thrd_exit(8); }}) {
    thrd_t thread{};
    int result = 0;
    SHOW(thrd_create(&thread, routine, nullptr));
    SHOW(thrd_join(thread, &result));
    SHOW(result);
  }
  if (!is_musl()) SHOW(thrd_join(thrd_current(), nullptr));  // which would wait for itself
}
