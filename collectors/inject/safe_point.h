// Whether a thread may call dlopen where it stands.
#pragma once

#include <cstdint>

#include "collectors/inject/runtime.h"
#include "collectors/linux/proc_text.h"
#include "collectors/model/stack.h"

namespace profpack {

// In the order in which threads are best borrowed.
enum class Activity : std::uint8_t {
  kSleeps,        // for a time, a condition, a signal or a child
  kAwaitsEvents,  // with nothing transferred yet
  kTakesLock,     // which may be the allocator's
  kRuns,
  kTransfers,  // or does anything else that a stop might cut short
};

// The call that the kernel will make again, if it is one that has been interrupted before.
BlockedAt original_call(BlockedAt call, const UniqueFd& memory);

Activity activity_in(const BlockedAt& call);

// Only a whole stack can show that the thread holds neither the allocator's lock nor the loader's.
bool is_safe_point(const Runtime& runtime, const Stack& stack, Activity activity);

}  // namespace profpack
