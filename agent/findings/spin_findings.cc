// A thread that never sleeps, moves no data, and never leaves one small loop.
#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <ranges>

#include "agent/findings/live_findings.h"
#include "agent/report/stacks.h"
#include "collectors/base/units.h"

namespace profpack {
namespace {

constexpr Duration kShortestWindow = 500ms;
constexpr std::int64_t kLeastSamples = 20;
constexpr std::uint64_t kPlaceBytes = 256;
constexpr std::size_t kMostPlaces = 8;  // a loop around a clock call has about five
// A thread that polls is only ever at a few instructions. One that hashes or compresses is not.
constexpr std::size_t kMostInstructions = 8;
constexpr double kShareInLoop = 0.97;

using StackCounts = std::map<Stack, std::int64_t>;

struct Samples {
  StackCounts user_stacks;
  std::int64_t count = 0;

  void add(const RawSample& sample) {
    const auto& frames = sample.stack.frames;
    const auto first = std::ranges::find_if(frames, [](const Frame& frame) {
      return frame.module->kind != Module::Kind::kKernel &&
             frame.module->kind != Module::Kind::kProbe;
    });
    if (first == frames.end()) return;
    user_stacks[{{first, frames.end()}, sample.stack.root}] += sample.values[0];
    count += sample.values[0];
  }

  // Whether nearly all have one of `most` stacks, if leaves within `place_bytes` count as the same.
  [[nodiscard]] bool fit_in(std::size_t most, std::uint64_t place_bytes) const {
    std::map<std::vector<Frame>, std::int64_t> places;
    for (const auto& [stack, times] : user_stacks) {
      std::vector<Frame> place = stack.frames;
      place.front().address /= place_bytes;
      places[std::move(place)] += times;
    }
    const auto tallies = std::views::values(places);
    std::vector<std::int64_t> counts{tallies.begin(), tallies.end()};
    std::ranges::sort(counts, std::greater{});
    // Allow one place for every five samples, or a thread with few samples would always fit.
    counts.resize(std::min({counts.size(), most, static_cast<std::size_t>(count / 5)}));
    return static_cast<double>(std::reduce(counts.begin(), counts.end())) >=
           kShareInLoop * static_cast<double>(count);
  }

  [[nodiscard]] const Stack& commonest() const {
    return std::ranges::max_element(user_stacks, {}, &StackCounts::value_type::second)->first;
  }
};

// On a busy host a spinner gets little CPU time, so what counts is that it always wants it.
// To the kernel, each of profpack's own stops is a sleep too.
bool never_rests(const Runner& runner, std::uint64_t stops) {
  constexpr std::uint64_t kStraySleeps = 2;
  if (runner.length < kShortestWindow || runner.bytes_moved > 0) return false;
  return runner.sleeps <= kStraySleeps ||
         (runner.sleeps <= kStraySleeps + stops && runner.runnable > runner.length * 3 / 4);
}

void report_loop(const RuleContext& context, const Runner& runner, const Samples& samples) {
  const StackLines stack = context.lines(samples.commonest());
  const std::string facts =
      fmt::format("{} never slept in {}, and stayed in one small loop in {}", name_of(runner.label),
                  about_duration(runner.length), kFunction);
  const ProcessLabel& process = runner.label.process;
  manifest::Finding& finding =
      samples.fit_in(kMostInstructions, 1)
          ? context.report("spinning_thread", Severity::kWarning, process,
                           "spinning thread: " + facts)
          : context.report("busy_loop", Severity::kInfo, process,
                           "busy thread: " + facts + "; it may be computing, or spinning");
  add_evidence(
      set_function(finding, site_of(stack)),
      fmt::format("it used {} of a core, read and wrote nothing, and gave {}; the commonest is",
                  share_text(static_cast<double>(runner.on_cpu.count()),
                             static_cast<double>(runner.length.count())),
                  counted(samples.count, "sample")),
      stack);
}

}  // namespace

void find_spinning_threads(const RuleContext& context) {
  const RawProfile* cpu = profile_named(context.outcomes, "cpu");
  if (cpu == nullptr) return;
  std::map<pid_t, std::vector<const RawSample*>> by_tid;
  for (const RawSample& sample : cpu->samples) by_tid[sample.owner.tid].push_back(&sample);
  for (const Runner& runner : context.seen.window.runners) {
    if (!never_rests(runner, context.stops)) continue;
    Samples samples;
    for (const RawSample* sample : by_tid[runner.label.tid]) samples.add(*sample);
    if (samples.count >= kLeastSamples && samples.fit_in(kMostPlaces, kPlaceBytes)) {
      report_loop(context, runner, samples);
    }
  }
}

}  // namespace profpack
