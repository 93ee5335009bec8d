// The wall profile: all of each thread's time in the window, running or waiting.
#include "collectors/model/wall.h"

#include <algorithm>

#include "collectors/profiles/collector.h"
#include "collectors/profiles/wall_ledger.h"

namespace profpack {
namespace {

constexpr Duration kLastPollPatience = 5s;

// Whoever skips the cpu profile does not want its sampler either.
bool wants_cpu_samples(const Request& request) {
  return request.names_collectors || std::ranges::any_of(request.collectors, [](const auto* kind) {
           return kind->needs == ProfileKind::Needs::kCpuSource &&
                  kind->span == ProfileKind::Span::kCpuWindow;
         });
}

class WallCollector final : public Collector {
 public:
  explicit WallCollector(const Context& given) : Collector(given) {
    if (context.tree().root().has_ended()) {
      throw Unavailable{"the process has exited", "use profpack capture while it runs"};
    }
    if (wants_cpu_samples(context.request)) sample_cpu();
    polls_.start(context.wall_times());
  }

  [[nodiscard]] Duration window() const override { return context.request.cpu_window; }

  RawProfile finish(Snapshot& /*after*/) override {
    const Coverage coverage = drain();
    profile_.samples = ledger_.samples(coverage.sees_kernel_time);
    profile_.shape.duration = ledger_.length();
    profile_.lost = ledger_.lost();
    if (!is_readable_) add_gap(profile_, no_right_to_read_stacks());
    if (profile_.lost > 0) {
      add_gap(profile_,
              {"there are more threads or stacks than can be kept", "take a shorter window"});
    }
    if (const auto& early_end = context.window->early_end) add_gap(profile_, *early_end);
    return std::move(profile_);
  }

 private:
  void sample_cpu() try {
    const Wants wants = cpu_samples(context.session, context.stopper, context.request.cpu);
    // Only a command must wait for the sampler, which has to be ready for its exec.
    if (context.is_command()) {
      cpu_events_.start(wants);
    } else {
      cpu_events_.add(wants);
    }
  } catch (const Unavailable& error) {
    note_no_cpu_samples(error.obstacle());
  }

  void fold(const Event& event) {
    const std::scoped_lock lock{mutex_};
    ledger_.fold(event);
    if (const auto* times = event.as<WallTimes>()) is_readable_ &= times->is_readable;
  }

  // A source hangs for as long as the target's memory lock does, but what it gave before is good.
  Coverage drain() {
    if (polls_.drains_within(kLastPollPatience)) {
      polls_.drain();
    } else {
      add_gap(profile_, {"reading the threads is stuck in the kernel", "capture again"});
    }
    polls_.cancel();
    Coverage coverage;
    try {
      if (cpu_events_.drains_within(kLastPollPatience)) coverage = cpu_events_.drain();
      if (!coverage.has_stacks && coverage.why_not_perf)
        note_no_cpu_samples(*coverage.why_not_perf);
    } catch (const Unavailable& error) {
      note_no_cpu_samples(error.obstacle());
    }
    cpu_events_.cancel();
    return coverage;
  }

  void note_no_cpu_samples(const Obstacle& why) {
    add_gap(profile_, {"running time has no stacks: " + why.reason, why.remedy});
  }

  RawProfile profile_{.shape = {.sample_types = {{std::string{wall::kAllColumn}, "nanoseconds"},
                                                 {std::string{wall::kBusyColumn}, "nanoseconds"}},
                                .period_type = {std::string{wall::kAllColumn}, "nanoseconds"},
                                .default_sample_type = std::string{wall::kAllColumn}},
                      .source = "sampled",
                      .covers = "window",
                      .is_estimate = true};
  std::mutex mutex_;  // the two subscriptions fold on threads of their own
  WallLedger ledger_;
  bool is_readable_ = true;
  // They are apart so that the profile survives the failure of the CPU sampler.
  Subscription cpu_events_ = context.subscribe([this](const Event& event) { fold(event); });
  Subscription polls_ = context.subscribe([this](const Event& event) { fold(event); });
};

}  // namespace

std::unique_ptr<Collector> begin_wall(const Context& context) {
  return std::make_unique<WallCollector>(context);
}

}  // namespace profpack
