// The cpu profile: samples over a window, checked against the kernel's own count.
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "collectors/profiles/collector.h"
#include "collectors/profiles/cpu_ledger.h"

namespace profpack {
namespace {

constexpr std::size_t kMaxStacks = 250'000;

double seconds(Duration duration) { return std::chrono::duration<double>{duration}.count(); }

std::string cure_for_short_lives(int hz, const Coverage& coverage) {
  if (coverage.samples_whole_cpus) return "capture again, with a longer window";
  const std::string_view whole_cpus = "run profpack as root on the host, to sample whole CPUs";
  if (hz == kMaxCpuHz) return fmt::format("for such short lives, {} at a lower rate", whole_cpus);
  return fmt::format("if threads or processes are short-lived, try --cpu-hz {}, or {}",
                     hz < 1000 ? 1000 : kMaxCpuHz, whole_cpus);
}

class CpuCollector final : public Collector {
 public:
  explicit CpuCollector(const Context& given) : Collector(given) {
    const Coverage coverage =
        events_.start(cpu_samples(context.session, context.stopper, context.request.cpu));
    events_.start(tree_usage(context.session));
    if (!coverage.sees_kernel_time) events_.start(cpu_times(context.session));
  }

  [[nodiscard]] Duration window() const override { return context.request.cpu_window; }

  RawProfile finish(Snapshot& /*after*/) override {
    const Coverage coverage = events_.drain();
    profile_.source = coverage.source;
    profile_.shape.duration = context.window->length();
    profile_.gaps = coverage.blind_spots;
    if (totals_.empty() && !profile_.gaps.empty()) throw Unavailable{profile_.gaps.front()};
    if (const auto& why = coverage.why_not_perf) explain_source(*why, coverage.has_stacks);

    const bool is_whole = profile_.gaps.empty() && context.tree().refused().empty() &&
                          std::ranges::none_of(totals_, [](const auto& each) {
                            return each.first.stack.root == StackRoot::kLost;
                          });
    if (coverage.samples_whole_cpus && is_whole && ledger_.differs_by_chance(period_)) {
      const double factor = seconds(ledger_.total()) / seconds(total());
      scale_by(factor, "whole CPUs give a process a chance number of samples");
    } else {
      account_for_difference(coverage);
    }
    if (const auto& early_end = context.window->early_end) profile_.gaps.push_back(*early_end);
    add_samples(coverage.source);
    return std::move(profile_);
  }

 private:
  struct Key {
    ThreadLabel thread;
    Stack stack;
    std::string_view source;  // may be empty for the sampler's own

    auto operator<=>(const Key&) const = default;
  };

  void fold(const Event& event) {
    ledger_.fold(event);
    const auto* sample = event.as<CpuSample>();
    if (sample == nullptr) return;
    if (sample->registers_hash != 0) {
      profile_.repetition[sample->thread.tid].add(sample->registers_hash);
    }
    Key key{sample->thread, sample->stack, sample->source};
    if (totals_.size() >= kMaxStacks && !totals_.contains(key)) {
      key = {{sample->thread.process}, {.root = StackRoot::kLost}};
    }
    totals_[std::move(key)] += sample->cpu;
  }

  void account_for_difference(const Coverage& coverage) {
    Duration unsampled{};
    for (CpuSample& missing : ledger_.shortfall(period_)) {
      if (missing.stack.root == StackRoot::kUnsampled) unsampled += missing.cpu;
      totals_[{std::move(missing.thread), std::move(missing.stack)}] += missing.cpu;
    }
    note_unsampled(unsampled, coverage);
    cap_losses();
    if (coverage.counts_stolen_time) take_out_stolen_time();
  }

  void scale_by(double factor, std::string_view why) {
    for (auto& [key, cpu] : totals_) cpu = std::chrono::duration_cast<Duration>(cpu * factor);
    if (std::abs(factor - 1) < 0.04) return;
    profile_.note += fmt::format("{}cpu is scaled by {:.2f}, since {}",
                                 profile_.note.empty() ? "" : ". ", factor, why);
  }

  void add_samples(std::string_view source) {
    std::set<std::string_view> others;
    for (const auto& [key, cpu] : totals_) others.insert(key.source);
    std::erase_if(others, [&](std::string_view each) { return each.empty() || each == source; });
    for (const std::string_view other : others) profile_.source += fmt::format("+{}", other);

    // A sample need not weigh a whole period. What rounding takes from one stack goes to the next.
    Duration carried = period_ / 2;
    for (const auto& [key, cpu] : totals_) {
      const std::int64_t samples = (cpu + carried) / period_;
      carried = (cpu + carried) % period_;
      if (key.stack.root == StackRoot::kLost) profile_.lost += samples;
      profile_.samples.push_back({key.thread, key.stack, {samples, samples * period_.count()}});
      if (others.empty()) continue;
      profile_.samples.back().labels.push_back(
          {"source", std::string{key.source.empty() ? source : key.source}});
    }
    if (profile_.lost > 0) {
      profile_.gaps.push_back({fmt::format("{} samples lost their stacks", profile_.lost),
                               "lower --cpu-hz, or take a shorter window"});
    }
  }

  void explain_source(const Obstacle& why, bool has_stacks) {
    if (has_stacks) {
      profile_.note =
          fmt::format("cpu is from {} because {}; {}", profile_.source, why.reason, why.remedy);
    } else {
      profile_.gaps.push_back(
          {"each thread has its time but no stacks: " + why.reason, why.remedy});
    }
  }

  [[nodiscard]] Duration total() const {
    Duration sum{};
    for (const auto& [key, cpu] : totals_) sum += cpu;
    return sum;
  }

  // perf counts every record that it drops as a lost sample, also those of forks and mappings. So
  // losses may not take the total past the kernel's count.
  void cap_losses() {
    Duration excess = total() - ledger_.total();
    for (auto& [key, cpu] : totals_) {
      if (key.stack.root != StackRoot::kLost || cpu <= period_) continue;
      const Duration taken = std::clamp(excess, 0ns, cpu - period_);
      cpu -= taken;
      excess -= taken;
    }
  }

  void take_out_stolen_time() {
    const Duration sampled = total();
    const Duration stolen = ledger_.stolen_part(sampled);
    if (stolen == 0ns) return;
    scale_by(1 - seconds(stolen) / seconds(sampled),
             fmt::format("the hypervisor took {:.2f}s of what perf sampled", seconds(stolen)));
  }

  void note_unsampled(Duration cpu, const Coverage& coverage) {
    if (cpu < ledger_.total() / 10 || cpu < 100ms) return;
    profile_.gaps.push_back(
        {fmt::format("{:.2f}s of the {:.2f}s that the kernel counted is in no sample", seconds(cpu),
                     seconds(ledger_.total())),
         coverage.cure_for_unsampled.empty()
             ? cure_for_short_lives(context.request.cpu.hz, coverage)
             : std::string{coverage.cure_for_unsampled}});
  }

  Duration period_ = context.request.cpu.period();
  RawProfile profile_{.shape = {.sample_types = {{"samples", "count"}, {"cpu", "nanoseconds"}},
                                .period_type = {"cpu", "nanoseconds"},
                                .period = period_.count()},
                      .covers = "window"};
  CpuLedger ledger_;
  std::map<Key, Duration> totals_;
  Subscription events_ = context.subscribe([this](const Event& event) { fold(event); });
};

}  // namespace

std::unique_ptr<Collector> begin_cpu(const Context& context) {
  return std::make_unique<CpuCollector>(context);
}

}  // namespace profpack
