// Whether a thread may call dlopen where it stands.
#pragma once

#include <cstdint>

#include "collectors/inject/runtime.h"
#include "collectors/linux/proc_text.h"
#include "collectors/model/stack.h"

namespace profpack {

// What a thread is doing, from the best candidate for borrowing to the worst.
enum class Activity : std::uint8_t {
  kSleeps,        // for a time, a condition, a signal or a child
  kAwaitsEvents,  // with nothing transferred yet
  kTakesLock,     // which may be the allocator's
  kRuns,
  kTransfers,  // or does anything else that a stop might cut short
};

// Replaces restart_syscall by the call that it resumes, where that can be told.
BlockedAt original_call(BlockedAt call, const UniqueFd& memory);

Activity activity_in(const BlockedAt& call);

// Only a whole stack can show that the thread holds neither the allocator's lock nor the loader's.
bool is_safe_point(const Runtime& runtime, const Stack& stack, Activity activity);

}  // namespace profpack
