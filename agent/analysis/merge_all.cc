#include "agent/analysis/merge_all.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <future>
#include <numeric>
#include <ranges>

#include "agent/analysis/deduplicator.h"
#include "agent/analysis/merger.h"
#include "agent/report/facts.h"
#include "agent/store/store_request.h"

namespace profpack {
namespace {

struct ReadResult {
  Input input;
  std::string problem;  // empty if it is whole
};

ReadResult read_whole(const ListedBundle& bundle) {
  try {
    Input input = bundle.read();
    if (input.damage.empty()) return {std::move(input)};
    return {.problem = "it is damaged: " + damage_text(input)};
  } catch (const StoreError& error) {
    if (is_outage(error)) throw;  // skipping would silently drop healthy bundles
    return {.problem = error.what()};
  } catch (const std::runtime_error& error) {
    return {.problem = error.what()};
  }
}

// Reading runs a few bundles ahead, and `take` gets them in order.
void read_each(const std::vector<ListedBundle>& bundles, const std::vector<std::size_t>& numbers,
               const std::function<void(std::size_t, ReadResult)>& take) {
  const std::size_t ahead = std::clamp(std::thread::hardware_concurrency(), 4U, 16U);
  std::deque<std::future<ReadResult>> coming;
  std::size_t started = 0;
  for (const std::size_t number : numbers) {
    for (; started < numbers.size() && coming.size() < ahead; ++started) {
      coming.push_back(
          std::async(std::launch::async, read_whole, std::cref(bundles[numbers[started]])));
    }
    ReadResult result = coming.front().get();
    coming.pop_front();
    take(number, std::move(result));
  }
}

std::int64_t time_of(const Contents& contents) {
  std::int64_t latest = 0;
  for (const auto& [name, stored] : contents.profiles) {
    if (stored.message) latest = std::max(latest, stored.message->time_nanos());
  }
  return latest;
}

// One pass over the bundles.
class Pass {
 public:
  Pass(const std::vector<ListedBundle>& bundles, const Selector& selector, Repeats repeats)
      : bundles_(bundles), selector_(selector), repeats_(repeats) {}

  // `times` starts as guesses from the file names, and ends as the true times. False if the guesses
  // gave a wrong order, so that a second pass is needed.
  bool run(std::vector<std::int64_t>& times, const MergeListener& listener) {
    std::vector<std::size_t> numbers(bundles_.size());
    std::iota(numbers.begin(), numbers.end(), 0);
    if (repeats_ != Repeats::kSum) {
      std::ranges::stable_sort(numbers, std::greater{},
                               [&](std::size_t one) { return times[one]; });
    }
    std::size_t read = 0;
    read_each(bundles_, numbers, [&](std::size_t number, ReadResult result) {
      listener.on_progress(++read, numbers.size());
      if (result.problem.empty()) {
        times[number] = time_of(result.input.contents);
        take(number, std::move(result.input));
      } else {
        listener.on_skip(bundles_[number].name, result.problem);
        merger_.skip(bundles_[number].name, result.problem);
        has_skipped_ = true;
      }
    });
    return is_in_order_;
  }

  Merged finish() && {
    if (merger_.added() == 0) {
      throw std::runtime_error{
          has_skipped_ ? "no input is whole; profpack show yields what there is in each"
                       : "no bundle is selected; check the place, and --since, --until and --tag"};
    }
    const Deduplicator::ProcessCounts counts = deduplicator_.counts(selector_.since);
    const bool is_span = repeats_ == Repeats::kSpan && counts.repeated > 0;
    if (is_span) subtract_baselines();
    const bool is_complete = merger_.is_complete();
    Merged merged{std::move(merger_).finish(), is_complete};
    add_notes(counts, is_span, merged.contents.manifest);
    return merged;
  }

 private:
  void add_notes(const Deduplicator::ProcessCounts& counts, bool is_span,
                 manifest::Manifest& manifest) const {
    if (counts.repeated > 0) {
      manifest.add_notes(fmt::format(
          "for {} in several bundles, windows are added up, and {}",
          counted(counts.repeated, "process"),
          is_span ? "allocations and waits count from each process's first bundle to its last; the "
                    "live heap and the threads are its last bundle's"
                  : "every other profile is the last bundle's"));
    }
    if (repeats_ == Repeats::kSpan && counts.without_span > 0) {
      manifest.add_notes(fmt::format("for {} in one bundle only, allocations and waits {}",
                                     counted(counts.without_span, "process"),
                                     is_span ? "are left out; --repeats last has them"
                                             : "count from the start, which is before the range"));
    }
    if (counts.replaced > 0) {
      manifest.add_notes(fmt::format(
          "the live heap and the threads include {} that a namesake on the same host came after",
          counted(counts.replaced, "process")));
    }
    if (copies_ > 0) {
      manifest.add_notes(
          fmt::format("left out as a copy or an earlier merge: {}", counted(copies_, "file")));
    }
  }

  // A copy or an earlier merge in the same folder would make bundles count twice.
  bool is_copy(const manifest::Manifest& manifest) {
    std::string checksums;
    for (const manifest::Profile& entry : manifest.profiles()) checksums += entry.sha256();
    return !manifest.sources().empty() ||
           (!checksums.empty() && !checksums_.insert(sha256(checksums)).second);
  }

  void take(std::size_t number, Input input) {
    if (!selector_.admits(input.contents.manifest)) return;
    if (bundles_[number].is_found && bundles_.size() > 1 && is_copy(input.contents.manifest)) {
      ++copies_;
      return;
    }
    const bool is_deduplicated = repeats_ != Repeats::kSum;
    if (is_deduplicated) is_in_order_ &= deduplicator_.remove_superseded(number, input.contents);
    merger_.add(std::move(input), is_deduplicated);
  }

  void subtract_baselines() {
    const auto baselines = deduplicator_.baselines(selector_.since);
    const auto numbers = std::views::keys(baselines);
    read_each(bundles_, {numbers.begin(), numbers.end()},
              [&](std::size_t number, ReadResult result) {
                if (!result.problem.empty()) {
                  throw std::runtime_error{fmt::format("{} could be read once, but not again: {}",
                                                       bundles_[number].name, result.problem)};
                }
                Deduplicator::negate(result.input.contents, baselines.at(number));
                merger_.add_baseline(std::move(result.input.contents));
              });
  }

  const std::vector<ListedBundle>& bundles_;
  const Selector& selector_;
  Repeats repeats_;
  Merger merger_;
  Deduplicator deduplicator_;
  std::set<std::string> checksums_;
  std::size_t copies_ = 0;
  bool is_in_order_ = true;
  bool has_skipped_ = false;
};

}  // namespace

Merged merge_all(std::vector<ListedBundle> bundles, const Selector& selector, Repeats repeats,
                 const MergeListener& listener) {
  std::vector<std::int64_t> times;
  times.reserve(bundles.size());
  for (ListedBundle& bundle : bundles) {
    times.push_back(
        std::chrono::nanoseconds{bundle.time.value_or(Moment{}).time_since_epoch()}.count());
    // A pipe can be read only once.
    if (bundle.is_stream) {
      bundle.read = [kept = std::async(std::launch::deferred, bundle.read).share()] {
        return kept.get();
      };
    }
  }
  if (Pass first{bundles, selector, repeats}; first.run(times, listener)) {
    return std::move(first).finish();
  }
  Pass second{bundles, selector, repeats};
  second.run(times, {[](const std::string&, const std::string&) {}, listener.on_progress});
  return std::move(second).finish();
}

}  // namespace profpack
