// Where busy threads wait. None of it is an alarm: a healthy database waits for its disk, a healthy
// proxy for replies and a healthy build for CPUs, and only their owner knows how long is too long.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <ranges>
#include <set>

#include "agent/findings/live_findings.h"
#include "agent/findings/profile_sites.h"
#include "agent/findings/shares.h"
#include "collectors/model/wall.h"

namespace profpack {
namespace {

constexpr double kLeastNs = 20e6;
constexpr double kLeastShare = 0.1;
constexpr std::size_t kMostReported = 3;
constexpr std::size_t kMostStacksNamed = 500;

std::string_view label_of(const RawSample& sample, std::string_view key) {
  const auto label = std::ranges::find(sample.labels, key, &Label::key);
  return label == sample.labels.end() ? std::string_view{} : std::get<std::string>(label->value);
}

// The keys with the largest values, the largest first.
template <typename Key>
std::vector<const Key*> heaviest(const std::map<Key, double>& weights, std::size_t most) {
  std::multimap<double, const Key*, std::greater<>> ranked;
  for (const auto& [key, weight] : weights) ranked.emplace(weight, &key);
  const auto keys = ranked | std::views::values | std::views::take(most);
  std::vector<const Key*> found;
  std::ranges::copy(keys, std::back_inserter(found));
  return found;
}

// Some of the profile's time, by thread and by stack.
struct Tally {
  double time = 0;
  std::map<ThreadLabel, double> threads;
  std::map<Stack, double> stacks;

  void add(const RawSample& sample) {
    const auto value = static_cast<double>(sample.values[0]);
    time += value;
    threads[sample.owner] += value;
    stacks[sample.stack] += value;
  }
};

// The waits that one finding is about.
struct Cause {
  std::string_view kind;
  std::string_view syscall;
  std::string function;  // empty for all the sites that are too small to report alone

  auto operator<=>(const Cause&) const = default;
};

std::string_view heading_of(const Cause& cause) {
  const std::string_view call = cause.syscall;
  if (cause.kind == wall::kDisk) return "waiting for the disk";
  if (cause.kind == wall::kPageFault) return "waiting for memory to be paged in";
  if (cause.kind == wall::kChild) return "waiting for a child";
  if (call == "flock" || call == "fcntl") return "waiting for a file lock";
  if (cause.kind == "lock") return "waiting for a lock";
  const bool writes = call.starts_with("write") || call.starts_with("send");
  if (cause.kind == wall::kPipe)
    return writes ? "waiting on a full pipe" : "waiting on an empty pipe";
  if (cause.kind != wall::kNetwork) return "waiting in the middle of work";
  if (call == "connect") return "waiting to connect";
  if (writes) return "waiting on a full socket";
  const bool reads = call.starts_with("read") || call.starts_with("recv");
  return reads ? "waiting for a reply on a socket" : "waiting for replies on outgoing connections";
}

class WaitFinder {
 public:
  WaitFinder(const RuleContext& context, const RawProfile& profile)
      : context_(context),
        wall_(profile),
        wait_sites_(profile, 0, Blame::kWaiting, context.symbolizer),
        window_(static_cast<double>(profile.shape.duration.count())) {
    for (const RawSample& sample : profile.samples) {
      const std::string_view state = label_of(sample, "state");
      const auto time = static_cast<double>(sample.values[0]);
      lives_[sample.owner] += time;
      busy_ += static_cast<double>(sample.values[1]);
      if (state == wall::kRunning) running_ += time;
      if (state == wall::kRunnable) runnable_.add(sample);
      if (state == wall::kBlocked) blocked_.add(sample);
    }
  }

  void report_blocked() const {
    const std::map<Cause, Tally> tallies = blocked_by_cause();
    std::map<Cause, double> explained;
    for (const auto& [cause, tally] : tallies) {
      if (const double time = time_to_report(cause, tally); time > 0) explained[cause] = time;
    }
    for (const Cause* cause : heaviest(explained, kMostReported)) {
      const Tally& tally = tallies.at(*cause);
      const std::string where =
          fmt::format("in {}, under {}{}", cause->syscall.empty() ? "page faults" : cause->syscall,
                      kFunction, cause->function.empty() ? " and elsewhere" : "");
      manifest::Finding& finding = report(heading_of(*cause), tally, where);
      show_stack(tally, heaviest_stack(tally), finding);
      finding.set_share(share(explained.at(*cause)));
      if (cause->kind == wall::kDisk) show_pressure("io", finding);
      if (cause->kind == wall::kPageFault) show_memory(finding);
    }
  }

  // The wall profile lacks processes that came and went between its polls.
  [[nodiscard]] double cpu_used() const {
    const RawProfile* cpu = profile_named(context_.outcomes, "cpu");
    if (cpu == nullptr) return running_;
    double used = 0;
    for (const RawSample& sample : cpu->samples) used += static_cast<double>(sample.values[1]);
    return std::max(used, running_);
  }

  void report_runnable() const {
    const double time = runnable_.time;
    if (time < std::max({kLeastNs, window_ / 4, running_ / 4}) || share(time) < kLeastShare) return;
    const auto& quotas = context_.seen.window.throttling;
    const auto quota = std::ranges::max_element(quotas, {}, &Throttling::throttled);
    const bool is_throttled = quota != quotas.end() && quota->throttled_periods > 0;
    const std::string limit = is_throttled
                                  ? fmt::format("its cgroup's quota of {:.3g}", quota->quota_cores)
                                  : fmt::format("the host's {}", context_.seen.host.cpus);
    const Stack* leader = leading_stack(runnable_);
    manifest::Finding& finding =
        report("waiting for a CPU", runnable_,
               fmt::format("runnable{}; the target used {:.2f} cores of {}",
                           leader != nullptr ? fmt::format(", above all in {}", kFunction) : "",
                           cpu_used() / window_, limit));
    show_stack(runnable_, leader != nullptr ? *leader : heaviest_stack(runnable_), finding);
    finding.set_share(share(time));
    if (is_throttled) {
      add_evidence(finding,
                   fmt::format("the quota was used up in {} of {}", quota->throttled_periods,
                               counted(quota->periods, "period")));
    }
    show_pressure("cpu", finding);
  }

 private:
  // The threads that have more than a small part in a tally.
  struct Waiters {
    Waiters(const Tally& tally, const std::map<ThreadLabel, double>& lives) {
      const double most = std::ranges::max(tally.threads | std::views::values);
      for (const auto& [thread, waited] : tally.threads) {
        if (waited < most / 10) continue;
        ++count;
        time += waited;
        life += lives.at(thread);
        processes.insert(thread.process);
      }
    }
    [[nodiscard]] bool are_mostly_here() const { return time >= life / 2; }

    std::size_t count = 0;
    double time = 0;
    double life = 0;
    std::set<ProcessLabel> processes;
  };

  [[nodiscard]] double share(double time) const { return share_of(time, busy_, window_); }

  // A thread is runnable either where it was preempted, or in a wait that has just ended.
  [[nodiscard]] StackLines lines_for(const Stack& stack) const {
    return blocked_.stacks.contains(stack) ? wait_sites_.lines(stack) : context_.lines(stack);
  }

  // One with frames, if there is any.
  static const Stack& heaviest_stack(const Tally& tally) {
    return std::ranges::max_element(tally.stacks, {},
                                    [](const auto& entry) {
                                      return std::pair{!entry.first.frames.empty(), entry.second};
                                    })
        ->first;
  }

  // The heaviest stack of the site that has a quarter of the time. Null if none has.
  [[nodiscard]] const Stack* leading_stack(const Tally& tally) const {
    std::map<std::string, const Stack*> stack_of_site;
    std::map<const Stack*, double> times;
    for (const Stack* stack : heaviest(tally.stacks, kMostStacksNamed)) {
      if (stack->frames.empty()) continue;
      const auto site = stack_of_site.emplace(site_of(lines_for(*stack)), stack).first;
      times[site->second] += tally.stacks.at(*stack);
    }
    const auto top = heaviest(times, 1);
    return !top.empty() && times.at(*top[0]) >= tally.time / 4 ? *top[0] : nullptr;
  }

  [[nodiscard]] std::map<Cause, Tally> blocked_by_cause() const {
    std::map<Stack, std::string> functions;
    for (const Stack* stack : heaviest(blocked_.stacks, kMostStacksNamed)) {
      functions[*stack] = site_of(lines_for(*stack));
    }
    const auto tally_by = [&](const std::function<bool(const Cause&)>& keeps_site) {
      std::map<Cause, Tally> tallies;
      for (const RawSample& sample : wall_.samples) {
        if (label_of(sample, "state") != wall::kBlocked) continue;
        Cause cause{label_of(sample, "kind"), label_of(sample, "wait"), functions[sample.stack]};
        if (!keeps_site(cause)) cause.function.clear();
        tallies[cause].add(sample);
      }
      return tallies;
    };
    std::set<Cause> large;
    for (const auto& [cause, tally] : tally_by([](const Cause&) { return true; })) {
      if (time_to_report(cause, tally) > 0) large.insert(cause);
    }
    return tally_by([&](const Cause& cause) { return large.contains(cause); });
  }

  // The time that a finding of it would explain; 0 if that is too little.
  [[nodiscard]] double time_to_report(const Cause& cause, const Tally& tally) const {
    const double time = tally.time - (cause.kind == wall::kChild ? busy_elsewhere(tally) : 0);
    // One thread may hold up a service, however busy the others are.
    const bool fills_a_thread = time >= window_ / 2 && Waiters{tally, lives_}.are_mostly_here();
    // A shortage of CPUs must not hide what would be the slowest part without it.
    const bool is_large = time >= kLeastShare * (std::max(busy_, window_) - runnable_.time);
    return time >= kLeastNs && (is_large || fills_a_thread) ? time : 0;
  }

  // While a child is busy, its own findings explain its parent's wait.
  [[nodiscard]] double busy_elsewhere(const Tally& parents) const {
    std::set<pid_t> pids;
    for (const auto& [thread, time] : parents.threads) pids.insert(thread.process.pid);
    double time = 0;
    for (const RawSample& sample : wall_.samples) {
      if (!pids.contains(sample.pid())) time += static_cast<double>(sample.values[1]);
    }
    // Children that lived too briefly to be seen.
    const RawProfile* cpu = profile_named(context_.outcomes, "cpu");
    for (const RawSample& sample :
         cpu != nullptr ? std::span{cpu->samples} : std::span<const RawSample>{}) {
      if (sample.pid() == 0) time += static_cast<double>(sample.values[1]);
    }
    return time;
  }

  [[nodiscard]] manifest::Finding& report(std::string_view heading, const Tally& tally,
                                          std::string_view where) const {
    const Waiters waiters{tally, lives_};
    const bool is_one = waiters.count == 1;
    const std::string text =
        fmt::format("{}: {} {} {:.0f}% of {} time {}", heading, counted(waiters.count, "thread"),
                    is_one ? "spends" : "spend", 100 * waiters.time / waiters.life,
                    is_one ? "its" : "their", where);
    const ProcessLabel& process = heaviest(tally.threads, 1).front()->process;
    const bool is_one_program = std::ranges::all_of(
        waiters.processes, [&](const ProcessLabel& each) { return each.name == process.name; });
    return waiters.processes.size() == 1
               ? context_.report("waiting", Severity::kInfo, process, text)
               : add_finding(context_.manifest, "waiting", Severity::kInfo,
                             fmt::format("{} ({}, {}{})", text,
                                         counted(waiters.processes.size(), "process"),
                                         is_one_program ? "" : "above all ", process.name));
  }

  void show_stack(const Tally& tally, const Stack& stack, manifest::Finding& finding) const {
    const StackLines lines = lines_for(stack);
    add_evidence(
        set_function(finding, site_of(lines)),
        fmt::format("{} of the {} in which threads were busy; {} of it is here",
                    value_text(tally.time, "nanoseconds"), value_text(busy_, "nanoseconds"),
                    value_text(tally.stacks.at(stack), "nanoseconds")),
        lines);
  }

  void show_pressure(std::string_view resource, manifest::Finding& finding) const {
    for (const auto& [name, text] : context_.seen.host.more) {
      std::string_view rest = text_after(text, "some avg10=");
      if (name != fmt::format("{} pressure", resource) || rest.empty()) continue;
      add_evidence(finding,
                   fmt::format("the host's {} was {}% over the last 10 s", name, take_word(rest)));
    }
  }

  void show_memory(manifest::Finding& finding) const {
    double swapped = 0;
    for (const ProcessFacts& process : context_.seen.processes) {
      swapped += 1024 * static_cast<double>(number_after(process.status, "VmSwap:").value_or(0));
    }
    if (swapped > 0)
      add_evidence(finding, value_text(swapped, "bytes") + " of the target is in swap");
    show_pressure("memory", finding);
  }

  const RuleContext& context_;
  const RawProfile& wall_;
  ProfileSites wait_sites_;
  double window_;
  double busy_ = 0;
  double running_ = 0;
  Tally runnable_;
  Tally blocked_;
  std::map<ThreadLabel, double> lives_;
};

}  // namespace

void find_waits(const RuleContext& context) {
  const RawProfile* profile = profile_named(context.outcomes, "wall");
  if (profile == nullptr || profile->shape.duration <= 0ns) return;
  const WaitFinder finder{context, *profile};
  finder.report_blocked();
  finder.report_runnable();
}

}  // namespace profpack
