#include "collectors/in_target/probe/heap_sampler.h"

#include <algorithm>
#include <bit>

#include "collectors/in_target/probe/loaded_modules.h"
#include "collectors/in_target/probe/side_stack.h"
#include "collectors/in_target/probe/sites.h"

namespace profpack::probe {
namespace {

constexpr std::uint64_t kNever = ~std::uint64_t{0};

// A thread looks at the rate at least this often, so that a change takes hold soon. One that
// allocates much gets there quickly anyway, and would feel the looks.
std::uint64_t checkpoint_bytes() {
  return std::uint64_t{this_thread.heap_checkpoints < 1024 ? 32U : 256U} * 1024;
}

// rate * -ln(u) for a uniform u. In integers, since floating point would raise the host's flags.
std::uint64_t draw_distance(std::uint64_t rate) {
  if (rate <= 1) return rate == 0 ? kNever : 0;
  constexpr unsigned kFractionBits = 24;
  constexpr std::uint64_t kLn2 = 11'629'080;  // times 2^24

  const std::uint64_t uniform = random_word() | 1;
  const int zeros = std::countl_zero(uniform);
  // Squaring a number in [1, 2) doubles its logarithm, which yields one more bit of it each time.
  std::uint64_t mantissa = uniform << zeros >> 32;
  std::uint64_t fraction = 0;
  for (unsigned bit = 0; bit < kFractionBits; ++bit) {
    mantissa *= mantissa;
    const std::uint64_t carry = mantissa >> 63;
    fraction = fraction << 1 | carry;
    mantissa >>= 31 + carry;
  }
  const std::uint64_t minus_log2 = ((zeros + std::uint64_t{1}) << kFractionBits) - fraction;
  return static_cast<std::uint64_t>(__uint128_t{minus_log2} * kLn2 * rate >> 2 * kFractionBits) + 1;
}

// Asks only known allocators, since another's malloc_usable_size may be a stub that aborts.
// tcmalloc's allocates, but its nallocx, like jemalloc's, only computes.
std::size_t usable_size(const RegionGuard& guard, void* block, std::size_t size, void* allocator) {
  // If the program has its own realloc, even libc's reallocarray returns the program's blocks.
  if (size == 0 || this_thread.guard_depth > 1 || guard.has_flag(region::kAllocatorBypassed)) {
    return size;
  }
  if (in_same_module(allocator, load(cached_definition<"nallocx", find_next_definition>))) {
    return call_next<"nallocx", std::size_t>(size, 0);
  }
  if (in_same_module(allocator, definition<"malloc_usable_size", find_libc_definition>())) {
    return call_libc<"malloc_usable_size", std::size_t>(block);
  }
  return size;
}

std::uint32_t rounding_of(const RegionGuard& guard, void* block, std::size_t size,
                          void* allocator) {
  const std::size_t usable = usable_size(guard, block, size, allocator);
  return static_cast<std::uint32_t>(
      std::min<std::size_t>(std::max(usable, size) - size, UINT32_MAX));
}

void record(void* block, std::size_t size, void* allocator) {
  const RegionGuard guard;
  if (!guard) return;
  const region::Offset site = site_of_caller(guard, {.kind = region::SiteKind::kHeap,
                                                     .detail = size_class(size),
                                                     .heap_rate = this_thread.heap_rate});
  if (site == 0) {
    add(guard.header().untracked_blocks, 1);
    return;
  }
  const SampledBlock sample{size, rounding_of(guard, block, size, allocator), site};
  claim(arena::at<region::Site>(site).first_size, size);
  auto& counters = counters_of(site);
  add(counters[region::kAllocated], 1);
  add(counters[region::kAllocatedBytes], size);
  add(counters[region::kAllocatedRounding], sample.rounding);
  add_live_block(guard, block, sample);
}

// Advances the thread's countdown by one block, and says whether that block is sampled.
[[gnu::noinline]] bool is_sampled(std::size_t size) {
  const RegionGuard guard;
  ThreadState& thread = this_thread;
  ++thread.heap_checkpoints;
  const std::uint64_t rate =
      guard ? std::min(load(guard.rates().heap_bytes), region::kMaxRates.heap_bytes) : 0;

  // The distribution has no memory, so drawing afresh for a new rate adds no bias.
  std::uint64_t distance = thread.heap_countdown + thread.heap_after_countdown;
  if (rate != thread.heap_rate || rate == 0) distance = draw_distance(rate);
  thread.heap_rate = rate;

  const bool sampled = size >= distance;
  distance = sampled ? draw_distance(rate) : distance - size;
  thread.heap_countdown = std::min(distance, checkpoint_bytes());
  thread.heap_after_countdown = distance - thread.heap_countdown;
  return sampled;
}

// The allocator has given out an address that still counts as live, so its free passed no hook.
[[gnu::noinline]] void check_for_missed_free(void* block) {
  if (!forget_sampled(block)) return;
  if (const RegionGuard guard; guard) guard.set_flag(region::kMissedFree);
}

}  // namespace

std::uint32_t size_class(std::uint64_t size) {
  constexpr int kKeptBits = 5;
  const int shift = std::max(static_cast<int>(std::bit_width(size)) - kKeptBits, 0);
  return static_cast<std::uint32_t>(shift << kKeptBits | size >> shift);
}

void learn_allocator() {
  next_definition<"nallocx">();
  next_definition<"sallocx">();
}

void heap_checkpoint(void* block, std::size_t size, void* allocator) {
  if (may_be_sampled(block)) check_for_missed_free(block);
  if (is_sampled(size)) record_on_side_stack([=] { record(block, size, allocator); });
}

// On a side stack, so that no signal handler can fork between the updates of two counters.
std::optional<SampledBlock> forget_sampled(void* block) {
  std::optional<SampledBlock> sample;
  if (!is_live_block(block)) return sample;
  on_side_stack([&] {
    if (const RegionGuard guard; guard) sample = remove_live_block(guard, block);
  });
  return sample;
}

void restore_sampled(void* block, const SampledBlock& sample) {
  record_on_side_stack([&] {
    if (const RegionGuard guard; guard) add_live_block(guard, block, sample);
  });
}

}  // namespace profpack::probe
