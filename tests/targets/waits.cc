// Waits in known ways, and measures for itself how long. Each command is one case.
#include <pthread.h>
#include <semaphore.h>
#include <threads.h>
#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <future>
#include <mutex>
#include <shared_mutex>
#include <thread>
#include <vector>

#include "target.h"

std::mutex hot_lock;
std::atomic<long> waited_ns;

template <typename Wait>
[[gnu::always_inline]] inline long timed(Wait wait) {
  const long start = now_ns();
  wait();
  return now_ns() - start;
}

KNOWN void slow_holder(const std::function<void()>& while_held) {
  const std::scoped_lock lock{hot_lock};
  while_held();
}

KNOWN void quick_waiter() {
  waited_ns += timed([] { hot_lock.lock(); });
  hot_lock.unlock();
}

// Three waiters queue up behind each hold, and all are through before the next.
void convoy() {
  waited_ns = 0;
  for (int round = 0; round < 20; ++round) {
    std::vector<std::jthread> waiters;
    slow_holder([&] {
      for (int count = 0; count < 3; ++count) waiters.emplace_back(quick_waiter);
      usleep(30'000);
    });
  }
  tell("waited", waited_ns);
}

KNOWN void hammer() {
  for (int round = 0; round < 4000; ++round) {
    if (!hot_lock.try_lock()) waited_ns += timed([] { hot_lock.lock(); });
    spin(100'000);
    hot_lock.unlock();
    spin(20'000);
  }
}

[[gnu::always_inline]] inline void hold_for(long ns) {
  if (!hot_lock.try_lock()) waited_ns += timed([] { hot_lock.lock(); });
  for (const long end = now_ns() + ns; now_ns() < end;) {
  }
  hot_lock.unlock();
}

KNOWN void holds_9us() { hold_for(9000); }
KNOWN void holds_3us() { hold_for(3000); }

// Far more unlocks than the probe records one by one.
void hammer_briefly() {
  for (int round = 0; round < 15'000; ++round) {
    holds_9us();
    holds_3us();
  }
}

void hammer_together(void (*work)(), std::size_t count) {
  waited_ns = 0;
  {
    std::vector<std::jthread> threads(count);
    for (std::jthread& thread : threads) thread = std::jthread{work};
  }
  tell("waited", waited_ns);
}

// Runs `release` on another thread after a while, and reports how long `wait` took.
template <typename Wait, typename Release>
[[gnu::always_inline]] inline void measure(const char* name, Wait wait, Release release) {
  std::thread other{[&] {
    usleep(150'000);
    release();
  }};
  tell(name, timed(wait));
  other.join();
}

KNOWN void on_condition() {
  std::mutex mutex;
  std::condition_variable condition;
  bool is_set = false;
  std::unique_lock lock{mutex};
  measure(
      "on_condition", [&] { condition.wait(lock, [&] { return is_set; }); },
      [&] {
        const std::scoped_lock held{mutex};
        is_set = true;
        condition.notify_one();
      });
}

KNOWN void on_semaphore() {
  sem_t semaphore;
  sem_init(&semaphore, 0, 0);
  measure("on_semaphore", [&] { sem_wait(&semaphore); }, [&] { sem_post(&semaphore); });
}

KNOWN void on_barrier() {
  pthread_barrier_t barrier;
  pthread_barrier_init(&barrier, nullptr, 2);
  const auto meet = [&] { pthread_barrier_wait(&barrier); };
  measure("on_barrier", meet, meet);
}

KNOWN void on_join() {
  std::thread other{[] { usleep(150'000); }};
  tell("on_join", timed([&] { other.join(); }));
}

KNOWN void on_atomic() {
  std::atomic<int> flag;
  measure(
      "on_atomic", [&] { flag.wait(0); },
      [&] {
        flag = 1;
        flag.notify_all();
      });
}

KNOWN void on_future() {
  std::promise<void> promise;
  measure("on_future", [&] { promise.get_future().wait(); }, [&] { promise.set_value(); });
}

// Holds the lock for a while, during which `wait` runs on another thread.
template <typename Lock, typename Wait>
[[gnu::always_inline]] inline void hold(Lock& lock, Wait wait) {
  lock.lock();
  std::thread waiter{wait, std::ref(lock)};
  usleep(150'000);
  lock.unlock();
  waiter.join();
}

KNOWN void on_rwlock(std::shared_mutex& lock) {
  tell("on_rwlock", timed([&] { const std::shared_lock held{lock}; }));
}
KNOWN void holds_rwlock() {
  std::shared_mutex lock;
  hold(lock, on_rwlock);
}

KNOWN void on_timeout(std::timed_mutex& lock) {
  tell("on_timeout", timed([&] {
         if (lock.try_lock_for(std::chrono::milliseconds{60})) lock.unlock();
       }));
}
KNOWN void holds_past_timeout() {
  std::timed_mutex lock;
  hold(lock, on_timeout);
}

struct C11Lock {
  C11Lock() { mtx_init(&mutex, mtx_plain); }
  void lock() { mtx_lock(&mutex); }
  void unlock() { mtx_unlock(&mutex); }
  mtx_t mutex{};
};
KNOWN void on_c11_lock(C11Lock& lock) {
  tell("on_c11_lock", timed([&] { const std::scoped_lock held{lock}; }));
}
KNOWN void holds_c11_lock() {
  C11Lock lock;
  hold(lock, on_c11_lock);
}

KNOWN void on_released_by_wait(std::condition_variable& condition, bool& is_through) {
  tell("on_released_by_wait", timed([] { hot_lock.lock(); }));
  is_through = true;
  hot_lock.unlock();
  condition.notify_one();
}
KNOWN void holds_until_wait() {
  std::condition_variable condition;
  bool is_through = false;
  std::unique_lock lock{hot_lock};
  std::thread waiter{on_released_by_wait, std::ref(condition), std::ref(is_through)};
  usleep(150'000);
  condition.wait(lock, [&] { return is_through; });
  waiter.join();
}

int main() {
  while (keep(true)) {
    const std::string command = await_command();
    if (command == "convoy") convoy();
    if (command == "hammer") hammer_together(hammer, 4);
    if (command == "briefly") hammer_together(hammer_briefly, 3);
    if (command != "kinds") continue;
    for (const auto wait : {on_condition, on_semaphore, on_barrier, on_join, on_atomic, on_future,
                            holds_rwlock, holds_past_timeout, holds_c11_lock, holds_until_wait}) {
      wait();
    }
  }
}
