// Scenes whose output is a measurement.
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <span>

#include "every_call.h"
#include "sampling.h"
#include "scene.h"

namespace {

// How far down a fresh thread's stack a function writes.
long stack_bytes_of(void (*work)()) {
  constexpr std::size_t kBytes = 256 * 1024;
  constexpr char kPaint = 0x5a;
  const std::span stack{static_cast<char*>(mmap(nullptr, kBytes, PROT_READ | PROT_WRITE,
                                                MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)),
                        kBytes};
  std::ranges::fill(stack, kPaint);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstack(&attributes, stack.data(), stack.size());
  pthread_t thread{};
  const auto routine = [](void* function) -> void* {
    keep(alloca(16 * 1024));  // below all that the thread's start and end use
    reinterpret_cast<void (*)()>(function)();
    return nullptr;
  };
  pthread_create(&thread, &attributes, routine, reinterpret_cast<void*>(work));
  pthread_join(thread, nullptr);
  return stack.end() - std::ranges::find_if(stack, [](char byte) { return byte != kPaint; });
}

void add_handler_if_asked() {
  if (std::string_view{argument} == "with a handler") std::signal(SIGHUP, [](int) {});
}

}  // namespace

SCENE(stack_depths) {
  add_handler_if_asked();
  const long base = stack_bytes_of([] { keep(gettid()); });
  const auto measure = [&](const char* name, void (*work)()) {
    std::printf("%ld %s\n", stack_bytes_of(work) - base, name);
  };
  for (const auto& [name, make] : every_call()) measure(name, make);
  measure("pthread_create", [] { std::thread{churn}.join(); });
  measure("fork", [] { in_child([] {}); });
  measure("sigaction", [] {
    static struct sigaction action{};
    action.sa_handler = [](int) {};
    action.sa_flags = SA_ONSTACK;
    sigaction(SIGUSR1, &action, keep(&action));
  });
  start_timers();
  measure("samples", [] { spin(50'000'000); });
}

// A tracer finds the hooks between the two marks.
SCENE(marks_its_calls) {
  add_handler_if_asked();
  const auto& calls = every_call();
  std::puts("begin");
  for (const Call& call : calls) call.make();
  std::puts("grow");
  for (int count = 0; count < 100'000; ++count) keep(malloc(24));
  std::puts("end");
}

// Takes the probe down each of its paths that makes a system call.
SCENE(lives_a_whole_life) {
  start_timers();
  std::thread{churn}.join();
  SHOW(in_child(churn));
  for (int count = 0; count < 100'000; ++count) keep(malloc(24));
  std::signal(SIGHUP, [](int) {});
  churn();
}
