#include "collectors/in_target/probe/thread_tracker.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "collectors/in_target/libc/libc.h"
#include "collectors/in_target/probe/cpu_timer.h"
#include "collectors/in_target/probe/file_tables.h"
#include "collectors/in_target/probe/hook.h"
#include "collectors/in_target/probe/sites.h"

namespace profpack::probe {
namespace {

using region::Offset;

constinit std::array<Launch, 8192> launches{};

constinit pthread_key_t exit_key{};
constinit bool watching = false;
constinit std::uint32_t thread_count = 1;
constinit ThreadCallback* last_thread_callback = nullptr;

void publish_creator(Offset site) {
  auto& creators = arena::at<region::Creators>(sizeof(region::Header));
  region::Creator& slot = creators[this_thread.tid % creators.size()];
  if (site != 0 || slot.tid == this_thread.tid) {
    store(reinterpret_cast<std::uint64_t&>(slot),
          std::bit_cast<std::uint64_t>(region::Creator{this_thread.tid, site}));
  }
}

// A key's destructor runs however the thread ends, and needs no frame below the start routine.
void on_thread_exit(void* /*value*/) {
  const RegionGuard guard;
  if (!guard) return;
  end_thread_timers();
  publish_creator(0);
  if (const Offset creator = std::exchange(this_thread.creator, 0)) {
    subtract(counters_of(creator)[region::kLiveThreads], 1);
    add(counters_of(creator)[region::kEndedThreads], 1);
  }
  if (add(thread_count, -1) == 1 && last_thread_callback != nullptr) last_thread_callback();
}

std::uint64_t stack_bytes_of(const pthread_attr_t* attributes) {
  pthread_attr_t defaults;
  call_libc<"pthread_attr_init">(&defaults);
  std::size_t bytes = 0;
  call_libc<"pthread_attr_getstacksize">(attributes != nullptr ? attributes : &defaults, &bytes);
  return bytes;
}

// Takes the highest key that needs no allocation. That leaves the program the numbers that it
// usually gets, which matters to one that uses a key it never created.
bool create_exit_key() {
  std::array<pthread_key_t, libc::kMuslKeys> keys{};
  std::size_t count = 0;
  for (pthread_key_t key{}; call_libc<"pthread_key_create">(&key, &on_thread_exit) == 0;) {
    if (key >= libc::inline_keys()) {
      call_libc<"pthread_key_delete">(key);
      break;
    }
    keys[count++] = key;
  }
  if (count == 0) return false;
  exit_key = keys[--count];
  while (count > 0) call_libc<"pthread_key_delete">(keys[--count]);
  return true;
}

}  // namespace

Launch* prepare_launch(void* routine, void* argument, const pthread_attr_t* attributes) {
  const RegionGuard guard;
  if (!guard || !watching || routine == nullptr) return nullptr;
  read_file_tables_while_alone(guard);
  for (Launch& launch : launches) {
    if (!claim(launch.routine, routine)) continue;
    add(thread_count, 1);
    launch.argument = argument;
    launch.stack_bytes = stack_bytes_of(attributes);
    launch.creator = site_of_caller(guard, {.kind = region::SiteKind::kThread});
    if (launch.creator != 0) add(counters_of(launch.creator)[region::kLiveThreads], 1);
    return &launch;
  }
  return nullptr;
}

void cancel_launch(Launch& launch) {
  const RegionGuard guard;
  if (guard && launch.creator != 0) subtract(counters_of(launch.creator)[region::kLiveThreads], 1);
  subtract(thread_count, 1);
  store(launch.routine, nullptr);
}

void begin_thread(const Launch& launch) {
  const std::uint64_t top = libc::thread_stack_top();
  if (libc::is_glibc()) this_thread.stack = {top - std::min(launch.stack_bytes, top), top};
  this_thread.creator = launch.creator;
  call_libc<"pthread_setspecific">(exit_key, &this_thread);
  const RegionGuard guard;
  if (guard) this_thread.tid = own_tid();
  if (this_thread.tid == 0) return;
  publish_creator(launch.creator);
  begin_thread_timers();
}

void start_watching_threads() { watching = has_thread_library && create_exit_key(); }

void call_when_last_thread_ends(ThreadCallback* callback) {
  last_thread_callback = callback;
  if (watching) call_libc<"pthread_setspecific">(exit_key, &this_thread);
}

bool is_only_thread() { return load(thread_count) == 1; }

// A needless store would make the child copy a page.
void forget_starting_threads() {
  if (thread_count == 1) return;  // it counts those that are starting too
  thread_count = 1;
  // Slots are taken from the front, so the first one never used ends the search.
  for (Launch& launch : launches) {
    if (launch.routine == nullptr && launch.stack_bytes == 0) break;
    launch.routine = nullptr;
  }
}

}  // namespace profpack::probe
