#include <algorithm>

#include "collectors/feed/cpu_samplers.h"
#include "collectors/feed/perf_source.h"

namespace profpack {
namespace {

constexpr Duration kLongestRest = 40ms;
constexpr Duration kFastPeriod = 1ms;
constexpr std::uint32_t kFastStackBytes = 16 * 1024;

// A round period would sample periodic work, such as a 100 Hz loop, always at the same phase.
// A step of 1% is too small: preemption and a hypervisor's stolen time can undo it.
Duration out_of_step(Duration period) { return period + period / 23; }

// Other processes would feel a fast rate, and a record of each of their switches.
bool spares_bystanders(const CpuSettings& settings) {
  return settings.period() >= kFastPeriod && !settings.with_switches;
}

class PerfSampler final : public PerfSource {
 public:
  PerfSampler(ProcessTree& tree, const CpuSettings& settings, bool with_kernel)
      : PerfSource(tree,
                   {.period = out_of_step(settings.period()),
                    .stack_bytes =
                        settings.period() < kFastPeriod ? kFastStackBytes : perf::kMaxStackBytes,
                    .with_kernel = with_kernel,
                    .follows_process = true,
                    .starts_at_exec = settings.starts_at_exec,
                    .with_switches = settings.with_switches},
                   with_kernel && spares_bystanders(settings)) {}

  [[nodiscard]] Coverage coverage() const override {
    return {.source = options().with_kernel ? "perf" : "perf-user",
            .sees_kernel_time = options().with_kernel,
            .sees_switches = options().with_switches,
            .counts_stolen_time = true,
            .samples_whole_cpus = is_on_cpus(),
            .blind_spots = blind_spots()};
  }

  // The time in which a busy CPU fills a quarter of the smallest ring.
  [[nodiscard]] Duration rest() const override {
    const auto samples = static_cast<std::int64_t>(samples_per_ring());
    return std::min({options().period * samples / 4, longest_rest(),
                     options().with_switches ? 10ms : kLongestRest});
  }

  [[nodiscard]] Duration patient_rest() const override {
    const auto samples = static_cast<std::int64_t>(samples_per_ring());
    return std::min<Duration>({options().period * samples * 3 / 4, longest_rest(), 250ms});
  }

 private:
  Event event_for(ThreadLabel thread, Stack stack, const perf::Sample& sample) override {
    const std::uint8_t hash = sample.registers ? sample.registers->hash() : 0;
    return {CpuSample{std::move(thread), std::move(stack), options().period, {}, hash}};
  }

  [[nodiscard]] Event event_for_lost(std::uint64_t samples) const override {
    return {CpuSample{{}, {.root = StackRoot::kLost}, options().period * samples}};
  }
};

}  // namespace

std::unique_ptr<Source> start_perf_sampler(const Sampling& sampling, bool with_kernel) {
  return std::make_unique<PerfSampler>(sampling.tree, sampling.settings, with_kernel);
}

}  // namespace profpack
