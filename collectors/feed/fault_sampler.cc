// Samples page faults, with their addresses and stacks. The kernel adapts the period, so a thread
// that seldom faults has each fault sampled, and one that does nothing else hardly feels it.
#include <algorithm>

#include "collectors/feed/perf_source.h"
#include "collectors/feed/session.h"
#include "collectors/feed/sources.h"
#include "collectors/linux/memory_counts.h"

namespace profpack {
namespace {

// A short capture needs the higher rate. After a burst the kernel is slow to shorten its period
// again, so a rate below the lower one would hide the next tens of MiB of a slower leak.
constexpr int kFirstHz = 3000;
constexpr int kLastingHz = 1000;
constexpr std::int64_t kFirstSamples = 6000;

perf::EventOptions options_for(bool starts_at_exec, bool with_kernel) {
  constexpr std::size_t kSamplesPerRing = 64;
  const std::size_t stack_bytes = PerfRings::spare_ring_bytes() / kSamplesPerRing;
  return {.period = Duration{1s} / kFirstHz,
          .stack_bytes =
              static_cast<std::uint32_t>(std::clamp<std::size_t>(stack_bytes, 8 << 10, 32 << 10)),
          .with_kernel = with_kernel,
          .follows_process = true,
          .starts_at_exec = starts_at_exec,
          .samples_faults = true};
}

class FaultSampler final : public PerfSource {
 public:
  FaultSampler(ProcessTree& tree, bool starts_at_exec, bool with_kernel)
      : PerfSource(tree, options_for(starts_at_exec, with_kernel), with_kernel) {}

  [[nodiscard]] Coverage coverage() const override {
    return {.source = options().with_kernel ? "perf" : "perf-user",
            .samples_whole_cpus = is_on_cpus(),
            .blind_spots = blind_spots()};
  }

  [[nodiscard]] Duration rest() const override { return std::min<Duration>(40ms, longest_rest()); }
  [[nodiscard]] Duration patient_rest() const override {
    return std::min<Duration>(samples_ > 0 ? 100ms : 1s, longest_rest());
  }

  // A huge page's fault is rare, weighs 512 small ones and takes far longer than its sample. So
  // while they are the most, nearly each is sampled.
  void poll(const Sink& sink) override {
    constexpr int kFasterForHugePages = 8;
    samples_ = 0;
    PerfSource::poll(sink);
    if (samples_ == 0) return;
    all_samples_ += samples_;
    const int hz = all_samples_ < kFirstSamples ? kFirstHz : kLastingHz;
    rings().set_fault_period(Duration{1s} / (lead_of_huge_ > 0 ? kFasterForHugePages * hz : hz));
  }

  // Faults come in bursts, which a timer would be too late for.
  void sleep(Duration length, const std::stop_token& wake) override {
    rings().await_records(length, wake);
  }

 private:
  // Where the kernel does not tell, the sign is that faults move on by up to a huge page each.
  bool seems_huge(const perf::Sample& sample) {
    if (perf::tells_page_sizes()) return sample.page_bytes > unwind::page_bytes();
    const std::uint64_t place = sample.address / (512 * unwind::page_bytes());
    const std::uint64_t last = std::exchange(last_place_, place);
    const std::uint64_t step = std::max(place, last) - std::min(place, last);
    return step <= sample.period && 8 * step >= sample.period;
  }

  Event event_for(ThreadLabel thread, Stack stack, const perf::Sample& sample) override {
    ++samples_;
    lead_of_huge_ = std::clamp(lead_of_huge_ + (seems_huge(sample) ? 1 : -1), -2, 32);
    return {PageFault{std::move(thread.process), std::move(stack), sample.address,
                      std::max(sample.page_bytes, unwind::page_bytes()), sample.period}};
  }

  [[nodiscard]] Event event_for_lost(std::uint64_t samples) const override {
    return {LostEvents{samples}};
  }

  [[nodiscard]] std::optional<Event> event_for_change(const perf::Record& record) const override {
    using enum MemoryChange::Kind;
    const auto* forked = std::get_if<perf::Forked>(&record.body);
    if (forked != nullptr && forked->pid == forked->tid && follows(forked->parent_pid)) {
      return Event{MemoryChange{forked->parent_pid, kFork}, record.time};
    }
    const auto* renamed = std::get_if<perf::Renamed>(&record.body);
    if (renamed != nullptr && renamed->by_exec && follows(renamed->pid)) {
      return Event{MemoryChange{renamed->pid, kExec}, record.time};
    }
    return std::nullopt;
  }

  std::int64_t all_samples_ = 0;
  int samples_ = 0;       // in the last poll
  int lead_of_huge_ = 0;  // over small pages, of late; a few of those must not lower the rate
  std::uint64_t last_place_ = 0;
};

// With the kernel's faults, pages that `read` fills have a stack too.
std::unique_ptr<Source> start_sampler(ProcessTree& tree, bool starts_at_exec) {
  try {
    return std::make_unique<FaultSampler>(tree, starts_at_exec, true);
  } catch (const Unavailable&) {
    return std::make_unique<FaultSampler>(tree, starts_at_exec, false);
  }
}

// Events on threads cost them at each context switch, even if they never fault. So where that is
// felt and whole CPUs may not be sampled, the events are open only while memory grows.
class SparingSampler final : public Source {
 public:
  SparingSampler(ProcessTree& tree, bool starts_at_exec)
      : tree_(tree), events_(start_sampler(tree, starts_at_exec)), coverage_(events_->coverage()) {}

  void poll(const Sink& sink) override {
    if (events_) events_->poll(sink);
    if (events_ && events_->coverage().samples_whole_cpus) return;
    if (!are_events_worth_it()) return events_.reset();
    try {
      if (!events_) events_ = start_sampler(tree_, false);
    } catch (const Unavailable&) {  // NOLINT(bugprone-empty-catch): the growth is then [unsampled]
    }
  }

  [[nodiscard]] Duration rest() const override { return events_ ? events_->rest() : 40ms; }
  [[nodiscard]] Duration patient_rest() const override {
    return events_ ? events_->patient_rest() : 250ms;
  }
  void sleep(Duration length, const std::stop_token& wake) override {
    events_ ? events_->sleep(length, wake) : Source::sleep(length, wake);
  }
  [[nodiscard]] Coverage coverage() const override { return coverage_; }

 private:
  bool are_events_worth_it() {
    constexpr std::uint64_t kLeastGrowth = 256 << 10;
    const auto now = Clock::now();
    const bool was_high = now < high_until_;
    if (switches_.is_high()) high_until_ = now + 1min;  // load comes in bursts
    if (now >= high_until_) return true;
    if (was_high && now < read_at_ + pace_.rest()) return now < open_until_;
    std::uint64_t bytes = 0;
    pace_.measure([&] {
      for (const auto& live : tree_.live_members()) {
        const auto counts = MemoryCounts::of(*live.process).value_or(MemoryCounts{});
        bytes += counts.resident.anonymous + counts.resident.shared + counts.hugetlb_bytes;
      }
    });
    read_at_ = now;
    if (!was_high) open_until_ = std::max(open_until_, now + 200ms);
    const bool has_grown = was_high && bytes >= mark_ + kLeastGrowth;
    if (has_grown) open_until_ = now + 5s;
    // An old mark would hide a leak that follows a release, and add up a healthy server's creep.
    if (has_grown || !was_high || now - marked_at_ > 1min) {
      mark_ = bytes;
      marked_at_ = now;
    }
    return now < open_until_;
  }

  ProcessTree& tree_;
  std::unique_ptr<Source> events_;
  Coverage coverage_;
  SwitchRate switches_{tree_};
  Pace pace_{500};
  std::uint64_t mark_ = 0;  // what growth is measured from
  Clock::time_point marked_at_;
  Clock::time_point read_at_;
  Clock::time_point open_until_;
  Clock::time_point high_until_;
};

}  // namespace

Wants page_faults(std::shared_ptr<Session> session, bool starts_at_exec) {
  return {.name = "sample-faults",
          .settings = starts_at_exec ? "at exec" : "",
          .start = [session = std::move(session), starts_at_exec] {
            return std::make_unique<SparingSampler>(session->tree(), starts_at_exec);
          }};
}

}  // namespace profpack
