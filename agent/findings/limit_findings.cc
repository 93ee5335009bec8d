// Resources near their limits, and CPU time that a quota holds back.
#include <fmt/format.h>

#include <algorithm>

#include "agent/findings/live_findings.h"
#include "agent/report/stacks.h"
#include "collectors/base/units.h"

namespace profpack {
namespace {

constexpr double kNear = 0.9;
constexpr double kAtLimit = 0.98;
constexpr double kThrottledShare = 0.25;
constexpr std::uint64_t kLeastThrottledPeriods = 3;

// Null unless the use is near its limit.
manifest::Finding* report_use(const RuleContext& context, std::string_view kind,
                              const ProcessLabel& process, std::string_view what,
                              std::string_view unit, std::optional<Use> known,
                              std::string_view limit) {
  if (!known || known->share() < kNear) return nullptr;
  const Use use = *known;
  const auto used = static_cast<double>(use.used);
  const auto most = static_cast<double>(use.limit);
  return &context.report(kind, use.share() >= kAtLimit ? Severity::kCritical : Severity::kWarning,
                         process,
                         fmt::format("{} {} the limit: {} of the {} that {} allows", what,
                                     use.used >= use.limit ? "at" : "near", value_text(used, unit),
                                     value_text(most, unit), limit));
}

void check_process(const RuleContext& context, const ProcessFacts& process) {
  if (auto* finding = report_use(context, "descriptor_limit", process.label, "descriptors", "count",
                                 process.descriptor_use(), "ulimit -n")) {
    show_descriptors(context, process.label, *finding);
  }
}

// The limit is on all of a user's threads, so the target's count is only a lower bound.
void check_users(const RuleContext& context) {
  std::map<uid_t, std::uint64_t> threads;
  std::map<uid_t, const ProcessFacts*> largest;
  for (const ProcessFacts& process : context.seen.processes) {
    threads[process.user] += process.threads;
    const ProcessFacts*& known = largest[process.user];
    if (known == nullptr || process.threads > known->threads) known = &process;
  }
  for (const auto& [user, process] : largest) {
    if (auto* finding = report_use(context, "thread_limit", process->label, "threads", "count",
                                   process->thread_use(threads[user]), "ulimit -u")) {
      show_threads(context, process->label, *finding);
    }
  }
}

void check_cgroup(const RuleContext& context, const ProcessLabel& root) {
  const CgroupFacts& cgroup = context.seen.cgroup;
  if (cgroup.is_frozen) {
    add_evidence(
        context.report("stopped", Severity::kWarning, root,
                       "stopped: its cgroup is frozen, as by docker pause or systemctl freeze"),
        "its threads seem to sleep wherever they were, until it is thawed");
  }
  if (auto* finding = report_use(context, "thread_limit", root, "threads and processes", "count",
                                 cgroup.tasks, "the cgroup")) {
    show_threads(context, root, *finding);
  }
  if (auto* finding = report_use(context, "memory_limit", root, "memory", "bytes", cgroup.memory,
                                 "the cgroup")) {
    const double resident = context.manifest.memory().resident_bytes();
    add_evidence(
        *finding,
        fmt::format(
            "that leaves out the caches that the kernel can drop; the target has {} resident",
            about_size(resident)));
    if (const auto kills = cgroup.oom_kills.value_or(0); kills > 0) {
      add_evidence(*finding, "the cgroup has counted " + counted(kills, "OOM kill"));
    }
  }
}

// Without a window the counts are since the cgroup was made and may be stale, so that is no alarm.
void check_throttling(const RuleContext& context, const ProcessLabel& root) {
  const Changes& window = context.seen.window;
  const bool has_window = window.length >= 300ms;
  const std::vector<Throttling>& levels =
      has_window ? window.throttling : context.seen.cgroup.throttling;
  const auto share = [](const Throttling& level) {
    return Use{level.throttled_periods, level.periods + 1}.share();
  };
  const auto worst = std::ranges::max_element(levels, {}, share);
  if (worst == levels.end() || worst->throttled_periods < kLeastThrottledPeriods ||
      share(*worst) < kThrottledShare)
    return;
  add_evidence(
      context.report(
          "cpu_throttled", has_window ? Severity::kWarning : Severity::kInfo, root,
          fmt::format(
              "CPU throttled: the cgroup used up its quota of {:.3g} cores in {} of the periods {}",
              worst->quota_cores,
              share_text(static_cast<double>(worst->throttled_periods),
                         static_cast<double>(worst->periods)),
              has_window ? "of the window" : "since it was made")),
      fmt::format("{} of {}, which held it back for {}", worst->throttled_periods,
                  counted(worst->periods, "period"), about_duration(worst->throttled)));
}

}  // namespace

void find_near_limits(const RuleContext& context) {
  const ProcessLabel& root = context.root;
  for (const ProcessFacts& process : context.seen.processes) check_process(context, process);
  check_users(context);
  check_cgroup(context, root);
  check_throttling(context, root);
}

}  // namespace profpack
