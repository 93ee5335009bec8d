// Samples allocations by bytes, as Go does: the distance between samples is exponential, so a
// block of s bytes is sampled with probability 1 - exp(-s / rate), whatever came before it.
#pragma once

#include <cstddef>
#include <optional>

#include "collectors/in_target/probe/hook.h"
#include "collectors/in_target/probe/live_blocks.h"
#include "collectors/in_target/probe/probe_state.h"

namespace profpack::probe {

// Call at start-up: a search for a missing function visits every module, and must not race dlopen.
void learn_allocator();

// Sizes within a sixteenth of each other share a site, which bounds the sites of one stack.
std::uint32_t size_class(std::uint64_t size);

// The common path. If it returns false, pass the block to `heap_checkpoint`.
inline bool count_down(std::size_t size) {
  if (size >= this_thread.heap_countdown) [[unlikely]] {
    return false;
  }
  this_thread.heap_countdown -= size;
  return true;
}

// Decides whether to sample the block, which the function at `allocator` made.
void heap_checkpoint(void* block, std::size_t size, void* allocator);

std::optional<SampledBlock> forget_sampled(void* block);
void restore_sampled(void* block, const SampledBlock& sample);

// Calls the allocating function behind a hook, and counts the block unless a hook inside that
// call already did: libstdc++'s `operator new` calls `malloc`, but tcmalloc's does not.
template <Symbol kName, typename Call>
[[gnu::always_inline]] inline void* count_once(std::size_t size, Call call) {
  const std::uint64_t countdown = this_thread.heap_countdown;
  const std::uint64_t checkpoints = this_thread.heap_checkpoints;
  void* block = call();
  const bool counted =
      this_thread.heap_countdown != countdown || this_thread.heap_checkpoints != checkpoints;
  if (!counted && block != nullptr && !count_down(size)) {
    heap_checkpoint(block, size, next_definition<kName>());
  }
  return block;
}

template <Symbol kName, typename... Arguments>
[[gnu::always_inline]] inline void* allocate(std::size_t size, Arguments... arguments) {
  return count_once<kName>(size, [&] { return call_next<kName, void*>(arguments...); });
}

template <Symbol kName, typename... Arguments>
[[gnu::noinline]] void release_sampled(void* block, Arguments... arguments) {
  forget_sampled(block);  // first, since another thread may be given the address at once
  call_next<kName, void>(block, arguments...);
}

template <Symbol kName, typename... Arguments>
[[gnu::always_inline]] inline void release(void* block, Arguments... arguments) {
  if (may_be_sampled(block)) [[unlikely]] {
    release_sampled<kName>(block, arguments...);
  } else {
    call_next<kName, void>(block, arguments...);
  }
}

// Counts as a free and a new allocation. A failure leaves the old block as it was.
template <Symbol kName, typename... Arguments>
void* reallocate(std::size_t size, void* old_block, Arguments... arguments) {
  const auto sample = may_be_sampled(old_block) ? forget_sampled(old_block) : std::nullopt;
  void* block = allocate<kName>(size, old_block, arguments...);
  if (sample && block == nullptr && size != 0) restore_sampled(old_block, *sample);
  return block;
}

}  // namespace profpack::probe
