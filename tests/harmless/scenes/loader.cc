#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>

#include <array>
#include <atomic>
#include <filesystem>
#include <mutex>
#include <stdexcept>
#include <vector>

#include "every_call.h"
#include "sampling.h"
#include "scene.h"

namespace {

template <typename Function>
Function* function_in(void* library, const char* name) {
  void* address = dlsym(library, name);
  require(address != nullptr, name);
  return reinterpret_cast<Function*>(address);
}

void* load(const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW);
  require(library != nullptr, path.c_str());
  return library;
}

void throw_and_trace() {
  try {
    throw std::runtime_error{"thrown"};
  } catch (const std::exception&) {
    std::array<void*, 16> frames{};
    backtrace(frames.data(), frames.size());
  }
}

void allocate_under_loader_lock() {
  dl_iterate_phdr([](dl_phdr_info*, std::size_t, void*) { return churn(), 0; }, nullptr);
  sched_yield();
}

void grow_heap() {
  std::array<void*, 20> blocks{};
  for (void*& block : blocks) block = keep(malloc(100'000));
  for (void* block : blocks) free(block);
}

KNOWN void load_and_unload() {
  const std::string path = path_of_library("thread-data.so");
  for (int round = rounds(100); round > 0; --round) EXPECT(dlclose(load(path)) == 0);
}

KNOWN void allocate_known_bytes() { free(keep(malloc(1000))); }

}  // namespace

// It ends only if each of its threads keeps getting on.
SCENE(takes_loader_locks) {
  const auto storm = signal_storm();
  const auto unloading = in_background(load_and_unload);
  const auto repeat = [](void (*work)()) {
    return std::jthread{[=] {
      for (int round = rounds(300); round > 0; --round) work();
    }};
  };
  start_timers();
  const std::array threads{repeat(throw_and_trace), repeat(allocate_under_loader_lock),
                           repeat(grow_heap)};
}

SCENE(reloads_a_library) { load_and_unload(); }

// Each library makes the loader allocate in each thread, on its first use there.
SCENE(loads_thread_data) {
  std::array<std::atomic<int (*)()>, 48> counters{};
  const auto work = [&] {
    for (const auto& counter : counters) {
      while (counter == nullptr) churn();
      EXPECT(counter.load()() == 1);
      allocate_known_bytes();
    }
  };
  const std::array threads{std::jthread{work}, std::jthread{work}};
  for (auto& counter : counters) {
    std::filesystem::copy_file(path_of_library("thread-data.so"), "copy.so");
    const std::string name = "./copy-" + std::to_string(&counter - counters.data()) + ".so";
    std::filesystem::rename("copy.so", name);
    counter = function_in<int()>(load(name), "count_in_thread");
  }
}

SCENE(old_conditions) {
  SHOW(function_in<int()>(load(path_of_library(argument)), "wait_and_wake")());
}

// Allocation, contention and signals at once, until it is told to end.
SCENE(does_everything) {
  static std::mutex mutex;
  const auto work = [] {
    churn();
    const std::lock_guard held{mutex};
    churn();
  };
  const std::array threads{in_background(work), in_background(work)};
  await_command();
}

SCENE(uses_early_blocks) { SHOW(function_in<int()>(RTLD_DEFAULT, "early_blocks_survive")()); }

SCENE(waits_for_the_allocator) {
  std::jthread waiter;
  function_in<void(void (*)(void*), void*)>(RTLD_DEFAULT, "with_allocator_locked")(
      [](void* thread) { *static_cast<std::jthread*>(thread) = asleep_in(allocate_known_bytes); },
      &waiter);
}

// What a library that stands between the program and libc gets to see of each call.
SCENE(counts_inner_calls) {
  const auto calls_seen = function_in<long()>(RTLD_DEFAULT, "calls_seen");
  const auto count = [&](const char* name, const std::function<void()>& make) {
    const long before = calls_seen();
    make();
    show(name, (errno = 0, calls_seen() - before));
  };
  for (const auto& [name, make] : every_call()) count(name, make);
  // With no probe, musl has no handler for the signal, so it goes to no thread.
  const pid_t sampled = own_region() != nullptr ? gettid() : -1;
  count("a sample", [=] { ask_for_stack(sampled); });
  count("a thread", [] { std::thread{churn}.join(); });
  count("a fork", [&] { in_child([&] { count("in the child", churn); }); });
}
