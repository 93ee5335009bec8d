// The block and mutex profiles: the same shape, charged to the waiter and to the holder.
#include "collectors/code/call_graph.h"
#include "collectors/code/image.h"
#include "collectors/profiles/probe_profile.h"

namespace profpack {
namespace {

using region::SiteKind;
using region::WaitKind;

constexpr std::size_t kMaxEstimatedSites = 100'000;

std::string kind_name(std::uint32_t detail) {
  switch (static_cast<WaitKind>(detail)) {
    case WaitKind::kLock: return "lock";
    case WaitKind::kCondition: return "condition";
    case WaitKind::kSemaphore: return "semaphore";
    case WaitKind::kBarrier: return "barrier";
    case WaitKind::kJoin: return "join";
    case WaitKind::kOnce: return "once";
    case WaitKind::kFutex: return "futex";
  }
  return {};
}

// A virtual function that ends by jumping to the unlock leaves no frame, and no proof of its name.
bool ends_at_indirect_call(const Stack& stack) {
  if (unwind::kIsAarch64 || stack.frames.empty()) return false;
  const auto& [module, address] = stack.frames.front();
  if (!module->image) return false;
  const CallGraph& calls = module->image->calls();
  const std::uint64_t linked = address - module->bias;
  return calls.call_before(linked + 1).destination.kind == BranchTarget::Kind::kUnknown &&
         !calls.is_tail_call_frame(linked);
}

// The waits of a process without the probe. A thread that a poll finds asleep is charged the time
// since the last poll.
struct Estimate {
  struct Total {
    std::int64_t waits = 0;  // those that were seen, which is a lower bound
    Duration delay{};
  };

  ProcessLabel process;
  bool is_readable = true;
  std::map<std::pair<Stack, std::string_view>, Total> sites;  // with the kind of wait

  void add(const Stack& stack, std::string_view kind, bool is_new_wait, Duration delay) {
    std::pair site{stack, kind};
    if (sites.size() >= kMaxEstimatedSites && !sites.contains(site)) {
      site.first = {.root = StackRoot::kLost};
    }
    Total& total = sites[std::move(site)];
    if (is_new_wait || total.waits == 0) ++total.waits;
    total.delay += delay;
  }

  [[nodiscard]] bool has_many_unknown_holders() const {
    Duration all{};
    Duration unknown{};
    for (const auto& [site, total] : sites) {
      all += total.delay;
      if (site.first.root == StackRoot::kUnknownHolder) unknown += total.delay;
    }
    return unknown > all / 5;
  }
};

class ContentionCollector final : public Collector {
 public:
  ContentionCollector(const Context& given, SiteKind kind, std::uint64_t region::Rates::* rate,
                      std::string_view name)
      : Collector(given), kind_(kind), rate_(rate), name_(name) {
    if (context.request.cpu_window == 0ns || context.is_command()) return;
    context.tree().refresh();
    estimates_waits_ = std::ranges::any_of(
        context.tree().live_members(), [](const auto& live) { return !live.member->has_region(); });
    if (estimates_waits_) events_.add(context.wall_times());
  }

  [[nodiscard]] Duration window() const override {
    return estimates_waits_ ? context.request.cpu_window : 0ns;
  }

  RawProfile finish(Snapshot& after) override {
    events_.drain();
    return collect_from_probes(
        context, after,
        {.sample_types = {{"contentions", "count"}, {"delay", "nanoseconds"}},
         .period_type = {"contentions", "count"}},
        std::bind_front(&ContentionCollector::add_probe, this),
        {std::bind_front(&ContentionCollector::add_estimate, this), "window"});
  }

 private:
  void fold(const Event& event) {
    const auto& found = std::get<WallTimes>(event.what);
    if (found.has_probe) return;
    if (estimates_.empty()) first_poll_ = event.time - found.length;
    last_poll_ = event.time;
    const auto [entry, is_first] = estimates_.try_emplace(found.process.pid);
    Estimate& estimate = entry->second;
    estimate.process = found.process;
    estimate.is_readable &= found.is_readable;
    for (const WallTimes::Thread& thread : found.threads) {
      if (!thread.sleep) continue;
      const bool is_new = thread.has_run || is_first;
      if (kind_ == SiteKind::kBlock) {
        estimate.add(thread.sleep->stack, thread.sleep->block_kind, is_new, found.length);
      } else if (thread.holder) {
        estimate.add(*thread.holder, "", is_new, found.length);
      }
    }
  }

  void add_probe(const Member& member, const ProbeSnapshot& snapshot, RawProfile& profile) const {
    check_sampling_was_on(snapshot, kind_, rate_, name_, profile);
    if ((snapshot.flags & region::kCoarseClock) != 0) {
      add_gap(profile, {"the program's seccomp filter or settings forbid the precise clock, so "
                        "delays are estimates, and short waits are mostly not counted",
                        "allow it clock_gettime"});
    }
    const ThreadLabel owner{member.label()};
    for (const ProbeSite& site : snapshot.sites) {
      if (site.key.kind != kind_) continue;
      const auto waits =
          static_cast<std::int64_t>(site.counters[region::kWaits] / region::kOneWait);
      const auto delay_ns = static_cast<std::int64_t>(site.counters[region::kDelayNs]);
      std::vector<Label> labels;
      if (kind_ == SiteKind::kBlock) labels.push_back({"kind", kind_name(site.key.detail)});
      if (kind_ == SiteKind::kMutex && ends_at_indirect_call(site.stack)) {
        labels.push_back({"call", "indirect"});
      }
      if (site.stack.root == StackRoot::kLost) profile.lost += waits;
      profile.samples.push_back({owner, site.stack, {waits, delay_ns}, std::move(labels)});
    }
  }

  bool add_estimate(const Member& member, const Obstacle& why_no_probe, RawProfile& profile) const {
    const auto found = estimates_.find(member.pid());
    // A process that no poll saw lived too briefly to measure, so its waits count as zero.
    if (found == estimates_.end()) return !estimates_.empty();
    const Estimate& estimate = found->second;
    if (!estimate.is_readable) return false;
    profile.shape.duration = last_poll_ - first_poll_;
    if (const auto& early_end = context.window->early_end) add_gap(profile, *early_end);
    for (const auto& [site, total] : estimate.sites) {
      profile.samples.push_back({{estimate.process},
                                 site.first,
                                 {total.waits, total.delay.count()},
                                 {{"kind", std::string{site.second}}}});
    }
    if (estimate.has_many_unknown_holders()) {
      add_gap(profile,
              {"for much of the delay, the lock's holder could not be seen from outside: " +
                   why_no_probe.reason,
               why_no_probe.remedy});
    }
    return true;
  }

  SiteKind kind_;
  std::uint64_t region::Rates::* rate_;
  std::string_view name_;
  bool estimates_waits_ = false;
  std::map<pid_t, Estimate> estimates_;
  Clock::time_point first_poll_;
  Clock::time_point last_poll_;
  Subscription events_ = context.subscribe([this](const Event& event) { fold(event); });
};

}  // namespace

std::unique_ptr<Collector> begin_block(const Context& context) {
  return std::make_unique<ContentionCollector>(context, SiteKind::kBlock, &region::Rates::block_ns,
                                               "block");
}

std::unique_ptr<Collector> begin_mutex(const Context& context) {
  return std::make_unique<ContentionCollector>(context, SiteKind::kMutex,
                                               &region::Rates::mutex_fraction, "mutex");
}

}  // namespace profpack
