#include "collectors/inject/loading.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/kcmp.h>
#include <sys/syscall.h>

#include <algorithm>
#include <map>
#include <thread>
#include <utility>

#include "collectors/inject/loader_mapping.h"
#include "collectors/inject/safe_point.h"
#include "collectors/threads/thread_reader.h"

namespace profpack {
namespace {

constexpr Duration kLookPause = 1ms;
constexpr Duration kBusyPause = 5ms;
// A stop can cut a transfer short. So a thread that runs is watched for one first, and one that has
// been seen in one is left alone for a while.
constexpr Duration kWatchTime = 30ms;
constexpr Duration kTransferMemory = 300ms;

void check_thread(std::string_view status, bool despite_seccomp) {
  if (status.find("\nState:\tT") != std::string_view::npos) {
    throw Unavailable{"it is stopped", "continue it with kill -CONT"};
  }
  if (status.find("\nx86_Thread_features:\tshstk") != std::string_view::npos) {
    throw Unavailable{"it has a shadow stack, which forbids borrowing a thread", kRestartRemedy};
  }
  const std::uint64_t seccomp = parse_status(status).seccomp_mode;
  if (seccomp == 1) throw Unavailable{"it is in seccomp's strict mode", kRestartRemedy};
  if (seccomp != 0 && !despite_seccomp) {
    throw Unavailable{
        "it has a seccomp filter, which might kill it for a call that loading makes",
        "if the filter only fails calls, as Docker's default one does, give --inject=force"};
  }
}

void check_descriptors(const Process& process, std::uint64_t limit) {
  constexpr std::uint64_t kNeeded = 3;  // a copy of the probe, the loader's own of it, and one more
  const auto open = list_numbers_at(process.folder(), process.path_of("fd"));
  const auto used = std::ranges::count_if(open, [&](auto fd) { return std::cmp_less(fd, limit); });
  if (used + kNeeded <= limit) return;
  throw Unavailable{"it has used up its descriptors, and loading needs some",
                    fmt::format("raise its limit of {} with prlimit --nofile", limit)};
}

void check_process(const Process& process, bool despite_seccomp) {
  if (auto obstacle = check_ptrace(process)) throw Unavailable{*std::move(obstacle)};
  for (const pid_t tid : process.threads()) {
    check_thread(process.read_thread(tid, "status").value_or(""), despite_seccomp);
  }
  const pid_t parent = process.stat().value_or(TaskStat{}).parent;
  if (syscall(SYS_kcmp, process.pid(), parent, KCMP_VM, 0, 0) == 0) {
    throw Unavailable{"it still shares its parent's memory", "capture again"};
  }
  // Writing past this limit would kill it.
  const std::string limits = process.read_thread(process.pid(), "limits").value_or("");
  if (number_after(limits, "Max file size").value_or(UINT64_MAX) < region::kChunkBytes) {
    throw Unavailable{"its limit on file size is below 1 MiB", "raise that with prlimit --fsize"};
  }
  check_descriptors(process, number_after(limits, "Max open files").value_or(UINT64_MAX));
}

// The descriptor is tied to the current image, so after an exec no write through it has any effect.
UniqueFd checked_memory(const ProcessTree::LiveMember& live, bool despite_seccomp) {
  UniqueFd memory = live.process->open_file("mem", O_RDWR);
  if (live.process->has_ended()) throw Unavailable{"it has ended", "give a running process"};
  check_process(*live.process, despite_seccomp);
  if (!live.member->is_still_admitted()) throw Unavailable{gained_privileges()};
  return memory;
}

// No stop disturbs these, so a thread that often makes them need not be avoided.
bool is_uninterruptible(const std::optional<BlockedAt>& call) {
  constexpr std::array<long, 10> kCalls{SYS_brk,    SYS_clone,   SYS_clone3, SYS_fdatasync,
                                        SYS_fsync,  SYS_madvise, SYS_mmap,   SYS_mprotect,
                                        SYS_munmap, SYS_vfork};
  return call && std::ranges::count(kCalls, call->syscall) > 0;
}

class Loading {
 public:
  Loading(const ProcessTree::LiveMember& live, const InjectSettings& settings)
      : process_(*live.process),
        stays_(settings.stays),
        memory_(checked_memory(live, settings.despite_seccomp)),
        runtime_(process_, live.member->address_space(), memory_),
        loader_(process_, memory_, runtime_, settings.rates),
        reader_(live, walker_) {}

  // False if no thread was at a safe point just now.
  bool attempt(ThreadStopper& stopper) {
    if (!reader_.refresh(50ms)) throw Unavailable{gained_privileges()};
    if (process_.has_ended()) throw Unavailable{"it has ended", "give a running process"};
    if (char byte = 0; read_at(memory_.get(), runtime_.system_call, bytes_of(byte)) == 0) {
      throw Unavailable{"it has called exec meanwhile", "capture again"};
    }
    const std::optional<pid_t> tid = choose_thread();
    if (!tid) return false;
    waits_for_fork_ = is_fork_held_up();
    return !waits_for_fork_ && borrow(*tid, stopper);
  }

  [[nodiscard]] Obstacle why_not() const {
    if (waits_for_fork_) {
      return {"a thread is held up in fork, whose locks loading needs, so nothing was loaded",
              "try again; --only thread shows what it waits for"};
    }
    return {"no thread came to a point where loading is safe, so nothing was loaded",
            fmt::format("try again; if its threads never leave the allocator, the loader, a "
                        "transfer, a fiber or code without unwind tables, {}",
                        kRestartRemedy)};
  }

 private:
  struct Sighting {
    BlockedAt call;
    bool is_safe = false;
    Clock::time_point free_at;  // when it may next be stopped
  };

  // Judges a thread through /proc, so that unsuitable threads are never stopped.
  std::optional<Activity> look_at(pid_t tid) {
    const auto now = Clock::now();
    Sighting& seen = sightings_[tid];
    auto blocked = parse_syscall(process_.read_thread(tid, "syscall").value_or(""));
    if (blocked) blocked = original_call(*blocked, memory_);
    const Activity activity =
        blocked && blocked->syscall >= 0 ? activity_in(*blocked) : Activity::kRuns;
    if (activity == Activity::kTransfers) {
      if (!is_uninterruptible(blocked)) seen.free_at = now + kTransferMemory;
      return std::nullopt;
    }
    if (now < seen.free_at) return std::nullopt;
    if (activity == Activity::kRuns) {
      return now - start_ >= kWatchTime ? std::optional{activity} : std::nullopt;
    }
    if (blocked && *blocked != seen.call) {
      DumpedThread thread{.label = {.tid = tid}};
      if (!reader_.read_if_asleep(thread) || thread.state != "sleeping") return std::nullopt;
      // Without its registers, a sleeper's stack may be cut short where a stop shows it whole.
      const bool needs_stop = thread.stack.root != StackRoot::kFirstFrame;
      seen = {*blocked, needs_stop || is_safe_point(runtime_, thread.stack, activity)};
      if (needs_stop) return Activity::kRuns;
    }
    return seen.is_safe ? std::optional{activity} : std::nullopt;
  }

  std::optional<pid_t> choose_thread() {
    std::vector<pid_t> threads = process_.threads();
    if (threads.empty()) return std::nullopt;
    // Threads that run take turns, since some never leave the allocator.
    std::ranges::rotate(threads, threads.begin() + static_cast<long>(turn_++ % threads.size()));
    std::optional<std::pair<Activity, pid_t>> best;
    for (const pid_t tid : threads) {
      const auto activity = look_at(tid);
      if (activity && (!best || *activity < best->first)) best = {*activity, tid};
      if (activity == Activity::kSleeps) break;
    }
    return best ? std::optional{best->second} : std::nullopt;
  }

  // A thread in fork holds locks that loading needs, and may be waiting for the borrowed thread.
  bool is_fork_held_up() {
    return std::ranges::any_of(process_.threads(), [&](pid_t tid) {
      const auto call = parse_syscall(process_.read_thread(tid, "syscall").value_or(""));
      DumpedThread thread{.label = {.tid = tid}};
      return call && call->syscall == SYS_futex && reader_.read_if_asleep(thread) &&
             std::ranges::any_of(thread.stack.frames, [&](const Frame& frame) {
               return runtime_.fork.contains(frame.address);
             });
    });
  }

  bool borrow(pid_t tid, ThreadStopper& stopper) {
    const std::vector<Mapping> mappings = process_.mappings();
    const region::Injection lease = first_lease(process_, stays_);
    Clock::time_point stopped_at;
    bool is_sent = false;
    const StopOutcome outcome = stopper.stop_on_request(tid, [&](const StoppedThread& stopped) {
      stopped_at = Clock::now();
      BorrowedThread thread{process_, tid, memory_, runtime_};
      const auto& call = thread.interrupted_call();
      const bool is_safe = is_safe_point(runtime_, reader_.stack_of(stopped),
                                         call ? activity_in(*call) : Activity::kRuns);
      is_sent = is_safe && thread.save(mappings) && loader_.start_on(thread, lease);
      // Each further stop of a sleeper would start its timeout again.
      if (!is_sent && call) sightings_[tid] = {*call, false};
    });
    if (outcome == StopOutcome::kRefused) {
      if (auto obstacle = check_ptrace(process_)) throw Unavailable{*std::move(obstacle)};
    }
    if (!is_sent) return false;
    const bool is_loaded = loader_.await_outcome();
    stopper.lengthen_pause(Clock::now() - stopped_at);
    if (!is_loaded) sightings_[tid].free_at = Clock::now() + kBusyPause;
    return is_loaded;
  }

  const Process& process_;
  bool stays_;
  UniqueFd memory_;
  Runtime runtime_;
  LoaderMapping loader_;
  StackWalker walker_;
  ThreadReader reader_;
  std::map<pid_t, Sighting> sightings_;
  std::size_t turn_ = 0;
  bool waits_for_fork_ = false;
  Clock::time_point start_ = Clock::now();
};

}  // namespace

void check_injectable(const ProcessTree::LiveMember& live, bool despite_seccomp) {
  const UniqueFd memory = checked_memory(live, despite_seccomp);
  const Runtime runtime{*live.process, live.member->address_space(), memory};
}

void load_probe(const ProcessTree::LiveMember& live, const InjectSettings& settings,
                ThreadStopper& stopper, const std::function<bool()>& give_up) {
  Loading loading{live, settings};
  while (!loading.attempt(stopper)) {
    if (give_up()) throw Unavailable{loading.why_not()};
    std::this_thread::sleep_for(kLookPause);
  }
}

}  // namespace profpack
