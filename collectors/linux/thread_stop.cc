#include "collectors/linux/thread_stop.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/user.h>

#include <algorithm>
#include <array>
#include <future>
#include <thread>

#include "collectors/linux/rights.h"
#include "collectors/region/clock_marks.h"

namespace profpack {
namespace {

constexpr const char* kTracerName = "profpack-stop";

// Any tracer but profpack's own, whose stops are brief and can be waited for.
bool is_debugger(pid_t tracer) {
  const auto thread = Process::open(tracer);
  const auto stat = thread ? thread->thread_stat(tracer) : std::nullopt;
  return stat && stat->name != kTracerName;
}

#if defined(__x86_64__)

constexpr Duration kTimeout = 200ms;
constexpr Duration kStartUpTime = 5ms;  // of CPU time
constexpr int kPollsPerExitCheck = 32;

constexpr long kRestartUnlessHandler = -514;

// A stop makes these fail with EINTR before they have done anything, so they can be restarted.
constexpr std::array<long, 21> kFailOnStop{
    SYS_epoll_wait, SYS_epoll_pwait, SYS_epoll_pwait2, SYS_rt_sigtimedwait,
    SYS_semop,      SYS_semtimedop,  SYS_io_getevents, SYS_io_uring_enter,
    SYS_read,       SYS_readv,       SYS_recvfrom,     SYS_recvmsg,
    SYS_recvmmsg,   SYS_write,       SYS_writev,       SYS_sendto,
    SYS_sendmsg,    SYS_sendmmsg,    SYS_accept,       SYS_accept4,
    SYS_sendfile};

// Restarts a call that the stop interrupted. A real signal's handler still makes it fail.
void hide_interruption(pid_t tid, user_regs_struct& state) {
  if (static_cast<long>(state.rax) != -EINTR ||
      std::ranges::find(kFailOnStop, static_cast<long>(state.orig_rax)) == kFailOnStop.end()) {
    return;
  }
  state.rax = kRestartUnlessHandler;
  ptrace(PTRACE_SETREGS, tid, nullptr, &state);
}

StoppedThread describe(const user_regs_struct& s) {
  const auto result = static_cast<long>(s.rax);
  const bool is_interrupted = will_restart(result) || result == -EINTR;
  return {unwind::Registers{{s.rax, s.rdx, s.rcx, s.rbx, s.rsi, s.rdi, s.rbp, s.rsp, s.r8, s.r9,
                             s.r10, s.r11, s.r12, s.r13, s.r14, s.r15, s.rip}},
          is_interrupted ? static_cast<long>(s.orig_rax) : -1};
}

// If the thread stopped for a signal rather than for the interrupt, it must still receive it.
long signal_to_pass_on(pid_t tid) {
  siginfo_t info{};
  if (ptrace(PTRACE_GETSIGINFO, tid, nullptr, &info) != 0) return 0;
  return info.si_code >> 8 == PTRACE_EVENT_STOP || is_syscall_stop(info) ? 0 : info.si_signo;
}

// A setuid program gets no privileges if an unprivileged tracer is attached during its exec. That
// cannot be ruled out, but nearly every exec comes right after a fork, so new processes are spared.
bool may_lose_privileges(const Process& thread) {
  static const bool is_privileged = [] {
    const auto self = Process::open(getpid());
    const auto status = self ? self->status() : std::nullopt;
    return status && (status->credentials.capabilities >> CAP_SYS_PTRACE & 1) != 0;
  }();
  if (is_privileged) return false;
  const std::string counts = thread.read_thread(thread.pid(), "schedstat").value_or("");
  std::string_view words = counts;
  const auto cpu_ns = parse_number<std::int64_t>(take_word(words));
  if (!cpu_ns || Duration{*cpu_ns} > kStartUpTime) return false;
  const std::string status = thread.read_thread(thread.pid(), "status").value_or("");
  return number_after(status, "Tgid:") == thread.pid() && number_after(status, "NoNewPrivs:") != 1;
}

bool has_exited(const Process& thread) {
  const auto stat = thread.thread_stat(thread.pid());
  return !stat || stat->is_zombie();
}

// Retries while another profpack is attached, since its stop is brief.
bool seize(const Process& thread) {
  const auto deadline = Clock::now() + kTimeout;
  for (int refusals = 0; ptrace(PTRACE_SEIZE, thread.pid(), nullptr, nullptr) != 0;) {
    const pid_t tracer = thread.thread_status(thread.pid()).value_or(TaskStatus{}).tracer;
    // If there is no tracer, one may have detached just now.
    const bool is_final = tracer == 0 ? ++refusals == 3 : is_debugger(tracer);
    if (is_final || Clock::now() > deadline) return false;
    std::this_thread::sleep_for(20us);
  }
  return true;
}

// Polls instead of waiting: under `run`, a wait could take the command's exit status.
bool await_stop(const Process& thread, user_regs_struct& state,
                Clock::time_point& last_seen_running) {
  const auto deadline = Clock::now() + kTimeout;
  for (int polls = 1; ptrace(PTRACE_GETREGS, thread.pid(), nullptr, &state) != 0; ++polls) {
    // A thread that exits now stays a zombie while traced, which blocks its process's exec or exit.
    if (polls % kPollsPerExitCheck == 0 && has_exited(thread)) return false;
    last_seen_running = Clock::now();
    if (last_seen_running > deadline) return false;
    std::this_thread::sleep_for(20us);
  }
  return true;
}

// Whether a signal of the probe's timers will be delivered as soon as the thread resumes.
bool has_pending_tick(pid_t tid) {
  std::uint64_t blocked = 0;
  if (ptrace(PTRACE_GETSIGMASK, tid, sizeof blocked, &blocked) != 0 ||
      has_signal(blocked, region::kSignal)) {
    return false;
  }
  std::array<siginfo_t, 8> pending{};
  __ptrace_peeksiginfo_args which{.nr = pending.size()};
  const long count = ptrace(PTRACE_PEEKSIGINFO, tid, &which, pending.data());
  return std::ranges::any_of(std::span{pending}.first(std::max(count, 0L)), region::is_for_probe);
}

// Normally the probe's timer signal arrives only after a system call. The stop interrupted this
// call, so the handler would run now and turn the restart into EINTR. The signal is therefore
// suppressed, which a tracer can only do at its delivery.
void release_from_call(const Process& thread) {
  const pid_t tid = thread.pid();
  siginfo_t info{};
  // A job-control stop reports another signal, and such a thread must not be resumed.
  if (ptrace(PTRACE_GETSIGINFO, tid, nullptr, &info) == 0 &&
      info.si_code == (PTRACE_EVENT_STOP << 8 | SIGTRAP) && has_pending_tick(tid)) {
    user_regs_struct state{};
    Clock::time_point unused;
    ptrace(PTRACE_CONT, tid, nullptr, nullptr);
    if (!await_stop(thread, state, unused)) return;
  }
  const bool is_at_tick =
      ptrace(PTRACE_GETSIGINFO, tid, nullptr, &info) == 0 && region::is_for_probe(info);
  ptrace(PTRACE_DETACH, tid, nullptr, is_at_tick ? 0 : signal_to_pass_on(tid));
}

StopOutcome trace(pid_t tid, const std::function<void(const StoppedThread&)>& inspect,
                  Duration& pause) {
  prctl(PR_SET_NAME, kTracerName);
  prctl(PR_SET_TIMERSLACK, 1);
  const auto thread = Process::open(tid);
  if (!thread || may_lose_privileges(*thread)) return StopOutcome::kNotNow;
  if (!seize(*thread)) return StopOutcome::kRefused;
  auto last_seen_running = Clock::now();
  ptrace(PTRACE_INTERRUPT, tid, nullptr, nullptr);
  user_regs_struct state{};
  if (!await_stop(*thread, state, last_seen_running)) return StopOutcome::kTimedOut;
  hide_interruption(tid, state);
  const StoppedThread stopped = describe(state);
  inspect(stopped);
  if (stopped.interrupted_syscall >= 0) {
    release_from_call(*thread);
  } else {
    ptrace(PTRACE_DETACH, tid, nullptr, signal_to_pass_on(tid));
  }
  pause = Clock::now() - last_seen_running;
  return StopOutcome::kStopped;
}

#elif defined(__aarch64__)

// By the time of the stop the kernel has forgotten the call that it cut short, and has overwritten
// its first argument. So an EINTR could not be undone, and no thread is ever stopped.
StopOutcome trace(pid_t, const std::function<void(const StoppedThread&)>&, Duration&) {
  return StopOutcome::kRefused;
}

#endif

}  // namespace

ThreadStopper::ThreadStopper(bool is_allowed) : is_allowed_(is_allowed) {
  if (is_allowed) handle_job_control();
}

StopOutcome ThreadStopper::while_stopped(pid_t tid,
                                         const std::function<void(const StoppedThread&)>& inspect) {
  return is_allowed_ ? stop_on_request(tid, inspect) : StopOutcome::kForbidden;
}

StopOutcome ThreadStopper::stop_on_request(
    pid_t tid, const std::function<void(const StoppedThread&)>& inspect) {
  // A thread has one tracer at a time, so overlapping captures take turns.
  static std::array<std::mutex, 64> locks;
  const std::scoped_lock turn{locks[tid % locks.size()]};
  const SuspensionDelay delay;
  // The tracer is a thread of its own: only its exit detaches from a thread that never stops.
  Duration pause{};
  const StopOutcome outcome =
      std::async(std::launch::async, [&] { return trace(tid, inspect, pause); }).get();
  if (outcome == StopOutcome::kStopped || outcome == StopOutcome::kTimedOut) {
    const std::scoped_lock lock{mutex_};
    ++tally_.count;
    tally_.longest = std::max(tally_.longest, pause);
  }
  return outcome;
}

std::optional<Obstacle> check_ptrace_call() {
  if (unwind::kIsAarch64) {
    return Obstacle{"on aarch64 a ptrace stop cannot be hidden from the program",
                    "allow perf events, or start it with the probe"};
  }
  if (ptrace(PTRACE_SEIZE, 0, nullptr, nullptr) != 0 && errno == ESRCH) return std::nullopt;
  return Obstacle{"ptrace is refused",
                  "allow it in the seccomp profile" +
                      std::string{Rights::own().has(CAP_SYS_PTRACE)
                                      ? ""
                                      : "; for a container, --cap-add SYS_PTRACE"}};
}

// Opening the process's memory needs the same permission as attaching.
std::optional<Obstacle> check_ptrace(const Process& process) {
  if (const pid_t tracer = process.status().value_or(TaskStatus{}).tracer;
      tracer != 0 && is_debugger(tracer)) {
    return Obstacle{"it is under a debugger, pid " + std::to_string(tracer), "detach that"};
  }
  if (unwind::kIsAarch64 || process.open_file("mem", O_RDONLY)) return check_ptrace_call();
  return Obstacle{"ptrace is not permitted", Rights::own().remedy_to_trace()};
}

void ThreadStopper::lengthen_pause(Duration pause) {
  const std::scoped_lock lock{mutex_};
  tally_.longest = std::max(tally_.longest, pause);
}

ThreadStopper::Tally ThreadStopper::tally() const {
  const std::scoped_lock lock{mutex_};
  return tally_;
}

}  // namespace profpack
