// Heaps that a profiler may get wrong. Each command is one kind.
#include <dlfcn.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <functional>
#include <map>
#include <utility>
#include <vector>

#include "target.h"

// NOLINTBEGIN(bugprone-reserved-identifier,clang-analyzer-*): glibc's names; leaks are the subject
extern "C" void* __libc_malloc(std::size_t size);
extern "C" void __libc_free(void* block);

constexpr std::size_t kMebibyte = 1 << 20;
constexpr std::size_t kBlock = 1024 - 8;  // a KiB with glibc's header

void* fill(void* block, std::size_t bytes = kBlock) {
  return keep(std::memset(keep(block), 1, bytes));
}

void* mapped(std::size_t bytes, int flags) {
  return mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
}

KNOWN void make_messages(void (*release)(void*)) {
  for (std::size_t count = 0; count < 8000; ++count)
    release(fill(std::malloc(kBlock + count * 7919 % 60'000)));
}

void use_plugin(void* plugin, bool frees) {
  EXPECT(plugin != nullptr);
  if (frees) make_messages(reinterpret_cast<void (*)(void*)>(dlsym(plugin, "plugin_release")));
  reinterpret_cast<void (*)()>(dlsym(plugin, "plugin_hold"))();
}

// No address is given out twice, so the probe cannot tell by itself.
KNOWN void free_behind_for_good() {
  mallopt(M_MMAP_THRESHOLD, kMebibyte);  // NOLINT(concurrency-mt-unsafe)
  for (int count = 0; count < 64; ++count) {
    auto* block = static_cast<char*>(keep(std::malloc(4 * kMebibyte)));
    __libc_free(block);
    EXPECT(mmap(block - 16, 4 * kMebibyte, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
                0) != MAP_FAILED);
  }
}

KNOWN void leak(std::size_t mebibytes) {
  for (std::size_t count = 0; count < mebibytes * 1024; ++count) fill(std::malloc(kBlock));
}

std::vector<void*> values;

KNOWN void store_values(std::size_t mebibytes) {
  values.resize(mebibytes * 1024);
  for (void*& value : values) std::free(std::exchange(value, fill(std::malloc(kBlock))));
}

// The last one stays, or the allocator would give them back to the kernel.
void drop_values() {
  fill(std::malloc(kBlock));
  for (void*& value : values) std::free(std::exchange(value, nullptr));
}

void leave_untouched() {
  for (int count = 0; count < 400; ++count) keep(std::malloc(100 << 10));
}

std::array<int, 2> orders;
std::array<int, 2> answers;

void await_worker() {
  char byte = 0;
  EXPECT(read(answers[0], &byte, 1) == 1);
}

// In MiB: all have 64 of heap and 64 of shared memory in common, and each worker has 8 of its own.
void start_workers(int count) {
  EXPECT(pipe(orders.data()) == 0 && pipe(answers.data()) == 0);
  store_values(64);
  void* shared = mapped(64 * kMebibyte, MAP_SHARED);
  for (; count > 0; --count, await_worker()) {
    if (fork() != 0) continue;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    std::memset(shared, 1, 64 * kMebibyte);
    leak(8);
    for (char byte = 0; write(answers[1], &byte, 1) == 1 && read(orders[0], &byte, 1) == 1;)
      leak(128);
    _exit(1);
  }
}

int main(int /*argc*/, char** argv) {
  std::size_t number = 0;
  const std::map<std::string, std::function<void()>> commands{
      {"deepbind", [&] { use_plugin(dlopen(argv[1], RTLD_LAZY | RTLD_DEEPBIND), true); }},
      {"dlsym",
       [&] {
         void* c_library = dlopen("libc.so.6", RTLD_NOW);
         make_messages(reinterpret_cast<void (*)(void*)>(dlsym(c_library, "free")));
         use_plugin(dlopen(argv[1], RTLD_NOW), false);
       }},
      {"dlmopen", [&] { use_plugin(dlmopen(LM_ID_NEWLM, argv[1], RTLD_NOW), false); }},
      {"free_behind", [] { make_messages(__libc_free); }},
      {"free_behind_for_good", free_behind_for_good},
      {"malloc_behind", [] { fill(__libc_malloc(48 * kMebibyte), 48 * kMebibyte); }},
      {"pool", [] { make_messages(std::free), keep(mapped(48 * kMebibyte, MAP_PRIVATE)); }},
      {"leak", [&] { leak(number); }},
      {"store", [&] { store_values(number); }},
      {"drop", drop_values},
      {"untouched", leave_untouched},
      {"workers", [&] { start_workers(static_cast<int>(number)); }},
      {"leak_in_worker", [] { EXPECT(write(orders[1], "", 1) == 1), await_worker(); }},
      {"rest", [] { usleep(150'000); }}};  // a shorter window shows no growth
  while (keep(true)) {
    const std::string line = await_command();
    const std::size_t space = line.find(' ');
    if (space != std::string::npos) number = std::stoul(line.substr(space));
    commands.at(line.substr(0, space))();
  }
}
// NOLINTEND(bugprone-reserved-identifier,clang-analyzer-*)
