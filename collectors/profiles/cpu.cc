// The cpu profile: samples over a window that a cancel or the target's exit ends early.
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "collectors/feed/thread_time_sampler.h"
#include "collectors/profiles/collector.h"
#include "collectors/profiles/cpu_ledger.h"

namespace profpack {
namespace {

constexpr Duration kLongestSleep = 40ms;
constexpr Duration kShortestSleep = 500us;
constexpr Duration kCensusInterval = 100ms;
constexpr int kCensusCostRatio = 50;  // on a large tree, spend at most 2% of a core on looking
constexpr std::size_t kMaxStacks = 250'000;

double seconds(Duration duration) { return std::chrono::duration<double>{duration}.count(); }

class Window {
 public:
  explicit Window(const Collection& collection)
      : collection_(collection),
        tree_(collection.tree()),
        period_(collection.cpu.period()),
        sampler_(collection.session->join_sampler(collection.cpu, collection.stopper)),
        ledger_(tree_, !sampler_->sees_kernel_time()) {}

  RawProfile run() {
    RawProfile profile{.shape = {.sample_types = {{"samples", "count"}, {"cpu", "nanoseconds"}},
                                 .period_type = {"cpu", "nanoseconds"},
                                 .period = period_.count()},
                       .source = std::string{sampler_->source()},
                       .covers = "window"};
    if (collection_.release_command) collection_.release_command();
    profile.shape.duration = sample_until_done();
    profile.gaps = sampler_->blind_spots();
    if (totals_.empty() && !profile.gaps.empty()) throw Unavailable{profile.gaps.front()};
    if (const auto& why = sampler_->why_not_perf) explain_source(*why, profile);
    sampler_.reset();

    for (CpuSample& missing : ledger_.shortfall(period_)) {
      if (missing.stack.root == StackRoot::kUnsampled) note_unsampled(missing.cpu, profile);
      totals_[{std::move(missing.thread), std::move(missing.stack)}] += missing.cpu;
    }
    hold_losses_to_ledger();
    if (profile.source.starts_with("perf")) take_out_stolen_time(profile);
    note_early_end(profile);
    // A sample need not weigh a whole period. What rounding takes from one stack goes to the next.
    Duration carried = period_ / 2;
    for (const auto& [key, cpu] : totals_) {
      const std::int64_t samples = (cpu + carried) / period_;
      carried = (cpu + carried) % period_;
      if (key.stack.root == StackRoot::kLost) profile.lost += samples;
      profile.samples.push_back(
          {key.stack, {samples, samples * period_.count()}, labels_of(key.thread)});
      if (other_sources_.empty()) continue;
      profile.samples.back().labels.push_back(
          {"source", key.other_source.empty() ? profile.source : std::string{key.other_source}});
    }
    for (const std::string_view other : other_sources_) profile.source += fmt::format("+{}", other);
    if (profile.lost > 0) {
      profile.gaps.push_back({fmt::format("{} samples lost their stacks", profile.lost),
                              "lower --cpu-hz, or take a shorter window"});
    }
    return profile;
  }

 private:
  struct Key {
    ThreadLabel thread;
    Stack stack;
    std::string_view other_source;  // empty for the sampler's own

    auto operator<=>(const Key&) const = default;
  };

  static void explain_source(const Obstacle& why, RawProfile& profile) {
    if (profile.source == kThreadTimeSource) {
      profile.gaps.push_back({"each thread has its time but no stacks: " + why.reason, why.remedy});
    } else {
      profile.note =
          fmt::format("cpu is from {} because {}; {}", profile.source, why.reason, why.remedy);
    }
  }

  // Returns the window's real length.
  Duration sample_until_done() {
    const auto start = Clock::now();
    auto next_census = start;
    for (bool is_open = true;;) {
      const Duration elapsed = Clock::now() - start;
      is_open = is_open && elapsed < collection_.cpu_window && !tree_.root().has_ended();
      if (!is_open || Clock::now() >= next_census) {
        const auto before = Clock::now();
        tree_.refresh();
        ledger_.read();
        next_census =
            before + std::max(kCensusInterval, (Clock::now() - before) * kCensusCostRatio);
      }
      sampler_->drain([&](CpuSample sample) { add(std::move(sample)); });
      if (!is_open) return elapsed;
      const Duration nap = std::clamp(sampler_->patience(), kShortestSleep, kLongestSleep);
      is_open = sleep_for(collection_.stop, std::min(nap, collection_.cpu_window - elapsed));
      tree_.root().refresh();
    }
  }

  void add(CpuSample sample) {
    ledger_.credit(sample);
    Key key{std::move(sample.thread), std::move(sample.stack)};
    if (!sample.source.empty() && sample.source != sampler_->source()) {
      key.other_source = *other_sources_.insert(sample.source).first;
    }
    if (totals_.size() >= kMaxStacks && !totals_.contains(key)) {
      key = {{tree_.root().label()}, {.root = StackRoot::kLost}};
    }
    totals_[std::move(key)] += sample.cpu;
  }

  [[nodiscard]] Duration total() const {
    Duration sum{};
    for (const auto& [key, cpu] : totals_) sum += cpu;
    return sum;
  }

  // perf counts every record that it drops as a lost sample, also those of forks and mappings.
  void hold_losses_to_ledger() {
    Duration excess = total() - ledger_.total();
    for (auto& [key, cpu] : totals_) {
      if (key.stack.root != StackRoot::kLost || cpu <= period_) continue;
      const Duration taken = std::clamp(excess, 0ns, cpu - period_);
      cpu -= taken;
      excess -= taken;
    }
  }

  void take_out_stolen_time(RawProfile& profile) {
    const Duration sampled = total();
    const Duration stolen = ledger_.stolen_part(sampled);
    if (stolen == 0ns) return;
    const double kept = 1 - seconds(stolen) / seconds(sampled);
    for (auto& [key, cpu] : totals_) cpu = std::chrono::duration_cast<Duration>(cpu * kept);
    profile.note += fmt::format(
        "{}cpu is scaled by {:.2f}, since the hypervisor took {:.2f}s of what perf sampled",
        profile.note.empty() ? "" : ". ", kept, seconds(stolen));
  }

  void note_unsampled(Duration cpu, RawProfile& profile) const {
    if (cpu < ledger_.total() / 10 || cpu < 100ms) return;
    profile.gaps.push_back(
        {fmt::format("{:.2f}s of the {:.2f}s that the kernel counted is in no sample", seconds(cpu),
                     seconds(ledger_.total())),
         profile.source == "timer"
             ? "allow perf events: timers miss short lives, and threads that libc starts itself"
             : "if threads or processes are short-lived, try --cpu-hz 1000"});
  }

  void note_early_end(RawProfile& profile) const {
    const Duration length = profile.shape.duration;
    const bool has_ended = tree_.root().has_ended();
    if (length >= collection_.cpu_window || (has_ended && collection_.release_command)) return;
    profile.gaps.push_back(early_end(length, has_ended));
  }

  const Collection& collection_;
  ProcessTree& tree_;
  Duration period_;
  std::unique_ptr<CpuSampler> sampler_;
  CpuLedger ledger_;
  std::set<std::string_view> other_sources_;
  std::map<Key, Duration> totals_;
};

}  // namespace

RawProfile collect_cpu(const Collection& collection) { return Window{collection}.run(); }

}  // namespace profpack
