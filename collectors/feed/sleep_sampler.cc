// Polls how long each thread has run and waited for a CPU, which the kernel counts exactly, and
// where it sleeps. It wakes none of them.
#include <fmt/format.h>

#include <algorithm>
#include <random>

#include "collectors/feed/session.h"
#include "collectors/feed/sleep_judge.h"
#include "collectors/feed/sources.h"
#include "collectors/threads/thread_census.h"

namespace profpack {
namespace {

using Method = DumpedThread::Method;

constexpr Duration kShortestRest = 5ms;
constexpr int kPollsToRepay = 8;
// Reading the mappings holds up the target's mmap, so it is done sooner only on signs of a change.
constexpr Duration kMappingsMaxAge = 1s;
constexpr Duration kDoubtedMappingsMaxAge = 100ms;
constexpr Duration kHolderPatience = 10ms;
constexpr int kHolderTries = 4;
constexpr int kReadTries = 3;

Stack stack_of_holder(ThreadReader& reader, ThreadStopper& stopper, const Wait& wait) {
  Stack unknown{.root = StackRoot::kUnknownHolder};
  // A holder may let go before its stack is taken, and be somewhere else by then.
  for (int tries = 0; tries < kHolderTries; ++tries) {
    const LockHolder holder = reader.holder_of(wait);
    if (holder.kind == LockHolder::Kind::kNobody && tries == 0) unknown.root = StackRoot::kHandoff;
    if (holder.kind != LockHolder::Kind::kThread) break;
    DumpedThread owner{{.tid = holder.tid}};
    if (!reader.read_if_asleep(owner)) {
      read_running_threads(std::array{RunningThread{&reader, &owner}}, stopper, kHolderPatience);
    }
    if (owner.method == Method::kNone) break;
    if (reader.holder_of(wait).tid == holder.tid) return std::move(owner.stack);
  }
  return unknown;
}

// What is kept of a thread from one poll to the next.
struct Watched {
  RunCounts counts;
  std::optional<std::int64_t> sleeps;  // its voluntary switches
  Clock::time_point born;              // if that was during the watch
  JudgedSleep judged;
  std::optional<Clock::time_point> doubted_at;  // its stack was cut short, perhaps by a dlopen
};
using WatchedThreads = std::map<pid_t, Watched>;

void add_counts(const Process& process, std::string_view schedstat, Watched& watched,
                WallTimes::Thread& times) {
  const RunCounts now = parse_schedstat(schedstat);
  const RunCounts before = std::exchange(watched.counts, now);
  times.running = std::max(now.running - before.running, 0ns);
  const Duration queued = std::max(now.queued - before.queued, 0ns);

  // Each run follows either a sleep or a preemption, and is charged an equal part of the queueing.
  const std::int64_t runs = std::max<std::int64_t>(now.runs - before.runs, 1);
  // The count of sleeps is costly to read, and so little queueing is not worth it.
  if (queued < times.length / 1000 && watched.sleeps && watched.judged.sleep) {
    *watched.sleeps += runs;
    times.woken = queued;
    return;
  }
  const std::string status = process.read_thread(times.tid, "status").value_or("");
  const bool ends_asleep = !text_after(status, "State:").starts_with("\tR");
  const auto sleeps =
      static_cast<std::int64_t>(number_after(status, "voluntary_ctxt_switches:").value_or(0));
  const std::int64_t wakeups = sleeps - watched.sleeps.value_or(sleeps) +
                               (watched.judged.sleep ? 1 : 0) - (ends_asleep ? 1 : 0);
  watched.sleeps = sleeps;
  times.woken = queued / runs * std::clamp<std::int64_t>(wakeups, 0, runs);
  times.preempted = queued - times.woken;
}

void read_thread(ThreadReader& reader, DumpedThread& thread, Duration mappings_max_age) {
  for (int tries = 0; tries < kReadTries; ++tries) {
    thread = {thread.label};
    if (!reader.refresh(mappings_max_age)) return;
    if (!reader.read_if_asleep(thread)) {
      // On a busy host, a thread that sleeps briefly often preempts the agent in mid-read.
      if (thread.state == "running") return;
    } else if (thread.method == Method::kProc && thread.stack.frames.empty()) {
      mappings_max_age = kShortestRest;  // after an exec, no frame lies in a known mapping
    } else {
      return;
    }
  }
}

class SleepSampler final : public Source {
 public:
  SleepSampler(ProcessTree& tree, ThreadStopper& stopper, const WallSettings& settings)
      : census_(tree, settings.is_in_background), stopper_(stopper), settings_(settings) {}

  void poll(const Sink& sink) override {
    const auto now = Clock::now();
    length_ = now - std::exchange(now_, now);
    sockets_.begin_poll();
    std::map<pid_t, WatchedThreads> current;
    census_.take([this](Member& member) { return has_begun(member); },
                 [&](ThreadReader& reader, ThreadCensus::Threads& threads) {
                   const pid_t pid = reader.member().pid();
                   current.insert(processes_.extract(pid));
                   sink({read(reader, threads, current[pid]), now});
                 });
    processes_ = std::move(current);
    rest_ = settings_.is_in_background ? rest_in_background() : rest_in_window();
  }

  [[nodiscard]] Duration rest() const override { return rest_; }

 private:
  // Uneven rests keep the polls from falling in step with a periodic program.
  Duration uneven(Duration rest, int least_percent, int most_percent) {
    return rest * std::uniform_int_distribution{least_percent, most_percent}(random_) / 100;
  }

  // It aims at 0.05% of a core, or 0.25% beside a busy target. A stall of a second must still span
  // two polls, unless there are so many threads that this would take 0.4%.
  Duration rest_in_background() {
    const bool is_busy = std::exchange(running_, 0ns) > length_ / 10;
    const Duration cost = census_.cost();
    const Duration wanted = std::clamp<Duration>(cost * (is_busy ? 400 : 2000), 100ms, 490ms);
    return uneven(std::max(wanted, std::min<Duration>(cost * 300, 5s)), 70, 100);
  }

  Duration rest_in_window() {
    // The rest that a costly poll calls for is spread over the next ones, to leave no long gap.
    // It is half as long again, so that with the other sources a capture stays under 5% of a core.
    owed_ += census_.rest() * 3 / 2;
    const Duration rest = std::max(kShortestRest, owed_ / kPollsToRepay);
    owed_ = std::max(owed_ - rest, 0ns);
    return uneven(rest, 50, 150);
  }

  // Until its exec, a command is a copy of profpack.
  bool has_begun(const Member& member) {
    if (!settings_.starts_at_exec) return true;
    const auto process = member.process();
    settings_.starts_at_exec = !process || process->is_fork();
    return !settings_.starts_at_exec;
  }

  WallTimes read(ThreadReader& reader, ThreadCensus::Threads& threads, WatchedThreads& watched) {
    WallTimes found{reader.member().label(), length_, reader.member().has_region()};
    found.threads.reserve(threads.size());
    const bool is_new_process = watched.empty();
    WatchedThreads current;
    for (auto& [tid, thread] : threads) {
      current.insert(watched.extract(tid));
      const auto [entry, is_new] = current.try_emplace(tid);
      Watched& known = entry->second;
      WallTimes::Thread times{.tid = tid, .length = length_, .has_run = thread.has_run};
      if (is_new_process) {
        meet(reader.process(), thread, known, times);
      } else if (thread.has_run) {
        if (is_new) known = {.sleeps = 0, .born = now_};
        add_counts(reader.process(), thread.last_counts, known, times);
      }
      look(reader, thread, known);
      if (thread.seen.state.empty()) continue;  // it has ended
      found.is_readable &= !thread.seen.why_no_stack;
      times.name = thread.seen.label.name;
      times.sleep = known.judged.sleep;
      // On a kernel without schedstat, a thread that is found awake counts as running.
      if (thread.last_counts.empty() && !times.sleep) times.running = times.length;
      running_ += times.running;
      found.threads.push_back(std::move(times));
    }
    watched = std::move(current);
    add_holders(reader, threads, found);
    return found;
  }

  // A process that is younger than the watch has its whole life so far counted.
  void meet(const Process& process, const ThreadCensus::Thread& thread, Watched& watched,
            WallTimes::Thread& times) const {
    const auto stat = now_ - length_ > started_at_ ? process.thread_stat(times.tid) : std::nullopt;
    const Duration age =
        stat ? std::chrono::system_clock::now() - process_start_time(stat->start_ticks)
             : Duration::max();
    if (age < now_ - started_at_) {
      watched = {.sleeps = 0, .born = now_ - age};
      times.length = age;
      add_counts(process, thread.last_counts, watched, times);
    } else {
      watched.counts = parse_schedstat(thread.last_counts);
    }
  }

  void look(ThreadReader& reader, ThreadCensus::Thread& thread, Watched& watched) {
    DumpedThread& seen = thread.seen;
    // A thread that has not run since it was found asleep is still where it was.
    if (thread.has_run || !watched.judged.sleep) {
      // The stack of a young thread is a new mapping.
      const bool is_in_doubt = watched.doubted_at || now_ - watched.born < kMappingsMaxAge;
      read_thread(reader, seen, is_in_doubt ? kDoubtedMappingsMaxAge : kMappingsMaxAge);
      if (seen.method == Method::kProc) {
        const bool is_whole = seen.stack.root == StackRoot::kFirstFrame;
        watched.doubted_at = is_whole ? std::nullopt : std::optional{now_};
      }
    } else if (watched.doubted_at && now_ - *watched.doubted_at > kDoubtedMappingsMaxAge) {
      watched.doubted_at.reset();
      read_thread(reader, seen, kDoubtedMappingsMaxAge);
    } else if (watched.judged.is_final || !sockets_.has_news()) {
      return;
    }
    const bool is_asleep = seen.method == Method::kProc || seen.why_no_stack;
    watched.judged = is_asleep ? judge_sleep(reader.process(), seen, sockets_) : JudgedSleep{};
  }

  void add_holders(ThreadReader& reader, const ThreadCensus::Threads& threads, WallTimes& found) {
    std::map<std::uint64_t, std::optional<Stack>> holders;  // by lock
    for (WallTimes::Thread& thread : found.threads) {
      if (!thread.sleep || thread.sleep->kind != "lock") continue;
      const DumpedThread& seen = threads.at(thread.tid).seen;
      if (seen.wait.lock == 0) continue;
      if (settings_.with_holders && !found.has_probe) {
        std::optional<Stack>& holder = holders[seen.wait.lock];
        if (!holder) holder = stack_of_holder(reader, stopper_, seen.wait);
        thread.holder = holder;
      }
      // A pool's leader may hold a lock while it waits for work. Then its followers are idle too.
      const auto leader =
          std::ranges::lower_bound(found.threads, seen.holder.tid, {}, &WallTimes::Thread::tid);
      if (leader != found.threads.end() && leader->tid == seen.holder.tid && leader->sleep &&
          leader->sleep->verdict == Sleep::Verdict::kIdle) {
        Sleep idle = *thread.sleep;
        idle.verdict = Sleep::Verdict::kIdle;
        thread.sleep = std::make_shared<const Sleep>(std::move(idle));
      }
    }
  }

  ThreadCensus census_;
  ThreadStopper& stopper_;
  WallSettings settings_;
  SocketJudge sockets_;
  std::map<pid_t, WatchedThreads> processes_;
  std::minstd_rand random_{std::random_device{}()};
  Clock::time_point started_at_ = Clock::now();
  Clock::time_point now_ = started_at_;  // of the poll
  Duration length_{};                    // since the one before
  Duration running_{};                   // in all threads, since then
  Duration owed_{};
  Duration rest_{};
};

}  // namespace

Wants wall_times(std::shared_ptr<Session> session, std::shared_ptr<ThreadStopper> stopper,
                 const WallSettings& settings) {
  // Each capture counts its own stops, so one that may stop threads shares with no other.
  const bool may_stop = settings.with_holders && stopper->is_allowed();
  const auto owner = may_stop ? reinterpret_cast<std::uintptr_t>(stopper.get()) : 0;
  return {"sample-sleeps",
          fmt::format("{} {} {} {}", owner, settings.with_holders, settings.starts_at_exec,
                      settings.is_in_background),
          false, [session = std::move(session), stopper = std::move(stopper), settings] {
            return std::make_unique<SleepSampler>(session->tree(), *stopper, settings);
          }};
}

}  // namespace profpack
