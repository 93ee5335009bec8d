// Is started with nothing. It has 32 MB and a worker from before any injection.
#include <dlfcn.h>
#include <unistd.h>

#include <cstring>
#include <functional>
#include <mutex>
#include <semaphore>
#include <thread>
#include <utility>
#include <vector>

#include "target.h"

namespace {

constexpr std::size_t kBlockBytes = 4000;

std::mutex lock;
std::function<void()> job;
std::binary_semaphore has_job{0};
std::binary_semaphore is_done{0};
void* (*volatile saved_malloc)(std::size_t) = malloc;

void on_old_thread(std::function<void()> work) {
  job = std::move(work);
  has_job.release();
  is_done.acquire();
}

template <typename Function>
Function* function_in(void* library, const char* name) {
  EXPECT(library != nullptr);
  return reinterpret_cast<Function*>(dlsym(library, name));
}

}  // namespace

// NOLINTBEGIN(clang-analyzer-*): they leak on purpose
KNOWN void leak_by_malloc() {
  for (int count = 0; count < 16'000; ++count) keep(malloc(kBlockBytes));
}

KNOWN void leak_by_new() {
  for (int count = 0; count < 8000; ++count) keep(new char[kBlockBytes]);
}

KNOWN void leak_by_pointer() {
  for (int count = 0; count < 8000; ++count) keep(saved_malloc(kBlockBytes));
}

KNOWN void free_by_copy(void (*copy)(void*)) {
  for (int count = 0; count < 8000; ++count) copy(keep(malloc(kBlockBytes)));
}

KNOWN void churn() {
  for (int count = 0; count < 8000; ++count) {
    free(keep(realloc(keep(calloc(1, kBlockBytes)), 2 * kBlockBytes)));
    delete[] keep(new char[kBlockBytes]);
  }
}
// NOLINTEND(clang-analyzer-*)

KNOWN void old_worker() {
  for (;; is_done.release()) {
    has_job.acquire();
    job();
  }
}

KNOWN void wait_for_lock() { const std::scoped_lock held{lock}; }

KNOWN void hold_lock() {
  std::jthread waiter;
  const std::scoped_lock held{lock};
  waiter = std::jthread{wait_for_lock};
  while (__atomic_load_n(&lock.native_handle()->__data.__lock, __ATOMIC_RELAXED) != 2) usleep(100);
  usleep(50'000);
}

// With RTLD_DEEPBIND the library has glibc's allocator, whatever the program has.
KNOWN void use_library(const char* path, int flags) {
  void* library = dlopen(path, flags);
  const auto allocate = function_in<void*(std::size_t)>(library, "allocate_in_library");
  const auto release = function_in<void(void*)>(library, "free_in_library");
  static void* earlier = nullptr;
  if (earlier != nullptr) release(earlier);
  earlier = allocate(5'000'005);
}

int main(int /*argc*/, char** argv) {
  std::vector<void*> old(8000);
  for (void*& block : old) block = std::memset(malloc(kBlockBytes), 1, kBlockBytes);
  void (*volatile early_free)(void*) = free;
  std::thread{old_worker}.detach();
  on_old_thread([] {});
  for (;;) {
    const std::string command = await_command();
    if (command == "leak") {
      on_old_thread(leak_by_malloc);
      leak_by_new();
      leak_by_pointer();
      on_old_thread(churn);
    } else if (command == "free_by_copy") {
      free_by_copy(early_free);
    } else if (command == "free_old") {
      for (void*& block : old) free(std::exchange(block, nullptr));
    } else if (command == "contend") {
      on_old_thread(hold_lock);
    } else if (command == "library" || command == "deep_library") {
      use_library(argv[1], RTLD_LAZY | (command == "library" ? 0 : RTLD_DEEPBIND));
    } else if (command == "fork" && fork() == 0) {
      leak_by_new();
      tell("child", getpid());
      std::puts("leaked");
      std::fflush(stdout);
      for (;;) pause();
    } else if (command.starts_with("chroot ")) {
      EXPECT(chroot(command.substr(7).c_str()) == 0);
    }
  }
}
