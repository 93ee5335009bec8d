#include "collectors/in_target/probe/thread_stack.h"

#include <pthread.h>
#include <sys/auxv.h>

#include <algorithm>

#include "collectors/in_target/probe/libc.h"
#include "collectors/in_target/probe/system_calls.h"

namespace profpack::probe {
namespace {

using unwind::AddressRange;

constinit AddressRange main_stack{};

// For a thread that the probe did not see start. pthread_getattr_np locks and allocates. But glibc
// keeps a thread's descriptor at the top of its stack, and in it the stack's start and size.
AddressRange stack_in_descriptor() {
  constexpr std::size_t kSearchedWords = 224;  // fewer than any glibc's descriptor has
  constexpr std::uint64_t kMostBytesAbove = 16'384;
  const std::uint64_t descriptor = pthread_self();
  const auto* words = reinterpret_cast<const std::uint64_t*>(descriptor);
  for (std::size_t at = 0; at + 1 < kSearchedWords; ++at) {
    const std::uint64_t start = load(words[at]);
    const std::uint64_t size = load(words[at + 1]);
    const std::uint64_t above = start + size - descriptor;
    if (start < descriptor && size < start && size > kMostBytesAbove / 2 &&
        above >= kSearchedWords * sizeof *words && above <= kMostBytesAbove) {
      return {start, descriptor};
    }
  }
  return {};
}

}  // namespace

void learn_main_stack() {
  // The kernel puts these random bytes above the first frame. Below, it keeps other mappings out
  // of the stack's limit, and out of 128 MiB where there is none.
  constexpr std::uint64_t kLeastGap = std::uint64_t{128} << 20;
  const std::uint64_t top = getauxval(AT_RANDOM);
  main_stack = {top - std::min(soft_limit(RLIMIT_STACK), kLeastGap), top};
}

AddressRange own_stack(std::uint64_t sp) {
  AddressRange& known = this_thread.stack;
  if (known.end == 0) [[unlikely]] {
    const AddressRange found = main_stack.contains(sp) ? main_stack : stack_in_descriptor();
    known.start = found.start;
    store(known.end, found.end);  // last, for a handler that comes between
  }
  return known;
}

}  // namespace profpack::probe
