#include "collectors/in_target/probe/side_stack.h"

#include <sys/mman.h>

#include <bit>
#include <csignal>

#include "collectors/in_target/probe/machine_state.h"
#include "collectors/in_target/probe/system_calls.h"

namespace profpack::probe {
namespace {

// Room for the largest signal frames, and for a handler of the program's that has to stay here.
// Only the pages that are used take memory. Guard pages would cost the program a mapping each.
constexpr std::uint64_t kStackBytes = std::uint64_t{64} * 1024;
constexpr std::uint32_t kBatchSize = 8;
constexpr std::uint64_t kBatchBytes = kBatchSize * kStackBytes;
constexpr std::uint32_t kMaxBatches = kMaxSideStacks / kBatchSize;

// The first batch needs no system call. The others are mapped when needed, and are never unmapped.
alignas(64) constinit std::array<std::byte, kBatchBytes> first_batch{};
constinit std::array<std::uint64_t, kMaxBatches> later_batches{};
constinit std::array<std::uint8_t, kMaxBatches> taken{};  // a bit for each stack

constinit bool program_has_handlers = false;

std::uint64_t start_of(std::uint32_t batch) {
  return batch == 0 ? address_of(first_batch.data()) : load(later_batches[batch]);
}

[[gnu::noinline]] bool map_batch(std::uint32_t batch) {
  if (batch * kBatchBytes > affordable_bytes()) return false;
  const long start = system_call(SYS_mmap, nullptr, kBatchBytes, PROT_READ | PROT_WRITE,
                                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (start < 0) return false;
  if (!claim(later_batches[batch], start)) system_call(SYS_munmap, start, kBatchBytes);
  return true;
}

std::uint8_t bit_of(SideStack stack) {
  return static_cast<std::uint8_t>(1 << (stack - 1) % kBatchSize);
}

// The stack pointer to switch to, or 0 if the thread is on that stack already.
[[gnu::noinline]] std::uint64_t top_of(SideStack stack) {
  const unwind::AddressRange range = range_of(stack);
  return range.contains(address_of(__builtin_frame_address(0))) ? 0 : range.end;
}

constexpr std::uint64_t kNotBlocked = ~std::uint64_t{0};  // no real mask has SIGKILL

// Two functions keep the caller's frame smaller than an RAII object would. They share a permit.
[[gnu::noinline]] std::uint64_t block_signals() {
  std::uint64_t before = kNotBlocked;  // which as the new mask means all signals
  if ((Permit::acquire() & set_of({SYS_rt_sigprocmask})) != 0) {
    direct_call(SYS_rt_sigprocmask, SIG_SETMASK, &before, &before, sizeof before);
  }
  if (before == kNotBlocked) Permit::release();
  return before;
}

[[gnu::noinline]] void unblock_signals(std::uint64_t before) {
  direct_call(SYS_rt_sigprocmask, SIG_SETMASK, &before, nullptr, sizeof before);
  Permit::release();
}

}  // namespace

[[gnu::noinline]] SideStack claim_side_stack() {
  for (std::uint32_t batch = 0; batch < kMaxBatches; ++batch) {
    for (std::uint8_t before = load(taken[batch]); before != UINT8_MAX;) {
      if (start_of(batch) == 0 && !map_batch(batch)) return 0;
      const SideStack stack = batch * kBatchSize + std::countr_one(before) + 1;
      if (replace(taken[batch], before, before | bit_of(stack))) return stack;
    }
  }
  return 0;
}

[[gnu::noinline]] void release_side_stack(SideStack stack) {
  std::atomic_ref{taken[(stack - 1) / kBatchSize]}.fetch_xor(bit_of(stack));
}

unwind::AddressRange range_of(SideStack stack) {
  const std::uint64_t start =
      start_of((stack - 1) / kBatchSize) + (stack - 1) % kBatchSize * kStackBytes;
  return {start, start + kStackBytes};
}

void release_side_stacks_of_other_threads() {
  const SideStack own = this_thread.side_stack;
  for (std::uint32_t batch = 0; batch < kMaxBatches && start_of(batch) != 0; ++batch) {
    const std::uint8_t kept = own != 0 && (own - 1) / kBatchSize == batch ? bit_of(own) : 0;
    if (taken[batch] != kept) taken[batch] = kept;  // a needless store would copy the page
  }
}

void note_program_handler() { store(program_has_handlers, true); }

void note_dropped_event() {
  if (const RegionGuard guard; guard) guard.set_flag(region::kDroppedEvents);
}

bool run_on_side_stack(SideWork work, void* closure, IfNoStack otherwise) {
  const SideStack borrowed = this_thread.side_stack == 0 ? claim_side_stack() : 0;
  const SideStack stack = borrowed | this_thread.side_stack;
  if (stack == 0 && otherwise == IfNoStack::kGiveUp) return false;
  const std::uint64_t top = stack != 0 ? top_of(stack) : 0;
  const std::uint64_t mask = load(program_has_handlers) ? block_signals() : kNotBlocked;
  profpack_switch_stack(work, closure, top);
  if (mask != kNotBlocked) unblock_signals(mask);
  if (borrowed != 0) release_side_stack(borrowed);
  return true;
}

}  // namespace profpack::probe
