#include "collectors/in_target/probe/sandbox.h"

#include <linux/seccomp.h>

#include "collectors/in_target/probe/arena.h"
#include "collectors/in_target/probe/cpu_timer.h"
#include "collectors/in_target/probe/crash_handler.h"
#include "collectors/in_target/probe/proc_files.h"

namespace profpack::probe {
namespace {

// How many filters `allowed_calls` accounts for. Without /proc they cannot be counted.
constinit std::uint32_t filter_count = 0;
constinit bool is_count_known = false;
constinit bool has_learned = false;
constinit bool has_news_for_descendants = false;

std::optional<std::uint64_t> count_filters() {
  if (const auto count = status_number("Seccomp_filters:")) return count;
  // Linux before 5.9 tells only whether there are any.
  const auto mode = status_number("Seccomp:");
  return mode == 0 ? mode : std::nullopt;
}

// Interprets the filter's BPF for one call. Jumps only go forwards, so this ends.
bool surely_allows(const sock_fprog& filter, std::uint32_t syscall) {
  if (filter.filter == nullptr) return true;  // the kernel will refuse it
  std::uint32_t value = 0;
  for (std::size_t at = 0; at < filter.len; ++at) {
    const sock_filter& step = filter.filter[at];
    const auto branch = [&](bool holds) { at += holds ? step.jt : step.jf; };
    const std::uint32_t action = step.k & SECCOMP_RET_ACTION_FULL;
    switch (step.code) {
      case BPF_LD | BPF_W | BPF_ABS:
        if (step.k > offsetof(seccomp_data, arch)) return false;
        value = step.k == offsetof(seccomp_data, nr) ? syscall : kAuditArchitecture;
        break;
      case BPF_JMP | BPF_JA: at += step.k; break;
      case BPF_JMP | BPF_JEQ: branch(value == step.k); break;
      case BPF_JMP | BPF_JGT: branch(value > step.k); break;
      case BPF_JMP | BPF_JGE: branch(value >= step.k); break;
      case BPF_JMP | BPF_JSET: branch((value & step.k) != 0); break;
      case BPF_RET: return action == SECCOMP_RET_ALLOW || action == SECCOMP_RET_LOG;
      default: return false;
    }
  }
  return false;
}

// Runs the filter for each of the probe's calls. A verdict that depends on arguments is a refusal.
CallSet calls_allowed_by(const sock_fprog& filter) {
  CallSet allowed = 0;
  for (std::size_t index = 0; index < kCalls.size(); ++index) {
    if (surely_allows(filter, static_cast<std::uint32_t>(kCalls[index]))) {
      allowed |= CallSet{1} << index;
    }
  }
  return allowed;
}

}  // namespace

void learn_inherited_filters(const Settings& settings) {
  const auto count = count_filters();
  has_learned = true;
  is_count_known = count.has_value();
  filter_count = static_cast<std::uint32_t>(count.value_or(0));
  const std::optional<FilterMark>& mark = settings.filter_mark;
  if (count == 0) {
    allowed_calls = kAllCalls;
  } else if (mark && filter_count <= mark->filters) {
    allowed_calls = mark->allowed | (kLoaderCalls & ~set_of({SYS_mmap}));
  } else if (settings.may_try_calls && (!mark || (mark->allowed & set_of({SYS_clone})) != 0)) {
    allowed_calls = try_calls_in_child();
    has_news_for_descendants = true;
  }
  if (!may_call(set_of({SYS_clock_gettime}))) use_coarse_clock();
}

void announce_inherited_filters() {
  if (has_news_for_descendants) mark_filters({filter_count, allowed_calls});
}

void before_sandbox(const sock_fprog* filter) {
  const RegionGuard guard;
  const Permit last;
  const CallSet allowed = filter != nullptr ? calls_allowed_by(*filter) : 0;
  if ((allowed & set_of({SYS_clock_gettime})) == 0) use_coarse_clock();
  if (has_learned) mark_filters({load(filter_count) + 1, load(allowed_calls) & allowed});
  if (is_vfork_child(guard)) return;

  add(filter_count, 1);
  if (guard && (allowed & arena::kCallsToGrow) != arena::kCallsToGrow) arena::map_ahead();
  // The filter may apply to every thread at once, so wait for their calls in progress.
  if ((std::atomic_ref{allowed_calls}.fetch_and(allowed) & ~allowed) != 0) await_other_permits();
  if (!may_call(kCallsOfTimers)) turn_timers_off(last);
  if (!may_call(kCallsToDie)) stop_catching_crashes(last);
  if (guard) describe_filters(guard.header());
}

void describe_filters(region::Header& header) {
  std::uint32_t flags = 0;
  if (!may_call(kCallsOfTimers)) flags |= region::kSandboxed;
  if (!may_call(set_of({SYS_clock_gettime}))) flags |= region::kCoarseClock;
  if (!may_call(arena::kCallsToGrow)) flags |= region::kNoGrowth;
  std::atomic_ref{header.flags}.fetch_or(flags);
  if (const std::uint32_t count = is_count_known ? load(filter_count) : UINT32_MAX) {
    store(arena::list_section<region::SeccompSection>(header, process.seccomp).known_filters,
          count);
  }
}

}  // namespace profpack::probe
