// Samples page faults, with their addresses and stacks. The kernel adapts the period, so a thread
// that seldom faults has each fault sampled, and one that does nothing else hardly feels it.
#include <fmt/format.h>

#include <algorithm>

#include "collectors/feed/perf_source.h"
#include "collectors/feed/session.h"
#include "collectors/feed/sources.h"

namespace profpack {
namespace {

perf::EventOptions options_for(const FaultSettings& settings, bool with_kernel) {
  constexpr std::size_t kSamplesPerRing = 64;
  const std::size_t stack_bytes = PerfRings::spare_ring_bytes() / kSamplesPerRing;
  return {.period = Duration{1s} / settings.hz,
          .stack_bytes =
              static_cast<std::uint32_t>(std::clamp<std::size_t>(stack_bytes, 8 << 10, 32 << 10)),
          .with_kernel = with_kernel,
          .follows_process = true,
          .starts_at_exec = settings.starts_at_exec,
          .samples_faults = true};
}

class FaultSampler final : public PerfSource {
 public:
  FaultSampler(ProcessTree& tree, const FaultSettings& settings, bool with_kernel)
      : PerfSource(tree, options_for(settings, with_kernel), with_kernel) {}

  [[nodiscard]] Coverage coverage() const override {
    return {.source = options().with_kernel ? "perf" : "perf-user", .blind_spots = blind_spots()};
  }

  [[nodiscard]] Duration rest() const override { return std::min<Duration>(40ms, longest_rest()); }
  [[nodiscard]] Duration patient_rest() const override {
    return std::min<Duration>(samples_ > 0 ? 100ms : 1s, longest_rest());
  }

  // A huge page's fault is rare, weighs 512 small ones and takes far longer than its sample. So
  // while they are the most, nearly each is sampled.
  void poll(const Sink& sink) override {
    constexpr int kFasterForHugePages = 8;
    samples_ = huge_samples_ = 0;
    PerfSource::poll(sink);
    if (samples_ == 0) return;
    const bool is_huge = 2 * huge_samples_ > samples_;
    rings().set_fault_period(options().period / (is_huge ? kFasterForHugePages : 1));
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
    if (seems_huge(sample)) ++huge_samples_;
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

  int samples_ = 0;  // in the last poll
  int huge_samples_ = 0;
  std::uint64_t last_place_ = 0;
};

// With the kernel's faults, pages that `read` fills have a stack too.
std::unique_ptr<Source> start_sampler(ProcessTree& tree, const FaultSettings& settings) {
  try {
    return std::make_unique<FaultSampler>(tree, settings, true);
  } catch (const Unavailable&) {
    return std::make_unique<FaultSampler>(tree, settings, false);
  }
}

}  // namespace

Wants page_faults(std::shared_ptr<Session> session, const FaultSettings& settings) {
  return {.name = "sample-faults",
          .settings = fmt::format("{} {}", settings.hz, settings.starts_at_exec),
          .start = [session = std::move(session), settings] {
            return start_sampler(session->tree(), settings);
          }};
}

}  // namespace profpack
