// A thread that never sleeps, moves no data, and never leaves one small loop.
#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "live_findings.h"
#include "stacks.h"
#include "units.h"

namespace profpack {
namespace {

constexpr Duration kShortestWindow = 500ms;
constexpr std::int64_t kLeastSamples = 20;
constexpr std::uint64_t kPlaceBytes = 256;
constexpr std::size_t kMostPlaces = 8;  // a loop around a clock call has about five
constexpr double kShareInLoop = 0.97;

// The user-space part of a stack, with its leaf taken loosely.
std::vector<Frame> place_of(const Stack& stack) {
  const auto first = std::ranges::find_if(stack.frames, [](const Frame& frame) {
    return frame.module->kind != Module::Kind::kKernel &&
           frame.module->kind != Module::Kind::kProbe;
  });
  std::vector<Frame> place{first, stack.frames.end()};
  if (!place.empty()) place.front().address /= kPlaceBytes;
  return place;
}

struct Loop {
  std::int64_t samples = 0;
  Stack commonest;
};

std::optional<Loop> loop_of(const std::vector<const RawSample*>& samples) {
  std::map<std::vector<Frame>, std::int64_t> places;
  std::map<Stack, std::int64_t> stacks;
  std::int64_t total = 0;
  for (const RawSample* sample : samples) {
    std::vector<Frame> place = place_of(sample->stack);
    if (place.empty()) continue;
    const auto& frames = sample->stack.frames;
    stacks[{{frames.end() - std::ssize(place), frames.end()}, sample->stack.root}] +=
        sample->values[0];
    places[std::move(place)] += sample->values[0];
    total += sample->values[0];
  }
  if (total < kLeastSamples) return std::nullopt;
  std::vector<std::int64_t> counts;
  counts.reserve(places.size());
  for (const auto& [place, count] : places) counts.push_back(count);
  std::ranges::sort(counts, std::greater{});
  // A few samples would fit in a few places whatever the thread did.
  counts.resize(std::min({counts.size(), kMostPlaces, static_cast<std::size_t>(total / 5)}));
  if (static_cast<double>(std::reduce(counts.begin(), counts.end())) <
      kShareInLoop * static_cast<double>(total)) {
    return std::nullopt;
  }
  return Loop{total, std::ranges::max_element(stacks, {}, [](const auto& entry) {
                       return entry.second;
                     })->first};
}

// On a busy host a spinner gets little CPU time, so what counts is that it always wants it.
// To the kernel, each of profpack's own stops is a sleep too.
bool never_rests(const Runner& runner, std::uint64_t stops) {
  constexpr std::uint64_t kStraySleeps = 2;
  if (runner.length < kShortestWindow || runner.bytes_moved > 0) return false;
  return runner.sleeps <= kStraySleeps ||
         (runner.sleeps <= kStraySleeps + stops && runner.runnable > runner.length * 3 / 4);
}

}  // namespace

void find_spinning_threads(const Inquiry& inquiry) {
  const RawProfile* cpu = inquiry.capture.profile("cpu");
  if (cpu == nullptr) return;
  std::map<std::string, std::vector<const RawSample*>> by_tid;
  for (const RawSample& sample : cpu->samples) {
    const auto tid = std::ranges::find(sample.labels, "tid", &Label::key);
    if (tid != sample.labels.end()) by_tid[std::get<std::string>(tid->value)].push_back(&sample);
  }
  for (const Runner& runner : inquiry.seen.window.runners) {
    if (!never_rests(runner, inquiry.capture.stops.count)) continue;
    const auto loop = loop_of(by_tid[std::to_string(runner.label.tid)]);
    if (!loop) continue;
    const StackLines stack = inquiry.lines(loop->commonest);
    add_evidence(
        inquiry.report(
            "spinning_thread", Severity::kWarning, runner.label.process,
            fmt::format("spinning thread: {} never slept in {}, and stayed in one small loop in {}",
                        name_of(runner.label), about_duration(runner.length), site_of(stack))),
        fmt::format("it used {} of a core, read and wrote nothing, and gave {}; the commonest is",
                    share_text(static_cast<double>(runner.on_cpu.count()),
                               static_cast<double>(runner.length.count())),
                    counted(loop->samples, "sample")),
        stack);
  }
}

}  // namespace profpack
