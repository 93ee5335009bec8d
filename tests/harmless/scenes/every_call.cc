#include "every_call.h"

#include <linux/futex.h>
#include <malloc.h>
#include <semaphore.h>
#include <sys/syscall.h>
#include <threads.h>

#include <new>

#include "scene.h"

#define CALL(...) {#__VA_ARGS__, [] { __VA_ARGS__; }}

namespace {

pthread_mutex_t held_mutex = PTHREAD_MUTEX_INITIALIZER;
pthread_rwlock_t held_rwlock = PTHREAD_RWLOCK_INITIALIZER;
mtx_t held_c11_mutex;
pthread_t holder;

pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
cnd_t c11_condition;
sem_t empty;
sem_t full;
pthread_barrier_t barrier;
int word = 0;
void* block = nullptr;
constexpr std::align_val_t kAligned{64};

void hold_locks() {
  mtx_init(&held_c11_mutex, mtx_timed);
  cnd_init(&c11_condition);
  sem_init(&empty, 0, 0);
  sem_init(&full, 0, 1000);
  pthread_barrier_init(&barrier, nullptr, 1);
  auto thread = asleep_in([] {
    pthread_mutex_lock(&held_mutex);
    pthread_rwlock_wrlock(&held_rwlock);
    mtx_lock(&held_c11_mutex);
    for (;;) pause();
  });
  holder = thread.native_handle();
  new std::jthread{std::move(thread)};  // stays joinable, and is never joined
}

// It is unlocked as if it had waiters.
void with_mutex(void (*use)(pthread_mutex_t*)) {
  pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&mutex);
  pthread_mutex_timedlock(&mutex, &kLongAgo);
  use(&mutex);
  pthread_mutex_unlock(&mutex);
}

void with_c11_mutex(void (*use)(mtx_t*)) {
  mtx_t mutex;
  mtx_init(&mutex, mtx_plain);
  mtx_lock(&mutex);
  use(&mutex);
  mtx_unlock(&mutex);
}

void with_rwlock(int (*take)(pthread_rwlock_t*)) {
  pthread_rwlock_t lock = PTHREAD_RWLOCK_INITIALIZER;
  take(&lock);
  pthread_rwlock_unlock(&lock);
}

void do_once() {
  pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, [] {});
}

const std::vector<Call> kCalls{
    CALL(free(keep(malloc(100)))),
    CALL(free(keep(calloc(10, 10)))),
    CALL(free(keep(realloc(keep(malloc(1)), 100)))),
    CALL(free(keep(reallocarray(keep(malloc(1)), 10, 10)))),
    CALL(free(keep(aligned_alloc(64, 128)))),
    CALL(free(keep(memalign(64, 100)))),
    CALL(keep(posix_memalign(&block, 64, 100)), free(block)),
    CALL(delete keep(new int)),
    CALL(delete[] keep(new (std::nothrow) int[9])),
    CALL(operator delete[](keep(operator new[](64, kAligned, std::nothrow)), kAligned)),
    CALL(with_mutex([](pthread_mutex_t*) {})),
    CALL(pthread_mutex_timedlock(&held_mutex, &kLongAgo)),
    CALL(pthread_mutex_clocklock(&held_mutex, CLOCK_MONOTONIC, &kLongAgo)),
    CALL(with_rwlock(pthread_rwlock_rdlock)),
    CALL(with_rwlock(pthread_rwlock_wrlock)),
    CALL(pthread_rwlock_timedrdlock(&held_rwlock, &kLongAgo)),
    CALL(pthread_rwlock_timedwrlock(&held_rwlock, &kLongAgo)),
    CALL(pthread_rwlock_clockrdlock(&held_rwlock, CLOCK_MONOTONIC, &kLongAgo)),
    CALL(pthread_rwlock_clockwrlock(&held_rwlock, CLOCK_MONOTONIC, &kLongAgo)),
    CALL(with_mutex([](auto* mutex) { pthread_cond_timedwait(&condition, mutex, &kLongAgo); })),
    CALL(with_mutex([](auto* mutex) {
      pthread_cond_clockwait(&condition, mutex, CLOCK_MONOTONIC, &kLongAgo);
    })),
    CALL(mtx_timedlock(&held_c11_mutex, &kLongAgo)),
    CALL(with_c11_mutex([](mtx_t*) {})),
    CALL(with_c11_mutex([](mtx_t* mutex) { cnd_timedwait(&c11_condition, mutex, &kLongAgo); })),
    CALL(sem_wait(&full)),
    CALL(sem_timedwait(&full, &kLongAgo)),
    CALL(sem_timedwait(&empty, &kLongAgo)),
    CALL(sem_clockwait(&empty, CLOCK_MONOTONIC, &kLongAgo)),
    CALL(pthread_barrier_wait(&barrier)),
    CALL(pthread_timedjoin_np(holder, nullptr, &kLongAgo)),
    CALL(pthread_clockjoin_np(holder, nullptr, CLOCK_MONOTONIC, &kLongAgo)),
    CALL(do_once()),
    CALL(syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, 0, &kLongAgo)),
};

}  // namespace

const std::vector<Call>& every_call() {
  if (holder == pthread_t{}) hold_locks();
  return kCalls;
}
