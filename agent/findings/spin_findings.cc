// A thread that never sleeps, moves no data, and never leaves one small loop: it spins or computes.
#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <ranges>

#include "agent/findings/live_findings.h"
#include "agent/report/stacks.h"
#include "collectors/base/units.h"
#include "collectors/code/loop_code.h"

namespace profpack {
namespace {

constexpr Duration kShortestWindow = 500ms;
constexpr std::int64_t kLeastSamples = 20;
constexpr std::uint64_t kPlaceBytes = 256;
constexpr std::size_t kMostPlaces = 8;  // a loop around a clock call has about five
constexpr double kShareInLoop = 0.97;
constexpr double kShareRepeated = 0.7;  // the first sample of each state is no repeat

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

  // Whether nearly all have one of a few stacks, if leaves near each other count as the same.
  [[nodiscard]] bool are_in_one_loop() const {
    std::map<std::vector<Frame>, std::int64_t> places;
    for (const auto& [stack, times] : user_stacks) {
      std::vector<Frame> place = stack.frames;
      place.front().address /= kPlaceBytes;
      places[std::move(place)] += times;
    }
    const auto tallies = std::views::values(places);
    std::vector<std::int64_t> counts{tallies.begin(), tallies.end()};
    std::ranges::sort(counts, std::greater{});
    // Allow one place for every five samples, or a thread with few samples would always fit.
    counts.resize(std::min({counts.size(), kMostPlaces, static_cast<std::size_t>(count / 5)}));
    return static_cast<double>(std::reduce(counts.begin(), counts.end())) >=
           kShareInLoop * static_cast<double>(count);
  }

  // Whether most are in code that has this property.
  [[nodiscard]] bool mostly(bool LoopCode::* property) const {
    std::int64_t found = 0;
    for (const auto& [stack, times] : user_stacks) {
      const auto& [module, address] = stack.frames.front();
      if (module->image && loop_code_at(*module->image, address - module->bias).*property) {
        found += times;
      }
    }
    return 2 * found > count;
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

// A spin changes nothing, or else says what it is, as one that counts its turns does.
std::string_view sign_of_spin(const Samples& samples, const RawProfile& cpu, pid_t tid) {
  if (samples.mostly(&LoopCode::pauses)) return "its loop has the instruction that marks a spin";
  const auto repetition = cpu.repetition.find(tid);
  const bool stands_still = repetition != cpu.repetition.end() &&
                            repetition->second.share() >= kShareRepeated &&
                            !samples.mostly(&LoopCode::has_hidden_state);
  return stands_still ? "its registers did not change" : "";
}

void report_loop(const RuleContext& context, const Runner& runner, const Samples& samples,
                 std::string_view sign_of_spin) {
  const StackLines stack = context.lines(samples.commonest());
  const std::string facts =
      fmt::format("{} never slept in {}, and stayed in one small loop in {}", name_of(runner.label),
                  about_duration(runner.length), kFunction);
  const ProcessLabel& process = runner.label.process;
  manifest::Finding& finding =
      !sign_of_spin.empty()
          ? context.report("spinning_thread", Severity::kWarning, process,
                           fmt::format("spinning thread: {}; {}", facts, sign_of_spin))
          : context.report("busy_loop", Severity::kInfo, process,
                           "busy thread: " + facts + "; nothing shows that it spins");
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
    if (samples.count >= kLeastSamples && samples.are_in_one_loop()) {
      report_loop(context, runner, samples, sign_of_spin(samples, *cpu, runner.label.tid));
    }
  }
}

}  // namespace profpack
