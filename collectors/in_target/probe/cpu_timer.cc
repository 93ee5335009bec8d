#include "collectors/in_target/probe/cpu_timer.h"

#include <sys/prctl.h>

#include <algorithm>
#include <bit>
#include <ctime>
#include <utility>

#include "collectors/in_target/probe/backtrace.h"
#include "collectors/in_target/probe/crash_handler.h"
#include "collectors/in_target/probe/crash_record.h"
#include "collectors/in_target/probe/machine_state.h"
#include "collectors/in_target/probe/rings.h"
#include "collectors/in_target/probe/signal_stack.h"
#include "collectors/in_target/probe/timer_signal.h"
#include "collectors/region/clock_marks.h"

namespace profpack::probe {
namespace {

using region::Tick;

constexpr std::uint64_t kSecondNs = 1'000'000'000;
constexpr std::uint64_t kShortestPeriodNs = 100'000;
// Also about how much user time a window misses before the samplers start.
constexpr std::uint64_t kPollPeriodNs = 4'000'000;

// The kernel's numbers for a thread's clocks.
enum class CpuClock : std::uint8_t { kTickedTime = 4, kUserTime = 5, kAllTime = 6 };

// Threads whose side stack has a higher number get no timers. Children inherit it.
constinit SideStack most_timed = 0;
constinit TickConsumer* tick_consumer = nullptr;

timespec as_timespec(std::uint64_t ns) {
  return {static_cast<time_t>(ns / kSecondNs), static_cast<long>(ns % kSecondNs)};
}

// With a `tid` of 0, the calling thread's.
clockid_t id_of(CpuClock clock, pid_t tid) {
  return static_cast<clockid_t>(~static_cast<unsigned>(tid) << 3 | static_cast<unsigned>(clock));
}

// What the clock has counted since `last_ns`, which is updated. 0 if it cannot be read.
std::int64_t advance_of(CpuClock clock, std::int64_t& last_ns) {
  timespec now{};
  if (system_call(SYS_clock_gettime, id_of(clock, 0), &now) != 0) return 0;
  const auto now_ns = static_cast<std::int64_t>(nanoseconds_in(now));
  return now_ns - std::exchange(last_ns, now_ns);
}

// The kernel charges user time a whole tick at a time, to whichever thread is running at the tick.
// A neighbour that runs between ticks inflates it, so it is scaled to the thread's exact CPU time.
std::uint64_t scaled_to_exact_time(std::uint64_t user_ns) {
  const std::int64_t ticked = advance_of(CpuClock::kTickedTime, this_thread.ticked_cpu_ns);
  const std::int64_t exact = advance_of(CpuClock::kAllTime, this_thread.exact_cpu_ns);
  if (ticked <= 0 || exact <= 0) return user_ns;
  const double scale = static_cast<double>(exact) / static_cast<double>(ticked);
  return 1 + static_cast<std::uint64_t>(static_cast<double>(user_ns) * scale);
}

void stop(std::int32_t& timer, const Permit& permit) {
  if (load(timer) == 0) return;
  if (const int id_plus_one = std::atomic_ref{timer}.exchange(0)) {
    permit.call(SYS_timer_delete, id_plus_one - 1);
  }
}

void stop_both(ThreadTimers& timers, const Permit& permit) {
  store(timers.tid, 0);
  stop(timers.poller, permit);
  stop(timers.sampler, permit);
}

void start(SideStack thread, Tick tick, CpuClock clock, std::uint64_t period_ns,
           std::uint64_t first_ns) {
  const Permit permit;
  ThreadTimers& timers = process.timers[thread];
  std::int32_t& timer = tick == Tick::kPoll ? timers.poller : timers.sampler;
  const pid_t tid = load(timers.tid);
  if (tid == 0 || load(timer) != 0 || load(most_timed) == 0 || !permit.covers(kCallsOfTimers))
    return;

  sigevent event{};
  event.sigev_notify = SIGEV_THREAD_ID;
  event.sigev_signo = region::kSignal;
  event.sigev_value = std::bit_cast<sigval>(region::TickValue{tick, thread});
  event._sigev_un._tid = tid;
  int id = 0;
  if (permit.call(SYS_timer_create, id_of(clock, tid), &event, &id) != 0) return;
  const itimerspec schedule{as_timespec(period_ns), as_timespec(first_ns)};
  permit.call(SYS_timer_settime, id, 0, &schedule, nullptr);
  if (!claim(timer, id + 1)) permit.call(SYS_timer_delete, id);
}

void start_sampler(SideStack thread) {
  const std::uint64_t period = load(process.timer_period_ns);
  if (period == 0) return;
  const bool is_user_only = load(process.samples_user_time_only);
  // A random first expiry gives a short-lived thread its fair chance of a sample.
  start(thread, Tick::kSample, is_user_only ? CpuClock::kUserTime : CpuClock::kAllTime, period,
        1 + random_word() % period);
}

std::span<ThreadTimers> used_timers() {
  return std::span{process.timers}.first(load(process.highest_timed) + 1);
}

void stop_samplers() {
  const Permit permit;
  for (ThreadTimers& timers : used_timers()) stop(timers.sampler, permit);
}

// Clears a deadline that has passed, so that an idle tick need not read the clock.
bool is_before(std::uint64_t& deadline_ns) {
  std::uint64_t seen = load(deadline_ns);
  if (seen == 0) return false;
  if (monotonic_ns() < seen) return true;
  replace(deadline_ns, seen, 0);
  return false;
}

void take_sample(const RegionGuard& guard, std::uint64_t cpu_ns, const void* context) {
  append_to_ring<region::CpuSample>(guard, [&](region::CpuSample& sample) {
    const auto& interrupted = *static_cast<const ucontext_t*>(context);
    const Backtrace trace = trace_interrupted(guard, interrupted, sample.frames);
    sample.registers_hash = registers_in(interrupted).hash();
    sample.cpu_ns = cpu_ns;
    sample.tid = this_thread.tid != 0 ? this_thread.tid : own_tid();
    sample.depth = static_cast<std::uint16_t>(trace.frames.size());
    sample.end = trace.end;
    sample.thread_name = {};
    system_call(SYS_prctl, PR_GET_NAME, sample.thread_name.data());
  });
}

}  // namespace

bool turn_timers_on() {
  // Each timer counts against its user's limit on pending signals. That is usually as high as the
  // limit on threads; where it was lowered, the user's programs may need all of it.
  constexpr std::uint64_t kRoomyLimit = 2048;
  constexpr std::uint64_t kShareOfSignals = 8;
  const std::uint64_t limit = soft_limit(RLIMIT_SIGPENDING);
  if (limit < std::min(soft_limit(RLIMIT_NPROC), kRoomyLimit)) return false;
  const auto most =
      static_cast<SideStack>(std::min<std::uint64_t>(limit / kShareOfSignals, kMaxTimedThreads));
  if (most == 0 || !may_call(kCallsOfTimers) || !borrow_timer_signal()) return false;
  start_moving_signal_frames();
  most_timed = most;
  return true;
}

void turn_timers_off(const Permit& permit) {
  if (std::atomic_ref{most_timed}.exchange(0) == 0) return;
  await_other_permits();  // one of them may be starting a timer
  for (ThreadTimers& timers : used_timers()) stop_both(timers, permit);
}

void begin_thread_timers() {
  const RegionGuard guard;
  // The crash handler needs the signal stack too, for a thread whose own has overflowed.
  if (!guard || (load(most_timed) == 0 && !catches_crashes()) || !take_signal_stack()) return;
  const SideStack thread = this_thread.side_stack;
  if (thread > load(most_timed)) {
    if (!catches_crashes()) give_back_signal_stack();
    return;
  }

  ThreadTimers& timers = process.timers[thread];
  stop(timers.sampler, Permit{});  // may have been started as the previous owner exited
  store(timers.owner, &this_thread);
  store(timers.tid, this_thread.tid);
  for (SideStack highest = load(process.highest_timed);
       highest < thread && !replace(process.highest_timed, highest, thread);) {
  }
  start(thread, Tick::kPoll, CpuClock::kUserTime, kPollPeriodNs, kPollPeriodNs);
  start_sampler(thread);
}

void end_thread_timers() {
  if (this_thread.side_stack == 0) return;
  stop_both(process.timers[this_thread.side_stack], Permit{});
  give_back_signal_stack();
}

void offer_ticks_to(TickConsumer* consumer) { store(tick_consumer, consumer); }

void follow_timer_request(const RegionGuard& guard) {
  region::TimerRequest& request = guard.header().control.timer;
  if (!is_before(request.deadline_ns)) {
    if (load(process.timer_period_ns) == 0) return;
    store(process.timer_period_ns, 0);
    store(request.armed, 0);
    return stop_samplers();
  }
  if (load(request.armed) != 0 || !ensure_ring<region::CpuSample>(guard) ||
      !claim(request.armed, 1)) {
    return;
  }
  const std::uint64_t period = std::clamp(load(request.period_ns), kShortestPeriodNs, kSecondNs);
  const bool is_user_only = load(request.counts_user_time_only) != 0;
  const bool was_user_only = std::atomic_ref{process.samples_user_time_only}.exchange(is_user_only);
  if (std::atomic_ref{process.timer_period_ns}.exchange(period) != period ||
      was_user_only != is_user_only) {
    stop_samplers();
  }
  for (SideStack thread = 1; thread < used_timers().size(); ++thread) start_sampler(thread);
}

void on_timer_signal(siginfo_t& info, void* context) {
  const auto [tick, thread] = std::bit_cast<region::TickValue>(info.si_value);
  // A runtime may have switched the thread's TLS, which must then not be touched.
  if (tick != Tick::kStackWanted &&
      (thread >= process.timers.size() || load(process.timers[thread].owner) != &this_thread)) {
    return;
  }
  const RegionGuard guard;
  if (!guard) return;
  if (tick == Tick::kStackWanted) return take_sample(guard, 0, context);

  // The program has set its own signal stack by an inline system call: keep ticks off that stack.
  ThreadTimers& timers = process.timers[thread];
  if (address_of(static_cast<ucontext_t*>(context)->uc_stack.ss_sp) != range_of(thread).start) {
    return stop_both(timers, Permit{});
  }

  halt_if_asked(guard, *static_cast<ucontext_t*>(context));
  follow_timer_request(guard);
  if (is_before(guard.header().control.timer.stacks_deadline_ns)) take_sample(guard, 0, context);
  const std::uint64_t period = load(process.timer_period_ns);
  if (tick == Tick::kPoll) {
    start_sampler(thread);  // in case the thread started just as the others got their samplers
  } else if (period == 0) {
    stop(timers.sampler, Permit{});
  } else {
    // The kernel checks CPU clocks once a tick, so one signal may stand for several periods.
    const std::uint64_t periods = std::uint64_t{1} + info.si_overrun;
    TickConsumer* consumer = load(tick_consumer);
    if (consumer != nullptr && consumer(guard, &info, context, periods)) return;
    const bool is_ticked = load(process.samples_user_time_only);
    take_sample(guard, is_ticked ? scaled_to_exact_time(periods * period) : periods * period,
                context);
  }
}

}  // namespace profpack::probe
