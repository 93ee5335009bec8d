// Fibers that have next to no stack to spare, above a guard page.
#include <sys/mman.h>
#include <ucontext.h>

#include <atomic>
#include <boost/context/fiber.hpp>
#include <string_view>

#include "scene.h"

namespace {

constexpr long kSpareBytes = 512;
constexpr std::size_t kFiberBytes = std::size_t{16} * 1024;

char* fiber_bottom = nullptr;
std::atomic<bool> is_done;
pthread_mutex_t shared_mutex = PTHREAD_MUTEX_INITIALIZER;

void take_shared_mutex() {
  pthread_mutex_lock(&shared_mutex);
  spin(2000);
  pthread_mutex_unlock(&shared_mutex);
}

KNOWN void work_on_fiber() {
  keep(alloca(static_cast<char*>(__builtin_frame_address(0)) - fiber_bottom - kSpareBytes));
  while (!is_done.load(std::memory_order_relaxed)) {
    free(keep(realloc(keep(malloc(keep(300U))), 310)));
    take_shared_mutex();
  }
}

void run_by_ucontext() {
  ucontext_t home;
  ucontext_t fiber;
  getcontext(&fiber);
  fiber.uc_stack = {fiber_bottom, 0, kFiberBytes};
  fiber.uc_link = &home;
  makecontext(&fiber, work_on_fiber, 0);
  EXPECT(swapcontext(&home, &fiber) == 0);
}

void run_by_boost() {
  namespace context = boost::context;
  struct Given {
    static context::stack_context allocate() { return {kFiberBytes, fiber_bottom + kFiberBytes}; }
    static void deallocate(context::stack_context& /*stack*/) {}
  };
  context::fiber{std::allocator_arg, Given{},
                 [](context::fiber&& home) {
                   work_on_fiber();
                   return std::move(home);
                 }}
      .resume();
}

}  // namespace

// The argument is "ucontext" or "boost". It works until its first command.
SCENE(tight_fiber) {
  const std::size_t guard = getpagesize();
  auto* area = static_cast<char*>(
      mmap(nullptr, guard + kFiberBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  fiber_bottom = area + guard;
  EXPECT(mprotect(fiber_bottom, kFiberBytes, PROT_READ | PROT_WRITE) == 0);
  std::signal(SIGHUP, [](int) {});  // hooks take more of the stack where there are handlers
  const auto rival = in_background(take_shared_mutex);
  std::jthread fiber{[] {
    churn();  // the allocator's own first call takes more
    std::string_view{argument} == "boost" ? run_by_boost() : run_by_ucontext();
  }};
  await_command();
  is_done = true;
}
