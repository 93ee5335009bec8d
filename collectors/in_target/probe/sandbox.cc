#include "collectors/in_target/probe/sandbox.h"

#include "collectors/in_target/probe/arena.h"
#include "collectors/in_target/probe/cpu_timer.h"
#include "collectors/in_target/probe/proc_files.h"
#include "collectors/in_target/probe/seccomp_filter.h"
#include "collectors/in_target/probe/seccomp_trial.h"
#include "collectors/region/clock_marks.h"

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
  const Visit visit;
  const Permit last;
  const CallSet allowed = filter != nullptr ? calls_allowed_by(*filter) : 0;
  if ((allowed & set_of({SYS_clock_gettime})) == 0) use_coarse_clock();
  if (has_learned) mark_filters({load(filter_count) + 1, load(allowed_calls) & allowed});
  if (is_vfork_child(visit)) return;

  add(filter_count, 1);
  if (visit && (allowed & arena::kCallsToGrow) != arena::kCallsToGrow) arena::map_ahead();
  // A filter may reach every thread at once.
  if ((std::atomic_ref{allowed_calls}.fetch_and(allowed) & ~allowed) != 0) await_other_permits();
  if (!may_call(kCallsOfTimers)) turn_timers_off(last);
  if (visit) describe_filters(visit.header());
}

void describe_filters(region::Header& header) {
  std::uint32_t flags = 0;
  if (!may_call(kCallsOfTimers)) flags |= region::kSandboxed;
  if (!may_call(set_of({SYS_clock_gettime}))) flags |= region::kCoarseClock;
  if (!may_call(arena::kCallsToGrow)) flags |= region::kNoGrowth;
  std::atomic_ref{header.flags}.fetch_or(flags);
  store(header.control.timer.known_filters, is_count_known ? load(filter_count) : UINT32_MAX);
}

}  // namespace profpack::probe
