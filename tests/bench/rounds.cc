// Small pieces of work for the benchmark to time: rounds WORK [NUMBER...]
//
// Each line of input starts one round. The answer is the nanoseconds that one operation took, and a
// running total for the profile to be checked against. For waits, the least that is right follows.
#include <dlfcn.h>
#include <pthread.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;

std::vector<long> numbers;
double truth = 0;
double least_truth = 0;

template <typename T>
T* kept(T* pointer) {
  asm volatile("" : "+r"(pointer) : : "memory");
  return pointer;
}

double ns_since(Clock::time_point start) {
  return std::chrono::duration<double, std::nano>{Clock::now() - start}.count();
}

// With that of the children that have ended.
double cpu_ns() {
  timespec own{};
  rusage children{};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &own);
  getrusage(RUSAGE_CHILDREN, &children);
  return static_cast<double>(
      (own.tv_sec + children.ru_utime.tv_sec + children.ru_stime.tv_sec) * 1'000'000'000 +
      (children.ru_utime.tv_usec + children.ru_stime.tv_usec) * 1000 + own.tv_nsec);
}

template <typename Operation>
double time_each(Operation operation) {
  const long count = numbers[0];
  const double start = cpu_ns();
  for (long done = 0; done < count; ++done) operation(done);
  return (cpu_ns() - start) / static_cast<double>(count);
}

std::size_t size_of(long block) { return 16 + (block * 37 & 255); }
void count_bytes() { truth += 143.5 * static_cast<double>(numbers[0]); }

double malloc_and_free() {
  count_bytes();
  return time_each([](long block) { std::free(kept(std::malloc(size_of(block)))); });
}

double new_and_delete() {
  count_bytes();
  return time_each([](long block) { operator delete(kept(operator new(size_of(block)))); });
}

double free_elsewhere() {
  count_bytes();
  static std::vector<void*> blocks(numbers[0]);
  double ns = time_each([](long block) { blocks[block] = std::malloc(size_of(block)); });
  std::thread{[&] { ns += time_each([](long block) { std::free(blocks[block]); }); }}.join();
  return ns;
}

// The second number is in GiB.
double beside_live_heap() {
  constexpr long kBlockBytes = 100 << 10;
  for (static long bytes = 0; bytes < numbers[1] << 30; bytes += kBlockBytes) {
    kept(std::malloc(kBlockBytes));  // NOLINT(clang-analyzer-unix.Malloc): it is to stay
    truth += kBlockBytes;
  }
  return malloc_and_free();
}

double lock_and_unlock() {
  std::mutex mutex;
  return time_each([&](long) { const std::scoped_lock lock{mutex}; });
}

// Reading a clock takes as long as the shortest hold. A multiplication takes about a nanosecond.
void work_for(long ns) {
  for (unsigned long value = 3; ns > 0; --ns, value *= value) asm volatile("" : "+r"(value));
}

void lock_plainly(std::mutex& mutex) { mutex.lock(); }

// The time taken includes the hook's own, which is no waiting, but is most of the shortest waits.
void lock_and_add_up_wait(std::mutex& mutex) {
  constexpr double kHookNs = 500;
  if (mutex.try_lock()) return;
  const auto start = Clock::now();
  mutex.lock();
  const double ns = ns_since(start);
  truth += ns;
  least_truth += std::max(0.0, ns - kHookNs);
}

// The numbers: milliseconds, threads, and the nanoseconds inside the lock and outside it.
template <void (*kLock)(std::mutex&)>
double contend() {
  std::mutex mutex;
  std::atomic<bool> is_over = false;
  long turns = 0;
  const auto start = Clock::now();
  {
    std::vector<std::jthread> threads(numbers[1]);
    for (std::jthread& thread : threads) {
      thread = std::jthread{[&] {
        for (; !is_over.load(std::memory_order_relaxed); work_for(numbers[3])) {
          kLock(mutex);
          work_for(numbers[2]);
          ++turns;
          mutex.unlock();
        }
      }};
    }
    std::this_thread::sleep_for(std::chrono::milliseconds{numbers[0]});
    is_over = true;
  }
  return ns_since(start) / static_cast<double>(turns);
}

[[gnu::noinline]] double below(long frames, double (*work)()) {
  const double result = frames > 0 ? below(frames - 1, work) : work();
  asm volatile("");
  return result;
}

// A hundred more frames, less what the work takes without them.
double per_frame(double (*work)()) { return (below(100, work) - below(0, work)) / 100; }

double unwind_in_probe() { return per_frame(malloc_and_free); }

double unwind_in_libunwind() {
  static const auto backtrace = reinterpret_cast<int (*)(void**, int)>(
      dlsym(dlopen("libunwind.so.8", RTLD_NOW), "unw_backtrace"));
  return per_frame([] {
    std::array<void*, 256> frames{};
    return time_each([&](long) { backtrace(frames.data(), frames.size()); });
  });
}

// The probe blocks signals as it records, once the program has a handler.
double contend_with_handler() {
  std::ignore = std::signal(SIGHUP, [](int) {});
  return contend<lock_plainly>();
}

double compute() {
  return time_each([](long round) {
    for (int step = 0; step < 1000; ++step) asm volatile("" : "+r"(round));
  });
}

double create_thread() {
  truth += static_cast<double>(numbers[0]);
  return time_each([](long) { std::thread{[] {}}.join(); });
}

double fork_and_exit() {
  return time_each([](long) {
    if (fork() == 0) _exit(0);
    wait(nullptr);
  });
}

double start_process() {
  return time_each([](long) {
    std::string path = "/bin/true";
    const std::array<char*, 2> words{path.data(), nullptr};
    posix_spawn(nullptr, words[0], nullptr, nullptr, words.data(), environ);
    wait(nullptr);
  });
}

}  // namespace

int main(int count, char** words) {
  constexpr long kFrames = 15;  // and five more from _start to the work
  const std::map<std::string, double (*)()> works{{"malloc", malloc_and_free},
                                                  {"new", new_and_delete},
                                                  {"elsewhere", free_elsewhere},
                                                  {"live", beside_live_heap},
                                                  {"lock", lock_and_unlock},
                                                  {"contend", contend<lock_plainly>},
                                                  {"handled", contend_with_handler},
                                                  {"compute", compute},
                                                  {"waits", contend<lock_and_add_up_wait>},
                                                  {"unwind", unwind_in_probe},
                                                  {"libunwind", unwind_in_libunwind},
                                                  {"thread", create_thread},
                                                  {"fork", fork_and_exit},
                                                  {"start", start_process}};
  if (count < 3 || !works.contains(words[1])) return 2;
  for (int word = 2; word < count; ++word) numbers.push_back(std::stol(words[word]));
  std::thread{[] {}}.join();  // glibc takes short cuts until there has been a second thread
  for (std::string line; std::getline(std::cin, line);) {
    const double ns = below(kFrames, works.at(words[1]));
    std::printf("%f %f %f\n", ns, truth, least_truth);
    std::fflush(stdout);
  }
}
