// Drives the probe's lock-free structures from many threads. A preloaded probe cannot carry
// ThreadSanitizer, so this program has them linked in, without the hooks.
#define DOCTEST_CONFIG_IMPLEMENT_WITH_MAIN
#include <doctest/doctest.h>
#include <pthread.h>

#include <atomic>
#include <barrier>
#include <map>
#include <set>
#include <thread>
#include <vector>

#include "collectors/in_target/probe/live_blocks.h"
#include "collectors/in_target/probe/loaded_modules.h"
#include "collectors/in_target/probe/lock_debt.h"
#include "collectors/in_target/probe/rings.h"
#include "collectors/in_target/probe/sites.h"
#include "collectors/in_target/probe/wait_sampler.h"

namespace profpack::probe {
namespace {

constexpr std::uint64_t kThreads = 8;

struct FreshRegion {
  FreshRegion() {
    allowed_calls = kAllCalls;
    arena::learn_host();
    learn_main_program();
    process.header = arena::create();
    REQUIRE(process.header != nullptr);
  }
  ~FreshRegion() {
    arena::abandon();
    __builtin_memset(static_cast<void*>(&process), 0, sizeof process);
  }
};

// Yields often, so that the threads interleave even on one core.
template <typename Work>
void in_all_threads(std::uint64_t rounds, Work work) {
  std::barrier start{kThreads};
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (std::uint64_t thread = 0; thread < kThreads; ++thread) {
    threads.emplace_back([&, thread] {
      start.arrive_and_wait();
      for (std::uint64_t round = 0; round < rounds; ++round) {
        work(thread, round);
        if (round % 512 == thread) std::this_thread::yield();
      }
    });
  }
}

region::Offset site_numbered(const RegionGuard& guard, std::uint64_t number) {
  FrameBuffer frames;
  frames.fill(region::Frame::at(1, number));
  return site_of(guard, {.kind = region::SiteKind::kHeap}, {frames, region::StackEnd::kRooted});
}

const void* made_up_address(std::uint64_t number) {
  return reinterpret_cast<const void*>(16 * (number + 1));
}

TEST_CASE_FIXTURE(FreshRegion, "racing threads lose no site and no count while the region grows") {
  constexpr std::uint64_t kSites = 5000;
  in_all_threads(kSites, [](std::uint64_t, std::uint64_t round) {
    add(counters_of(site_numbered(RegionGuard{}, round))[region::kAllocated], 1);
  });

  std::map<std::uint64_t, std::uint64_t> counts;
  for (region::Offset offset = process.header->newest_site; offset != 0;) {
    const auto& site = arena::at<region::Site>(offset);
    const std::span frames{reinterpret_cast<const region::Frame*>(&site + 1), site.key.depth};
    REQUIRE(site.hash == region::hash_of(site.key, frames));
    counts[site.hash] += site.counters[region::kAllocated];
    offset = site.older;
  }
  CHECK(process.header->used > 4 * region::kChunkBytes);
  CHECK(counts.size() == kSites);
  CHECK(std::ranges::all_of(counts, [](const auto& count) { return count.second == kThreads; }));
}

TEST_CASE_FIXTURE(FreshRegion, "a block that another thread frees is found, with its own size") {
  constexpr std::uint64_t kRounds = 20'000;
  const region::Offset site = site_numbered(RegionGuard{}, 0);
  std::array<std::atomic<std::uint64_t>, 4096> passed_on{};
  std::atomic<std::uint64_t> mistakes = 0;
  in_all_threads(kRounds, [&](std::uint64_t thread, std::uint64_t round) {
    const RegionGuard guard;
    const std::uint64_t mine = 1 + round * kThreads + thread;
    add_live_block(guard, made_up_address(mine), {mine, 0, site});
    const std::uint64_t theirs = passed_on[random_word() % passed_on.size()].exchange(mine);
    if (theirs == 0) return;
    const bool is_known = may_be_sampled(made_up_address(theirs));
    const auto found = remove_live_block(guard, made_up_address(theirs));
    if (!is_known || !found || found->size != theirs) ++mistakes;
  });

  std::uint64_t live_bytes = 0;
  for (const auto& size : passed_on) live_bytes += size;
  CHECK(mistakes == 0);
  CHECK(counters_of(site)[region::kLiveBytes] == live_bytes);
}

TEST_CASE_FIXTURE(FreshRegion, "every wait for a lock is collected exactly once") {
  constexpr std::uint64_t kRounds = 20'000;
  constexpr std::uint64_t kWaitNs = 1 << 20;
  const void* lock = made_up_address(0);
  std::atomic<std::uint64_t> collected = 0;
  std::barrier all_have_stopped{kThreads};
  in_all_threads(kRounds, [&](std::uint64_t, std::uint64_t round) {
    const std::uint64_t now = monotonic_ns();
    lock_debt::start_waiting(lock, now - kWaitNs);
    lock_debt::stop_waiting(lock, now);
    if (round % 1000 != 999) return;
    all_have_stopped.arrive_and_wait();
    collected += lock_debt::collect(lock);
    all_have_stopped.arrive_and_wait();
  });
  CHECK(collected == kThreads * kRounds * kWaitNs);
  CHECK(!lock_debt::may_exist(lock));
}

// One lap only: a writer that is a whole lap behind shares a slot by design, and hashes tell.
TEST_CASE_FIXTURE(FreshRegion, "racing threads make one ring, and fill each of its slots once") {
  using region::LockWait;
  process.header->control.trace_deadline_ns = ~std::uint64_t{0};
  in_all_threads(LockWait::kSlots / kThreads, [](std::uint64_t thread, std::uint64_t round) {
    lock_trace::note_release(made_up_address(0));
    lock_trace::note_wait(made_up_address(0), round * kThreads + thread, monotonic_ns());
  });

  const region::Ring& ring = process.header->lock_waits;
  std::set<std::uint64_t> starts;
  for (std::uint64_t number = 0; number < ring.count; ++number) {
    const LockWait& wait = (&arena::at<LockWait>(ring.slots))[number];
    if (wait.hash == region::hash_of(wait, number)) starts.insert(wait.start_ns);
  }
  CHECK(starts.size() == LockWait::kSlots);
}

TEST_CASE_FIXTURE(FreshRegion, "threads that share the row cache and module table see one stack") {
  std::array<std::set<std::uint64_t>, kThreads> hashes;
  in_all_threads(2000, [&](std::uint64_t thread, std::uint64_t) {
    ucontext_t context{};
    getcontext(&context);
    this_thread.stack = {address_of(&context) - 65'536, pthread_self()};
    FrameBuffer buffer;
    const Backtrace trace = trace_interrupted(RegionGuard{}, context, buffer);
    hashes[thread].insert(trace.end == region::StackEnd::kRooted ? region::mix(1, trace.frames)
                                                                 : 0);
  });
  REQUIRE(hashes[0].size() == 1);
  CHECK(!hashes[0].contains(0));
  CHECK(std::ranges::count(hashes, hashes[0]) == kThreads);
}

}  // namespace
}  // namespace profpack::probe
