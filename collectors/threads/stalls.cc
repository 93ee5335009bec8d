#include "collectors/threads/stalls.h"

#include <algorithm>
#include <csignal>
#include <map>
#include <set>
#include <thread>

#include "collectors/linux/scheduler_clock.h"
#include "collectors/threads/idle_pools.h"

namespace profpack {
namespace {

constexpr Duration kRecheckDelay = 300ms;
constexpr Duration kRecheckDelayIfTimed = 2s;
constexpr int kTries = 5;

// Who waits for whom. A thread waits for at most one other, so each chain ends or runs into a
// cycle.
class WaitGraph {
 public:
  explicit WaitGraph(const std::vector<DumpedThread>& dump) {
    for (const DumpedThread& thread : dump) {
      threads_[thread.label.tid] = &thread;
      processes_[thread.label.process.pid].push_back(&thread);
    }
    for (const DumpedThread& thread : dump) {
      std::set<const DumpedThread*> visited;
      if (thread.holder.kind == LockHolder::Kind::kProcess) leads_to(thread, thread, visited);
    }
  }

  [[nodiscard]] std::span<const DumpedThread* const> threads_of(pid_t pid) const {
    const auto found = processes_.find(pid);
    return found != processes_.end() ? found->second : std::span<const DumpedThread* const>{};
  }

  [[nodiscard]] const DumpedThread* awaited_by(const DumpedThread& thread) const {
    if (thread.holder.kind == LockHolder::Kind::kProcess) {
      const auto holders = threads_of(thread.holder.tid);
      if (holders.size() == 1) return holders.front();
      const auto found = releasers_.find(&thread);
      return found != releasers_.end() ? found->second : nullptr;
    }
    // A lock in shared memory may be held in another process of the tree.
    const bool names_thread =
        thread.holder.kind == LockHolder::Kind::kThread ||
        (thread.holder.kind == LockHolder::Kind::kNotInProcess && thread.wait.is_shared);
    const auto found = threads_.find(names_thread ? thread.holder.tid : thread.wait.joined);
    return found != threads_.end() ? found->second : nullptr;
  }

  // Maps each thread to the end of its chain of waits. All threads that lead into one cycle map to
  // the same member of it.
  [[nodiscard]] std::map<const DumpedThread*, const DumpedThread*> chain_ends() const {
    std::map<const DumpedThread*, const DumpedThread*> ends;
    for (const auto& [tid, first] : threads_) {
      std::vector<const DumpedThread*> chain;
      const DumpedThread* at = first;
      for (; at != nullptr && ends.try_emplace(at).second; at = awaited_by(*at))
        chain.push_back(at);
      const DumpedThread* end = at == nullptr ? chain.back() : ends[at] != nullptr ? ends[at] : at;
      for (const DumpedThread* link : chain) ends[link] = end;
    }
    return ends;
  }

 private:
  // A file lock is held by a process. Where that has several threads, the waiter is taken to wait
  // for one that closes a cycle, if any does.
  bool leads_to(const DumpedThread& from, const DumpedThread& goal,
                std::set<const DumpedThread*>& visited) {
    if (!visited.insert(&from).second) return &from == &goal;
    if (const DumpedThread* next = awaited_by(from)) return leads_to(*next, goal, visited);
    if (from.holder.kind != LockHolder::Kind::kProcess) return false;
    for (const DumpedThread* next : threads_of(from.holder.tid)) {
      const bool is_rival = next->wait.is_file_lock && next->holder.tid == from.holder.tid;
      if (!next->wait.is_for_lock() || is_rival || !leads_to(*next, goal, visited)) continue;
      releasers_[&from] = next;
      return true;
    }
    return false;
  }

  std::map<pid_t, const DumpedThread*> threads_;
  std::map<pid_t, std::vector<const DumpedThread*>> processes_;
  std::map<const DumpedThread*, const DumpedThread*> releasers_;
};

// Reads a stall's threads again in the live processes.
class Recheck {
 public:
  explicit Recheck(const ProcessTree& tree) {
    for (const auto& live : tree.live_members()) processes_[live.process->pid()] = live.process;
  }

  // Empty if any of them has ended.
  std::vector<ThreadMark> marks_of(const Stall& stall) {
    std::vector<ThreadMark> marks;
    for (const DumpedThread& thread : stall.threads) {
      const auto& process = processes_[thread.label.process.pid];
      auto mark = process ? ThreadMark::of(*process, thread.label.tid) : std::nullopt;
      if (!mark) return {};
      marks.push_back(std::move(*mark));
    }
    return marks;
  }

  bool has_not_moved(const Stall& stall, const std::vector<ThreadMark>& before) {
    return !before.empty() &&
           std::ranges::equal(marks_of(stall), before, &ThreadMark::is_same_sleep_as);
  }

  // The threads are read one by one, so the result is consistent only if none of them ran
  // meanwhile. A signal can wake a stalled thread briefly, so a failure is retried.
  bool still_holds(const Stall& stall) {
    for (int tries = 0; tries < kTries; ++tries) {
      const std::vector<ThreadMark> before = marks_of(stall);
      if (before.empty()) return false;
      if (std::ranges::all_of(stall.threads,
                              [&](const auto& one) { return waits_as_before(one); }) &&
          has_not_moved(stall, before)) {
        return true;
      }
      if (stall.kind == Stall::Kind::kHeld) break;
      std::this_thread::sleep_for(2ms);
    }
    return false;
  }

  // Whether none of them has run since the dump.
  bool stands_still(const Stall& stall) {
    return std::ranges::all_of(stall.threads, [&](const auto& one) { return stands_still(one); });
  }

  Duration time_stood(const Stall& stall) {
    Duration least = Duration::max();
    for (const DumpedThread& thread : stall.threads) {
      const auto& process = processes_[thread.label.process.pid];
      least = std::min(least, process ? clock_.asleep_for(*process, thread.label.tid) : 0ns);
    }
    return stands_still(stall) ? std::max(least, stall.length) : 0ns;
  }

  // The cases that a dump cannot show: the owner is a zombie, or was another process.
  bool is_owner_gone(const DumpedThread& waiter) {
    const auto& process = processes_[waiter.label.process.pid];
    if (!process) return false;
    // A main thread that has exited stays listed until the process ends.
    if (waiter.holder.kind == LockHolder::Kind::kThread) {
      return process->thread_stat(waiter.holder.tid).value_or(TaskStat{}).is_zombie();
    }
    if (waiter.holder.kind != LockHolder::Kind::kNotInProcess) return false;
    // Any process may own a shared lock, and an id from another pid namespace cannot be looked up.
    if (process->inner_id(process->pid()) != process->pid()) return false;
    if (const auto owner = Process::open(waiter.holder.tid)) return owner->has_ended();
    return kill(waiter.holder.tid, 0) != 0 && errno == ESRCH;
  }

 private:
  bool stands_still(const DumpedThread& thread) {
    const auto& process = processes_[thread.label.process.pid];
    return process && thread.seen.state == 'S' &&
           !process->has_run_since(thread.label.tid, thread.seen);
  }

  bool waits_as_before(const DumpedThread& thread) {
    if (thread.wait.is_file_lock) return stands_still(thread);
    const auto& process = processes_[thread.label.process.pid];
    const auto blocked =
        parse_syscall(process->read_thread(thread.label.tid, "syscall").value_or(""));
    if (!blocked) return false;
    const auto memory = process->open_memory(ProcessView::Access::kRead);
    if (!memory) return false;
    WaitInspector& inspector = inspectors_.try_emplace(process->pid(), process).first->second;
    const Wait wait = inspector.describe(*blocked, *memory);
    return wait.lock == thread.wait.lock && wait.joined == thread.wait.joined &&
           inspector.holder_of(wait, *memory) == thread.holder;
  }

  std::map<pid_t, std::shared_ptr<const Process>> processes_;
  std::map<pid_t, WaitInspector> inspectors_;
  SchedulerClock clock_;
};

using ChainEnds = std::map<const DumpedThread*, const DumpedThread*>;

Stall cycle_through(const DumpedThread* end, const WaitGraph& graph, const ChainEnds& ends) {
  Stall cycle{Stall::Kind::kCycle, {*end}};
  for (const auto* next = graph.awaited_by(*end); next != end; next = graph.awaited_by(*next)) {
    cycle.threads.push_back(*next);
  }
  const auto is_caught = [&](const DumpedThread* thread) { return ends.at(thread) == end; };
  cycle.is_doubtful = std::ranges::any_of(cycle.threads, [&](const DumpedThread& thread) {
    return thread.wait.is_file_lock &&
           !(thread.holder.is_sole &&
             std::ranges::all_of(graph.threads_of(thread.holder.tid), is_caught));
  });
  return cycle;
}

Stall::Kind kind_of_wait(const DumpedThread& thread) {
  if (thread.wait.is_file_lock) return Stall::Kind::kFileLock;
  if (thread.wait.has_no_owner) return Stall::Kind::kUnowned;
  const bool is_owner_gone =
      thread.holder.kind == LockHolder::Kind::kNotInProcess && !thread.wait.is_shared;
  return is_owner_gone ? Stall::Kind::kAbandoned : Stall::Kind::kHeld;
}

// The waiters for one lock have the same. Those for a file lock may each be a process of their own.
std::pair<pid_t, std::string> lock_of(const DumpedThread& thread) {
  if (thread.wait.is_file_lock && thread.holder.tid != 0) return {thread.holder.tid, ""};
  return {thread.label.process.pid, thread.wait.object};
}

// Those whose owner can be read again.
std::vector<Stall> confirm_by_owner(std::vector<Stall> suspected, Recheck& recheck,
                                    Clock::time_point start, const std::stop_token& stop) {
  std::vector<std::pair<Stall, std::vector<ThreadMark>>> confirmed;
  for (Stall& stall : suspected) {
    if (stall.kind == Stall::Kind::kHeld && recheck.is_owner_gone(stall.threads.front())) {
      stall.kind = Stall::Kind::kAbandoned;
    }
    if (!recheck.still_holds(stall)) continue;
    std::vector<ThreadMark> marks = recheck.marks_of(stall);
    confirmed.emplace_back(std::move(stall), std::move(marks));
  }
  if (confirmed.empty()) return {};
  std::this_thread::sleep_for(kRecheckDelay);

  std::vector<Stall> stalls;
  for (auto& [stall, marks] : confirmed) {
    // Timing out is a way to avoid deadlock, so a cycle with a timeout gets longer to resolve. A
    // signal may end a wait for a file lock, and that does not show.
    const bool is_timed_cycle =
        stall.kind == Stall::Kind::kCycle &&
        (stall.can_time_out() || std::ranges::any_of(stall.threads, [](const DumpedThread& one) {
           return one.wait.is_file_lock;
         }));
    while (is_timed_cycle && Clock::now() - start < kRecheckDelayIfTimed &&
           recheck.has_not_moved(stall, marks) && sleep_for(stop, 50ms)) {
    }
    stall.length = Clock::now() - start;
    if (is_timed_cycle && stall.length < kRecheckDelayIfTimed) continue;
    // These threads may have got the lock and be waiting again, so require that none has run.
    const bool may_recur = is_timed_cycle || stall.kind == Stall::Kind::kHeld;
    if (recheck.still_holds(stall) && (!may_recur || recheck.has_not_moved(stall, marks))) {
      stall.stood = recheck.time_stood(stall);
      stalls.push_back(std::move(stall));
    }
  }
  return stalls;
}

// Those that only time can confirm. A lock is let off as soon as one of its waiters runs, and an
// idle pool is not waited for, so that a healthy process is not held up.
std::vector<Stall> confirm_by_time(std::vector<Stall> stalls, Recheck& recheck,
                                   Clock::time_point start, const std::stop_token& stop) {
  constexpr Duration kLongestPause = 200ms;
  for (Duration pause = 2ms;; pause = std::min(2 * pause, kLongestPause)) {
    std::erase_if(stalls, [&](const Stall& stall) { return !recheck.stands_still(stall); });
    const Duration left = start + kNoProgressAfter - Clock::now();
    if (left <= 0ns || std::ranges::all_of(stalls, &Stall::may_be_idle) ||
        !sleep_for(stop, std::min(pause, left))) {
      break;
    }
  }
  for (Stall& stall : stalls) {
    stall.length = Clock::now() - start;
    stall.stood = recheck.time_stood(stall);
  }
  std::erase_if(stalls, [](const Stall& stall) { return stall.stood < kNoProgressAfter; });
  return stalls;
}

}  // namespace

std::vector<Stall> stalls_in(const std::vector<DumpedThread>& dump) {
  const WaitGraph graph{dump};
  const ChainEnds ends = graph.chain_ends();
  std::map<const DumpedThread*, std::size_t> chained;  // how many end at each, itself included
  for (const auto& [thread, end] : ends) ++chained[end];

  std::vector<Stall> stalls;
  for (const auto& [end, count] : chained) {
    if (graph.awaited_by(*end) == nullptr) continue;
    Stall& cycle = stalls.emplace_back(cycle_through(end, graph, ends));
    cycle.threads_behind = count - cycle.threads.size();
  }

  std::map<std::pair<pid_t, std::string>, Stall> by_lock;
  for (const DumpedThread& thread : dump) {
    if (!thread.wait.is_for_lock() || thread.holder.kind == LockHolder::Kind::kNobody) continue;
    const DumpedThread* holder = graph.awaited_by(thread);
    const bool is_behind_cycle = graph.awaited_by(*ends.at(&thread)) != nullptr;
    // Of a chain of locks, only the last is the cause. A file lock is an alarm in any case.
    const bool is_behind_lock =
        holder != nullptr && holder->wait.is_for_lock() && !thread.wait.is_file_lock;
    if (is_behind_cycle || is_behind_lock) continue;
    const auto [entry, is_new] = by_lock.try_emplace(lock_of(thread));
    Stall& stall = entry->second;
    if (is_new) {
      stall.kind = kind_of_wait(thread);
      if (holder != nullptr) stall.holder = *holder;
    }
    stall.threads.push_back(thread);
    if (holder == nullptr) stall.threads_behind += chained[&thread] - 1;
  }
  for (auto& [lock, stall] : by_lock) stalls.push_back(std::move(stall));
  find_idle_pools(stalls, dump);
  return stalls;
}

bool Stall::can_time_out() const {
  const auto is_timed = [](const DumpedThread& thread) { return thread.wait.has_timeout; };
  return kind == Kind::kCycle ? std::ranges::any_of(threads, is_timed)
                              : std::ranges::all_of(threads, is_timed);
}

std::vector<Stall> find_stalls(const ProcessTree& tree, const std::vector<DumpedThread>& dump,
                               const std::stop_token& stop) {
  Recheck recheck{tree};
  const auto start = Clock::now();
  std::vector<Stall> owned;
  std::vector<Stall> unowned;
  for (Stall& stall : stalls_in(dump)) {
    const bool needs_time =
        stall.kind == Stall::Kind::kUnowned || stall.kind == Stall::Kind::kFileLock;
    (needs_time ? unowned : owned).push_back(std::move(stall));
  }
  std::vector<Stall> stalls = confirm_by_owner(std::move(owned), recheck, start, stop);
  std::ranges::move(confirm_by_time(std::move(unowned), recheck, start, stop),
                    std::back_inserter(stalls));
  return stalls;
}

}  // namespace profpack
