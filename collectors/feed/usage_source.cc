// The kernel's own figures for a tree's processes. Nothing that is read here makes the target wait.
#include <algorithm>
#include <map>

#include "collectors/feed/session.h"
#include "collectors/feed/sources.h"
#include "collectors/linux/descriptors.h"
#include "collectors/linux/memory_counts.h"

namespace profpack {
namespace {

struct Pacing {
  int rest_per_work;
  Duration first_rest;  // each rest is at most twice the one before
  Duration shortest_rest;
  bool splits_memory = false;
};
constexpr Pacing kInWindow{100, 1s, 100ms, true};  // 1% of a core, on a large tree
// 0.05% of a core. The first polls are quick, since a new program may soon exec or exit.
constexpr Pacing kInBackground{2000, 10ms, 250ms};
constexpr Duration kLongestRest = 30s;

// A root that has ended keeps its counts until it is reaped.
std::vector<ProcessTree::LiveMember> counted_members(const ProcessTree& tree) {
  auto members = tree.live_members();
  if (auto root = tree.root().process(); root && tree.root().has_ended()) {
    members.push_back({tree.members().front(), std::move(root)});
  }
  return members;
}

Duration used_by(const TaskStat& stat) { return stat.user_time + stat.system_time; }

class UsageSource final : public Source {
 public:
  UsageSource(ProcessTree& tree, const Pacing& pacing, bool with_descriptors)
      : tree_(tree), pacing_(pacing), with_descriptors_(with_descriptors) {}

  void poll(const Sink& sink) override {
    pace_.measure([&] {
      tree_.refresh();
      if (with_descriptors_ && Clock::now() >= next_count_) count_all_descriptors();
      sink({read()});
    });
    rest_ = std::min(2 * rest_, std::clamp(pace_.rest(), pacing_.shortest_rest, kLongestRest));
  }

  [[nodiscard]] Duration rest() const override { return rest_; }
  [[nodiscard]] Duration patient_rest() const override {
    return std::clamp<Duration>(5 * pace_.rest(), 1s, 5s);
  }

 private:
  // Before Linux 6.2 each count lists the descriptors, so counting has a slower pace of its own.
  void count_all_descriptors() {
    counting_pace_.measure([&] {
      descriptors_.clear();
      for (const auto& [member, process] : tree_.live_members()) {
        descriptors_[member->pid()] = count_descriptors(*process).value_or(0);
      }
    });
    next_count_ = Clock::now() + counting_pace_.rest();
  }

  // Parents come before their children, so one that is reaped meanwhile is never counted twice.
  TreeUsage read() {
    TreeUsage usage;
    for (const auto& [member, process] : counted_members(tree_)) {
      const auto stat = process->stat();
      if (!stat) continue;
      usage.cpu += used_by(*stat) + (tree_.has_children() ? stat->reaped_children_time : 0ns);
      if (stat->process_has_ended()) continue;
      usage.processes.push_back({member->label(), static_cast<std::uint64_t>(stat->resident_bytes),
                                 static_cast<std::uint64_t>(stat->thread_count),
                                 descriptors_[member->pid()], used_by(*stat)});
      usage.processes.back().is_fork = stat->is_fork;
      if (const auto memory = pacing_.splits_memory ? MemoryCounts::of(*process) : std::nullopt) {
        usage.processes.back().anonymous_bytes = memory->resident.anonymous;
      }
    }
    for (const auto& zombie : tree_.unreaped()) {
      const TaskStat stat = zombie->stat().value_or(TaskStat{});
      usage.cpu += used_by(stat) + stat.reaped_children_time;
    }
    if (!with_descriptors_) descriptors_.clear();
    return usage;
  }

  ProcessTree& tree_;
  Pacing pacing_;
  Pace pace_{pacing_.rest_per_work};
  Duration rest_ = pacing_.first_rest;
  bool with_descriptors_;
  Pace counting_pace_{100};
  Clock::time_point next_count_;
  std::map<pid_t, std::uint64_t> descriptors_;
};

class CpuTimeSource final : public Source {
 public:
  explicit CpuTimeSource(const ProcessTree& tree) : tree_(tree) {}

  void poll(const Sink& sink) override {
    pace_.measure([&] {
      CpuTimes times;
      for (const auto& [member, process] : counted_members(tree_)) read(*process, times);
      sink({std::move(times)});
    });
  }

  [[nodiscard]] Duration rest() const override {
    return std::max(kInWindow.shortest_rest, pace_.rest());
  }

 private:
  static void read(const Process& process, CpuTimes& times) {
    const auto stat = process.stat();
    if (!stat) return;
    const ProcessLabel label{process.pid(), stat->name};
    times.push_back({{label}, used_by(*stat), stat->system_time});
    for (const pid_t tid : process.threads()) {
      if (const auto thread = process.thread_stat(tid)) {
        times.push_back({{label, tid, thread->name}, used_by(*thread), thread->system_time});
      }
    }
  }

  const ProcessTree& tree_;
  Pace pace_{kInWindow.rest_per_work};
};

}  // namespace

Wants tree_usage(std::shared_ptr<Session> session) {
  return {"read-usage", "", true, [session = std::move(session)] {
            return std::make_unique<UsageSource>(session->tree(), kInWindow, true);
          }};
}

Wants background_usage(std::shared_ptr<Session> session, bool with_descriptors) {
  return {"monitor", with_descriptors ? "descriptors" : "", true,
          [session = std::move(session), with_descriptors] {
            return std::make_unique<UsageSource>(session->tree(), kInBackground, with_descriptors);
          }};
}

Wants cpu_times(std::shared_ptr<Session> session) {
  return {"read-cpu-times", "", true, [session = std::move(session)] {
            return std::make_unique<CpuTimeSource>(session->tree());
          }};
}

}  // namespace profpack
