// What the probe adds to a malloc/free pair and to an uncontended lock and unlock.
//
// Run it under the probe. Short rounds alternate between the hooked functions and libc's own, in
// one process and by CPU time, so that a noisy machine slows both alike.
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <thread>
#include <vector>

namespace {

constexpr int kRounds = 301;
constexpr int kPairsPerRound = 200'000;
constexpr int kStackDepth = 20;

struct Functions {
  explicit Functions(void* library) : library_(library) {}

  template <typename F>
  F* find(const char* name) {
    return reinterpret_cast<F*>(dlsym(library_, name));
  }

  void* library_;
  void* (*allocate)(std::size_t) = find<void*(std::size_t)>("malloc");
  void (*release)(void*) = find<void(void*)>("free");
  int (*lock)(pthread_mutex_t*) = find<int(pthread_mutex_t*)>("pthread_mutex_lock");
  int (*unlock)(pthread_mutex_t*) = find<int(pthread_mutex_t*)>("pthread_mutex_unlock");
};

using Work = void (*)(const Functions&);

// A copy for each side, so that they do not train each other's branch prediction.
template <int kSide>
[[gnu::noinline]] void allocate_and_free(const Functions& calls) {
  for (int pair = 0; pair < kPairsPerRound; ++pair) {
    calls.release(calls.allocate(16 + (pair * 37 & 255)));
  }
  asm volatile("" : : "i"(kSide));
}

template <int kSide>
[[gnu::noinline]] void lock_and_unlock(const Functions& calls) {
  pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  for (int pair = 0; pair < kPairsPerRound; ++pair) {
    calls.lock(&mutex);
    calls.unlock(&mutex);
  }
  asm volatile("" : : "i"(kSide));
}

double cpu_ns() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return 1e9 * static_cast<double>(now.tv_sec) + static_cast<double>(now.tv_nsec);
}

[[gnu::noinline]] double ns_per_pair(Work work, const Functions& calls, int depth) {
  if (depth > 0) {
    const double result = ns_per_pair(work, calls, depth - 1);
    asm volatile("");
    return result;
  }
  const double start = cpu_ns();
  work(calls);
  return (cpu_ns() - start) / kPairsPerRound;
}

double quantile(std::vector<double> values, double share) {
  std::ranges::sort(values);
  return values[static_cast<std::size_t>(share * static_cast<double>(values.size() - 1))];
}

void compare(const char* name, Work plain, const Functions& libc, Work hooked,
             const Functions& probe) {
  std::vector<double> baselines;
  std::vector<double> added;
  for (int round = 0; round < kRounds; ++round) {
    baselines.push_back(ns_per_pair(plain, libc, kStackDepth));
    added.push_back(ns_per_pair(hooked, probe, kStackDepth) - baselines.back());
  }
  const double baseline = quantile(baselines, 0.5);
  const double cost = quantile(added, 0.5);
  std::printf("%-30s %5.1f ns alone, %+.1f ns with the probe (quartiles %+.1f, %+.1f): %.2fx\n",
              name, baseline, cost, quantile(added, 0.25), quantile(added, 0.75),
              1 + cost / baseline);
}

}  // namespace

int main() {
  const Functions libc{dlopen("libc.so.6", RTLD_NOW)};
  const Functions probe{RTLD_DEFAULT};
  if (libc.allocate == probe.allocate) {
    std::fputs("hook_cost: the probe is not loaded; use tests/bench/run\n", stderr);
    return 1;
  }
  std::thread{pause}.detach();  // glibc takes short cuts while there is one thread
  compare("malloc and free, 16-271 bytes", allocate_and_free<0>, libc, allocate_and_free<1>, probe);
  compare("uncontended lock and unlock", lock_and_unlock<0>, libc, lock_and_unlock<1>, probe);
}
