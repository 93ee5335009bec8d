#include "collectors/history/history.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "collectors/base/units.h"

namespace profpack {
namespace {

using Entry = History::Entry;
using Step = History::Step;

// Each becomes a sample of the profile, which takes several times more memory than it does here.
constexpr std::size_t kMostEntries = 200'000;
constexpr std::size_t kMostGaps = 8;
constexpr std::int64_t kFewestSteps = 8;  // that a coarse history has
constexpr std::int64_t kSecondsPerSweep = 4;

void sum_equal(std::vector<Entry>& entries) {
  const auto key = [](const Entry& entry) {
    return std::pair{entry.owner.get(), entry.stack.get()};
  };
  std::ranges::sort(entries, {}, key);
  std::vector<Entry> sums;
  for (Entry& entry : entries) {
    if (!sums.empty() && key(sums.back()) == key(entry)) {
      sums.back().time += entry.time;
    } else {
      sums.push_back(std::move(entry));
    }
  }
  sums.shrink_to_fit();
  entries = std::move(sums);
}

// One sample of work tells more than a second of sleep.
Duration weight_of(const Entry& entry) { return entry.time * (entry.owner->is_busy ? 200 : 1); }

void note_gap(auto& gaps, const Obstacle& gap, std::int64_t second) {
  std::erase_if(gaps, [&](const auto& known) { return known.first == gap; });
  if (gaps.size() == kMostGaps) gaps.erase(gaps.begin());
  gaps.emplace_back(gap, second);
}

void append_to(auto& steps, Step step) {
  if (!steps.empty() && step.start < steps.back().end) return steps.back().append(step);
  steps.push_back(std::move(step));
}

}  // namespace

Unavailable no_history_yet() { return {"its history has not begun yet", "ask again in a second"}; }

Obstacle history_withheld() {
  return {"the history is withheld where a process was not known to be one that you may ask about",
          "ask as root"};
}

void History::Step::append(const Step& later) {
  end = std::max(end, later.end);
  readings.append(later.readings);
  of_root = of_root.and_also(later.of_root);
  of_all = of_all.and_also(later.of_all);
  entries.insert(entries.end(), later.entries.begin(), later.entries.end());
  sum_equal(entries);
}

std::size_t History::bytes_behind(const Owner& owner) {
  constexpr std::size_t kAllocationsBytes = 64;
  return kAllocationsBytes + owner.labels.capacity() * sizeof(Label);
}

Step History::intern(const RawStep& raw) {
  Step step{raw.second, raw.second + 1, raw.readings, raw.audience_of(root_), raw.audience_of(0)};
  KeptStacks::Copies copies;
  std::map<Stack, std::shared_ptr<const KeptStack>> kept;
  for (const RawSample& sample : raw.samples) {
    auto& stack = kept[sample.stack];
    if (!stack) stack = stacks_.keep(sample.stack, copies);
    const bool is_running = cpu_in(sample) > 0ns;
    step.entries.push_back({owners_.get({sample.owner, sample.labels, raw.audience_of(sample.pid()),
                                         is_running, sample.values[1] > 0}),
                            stack, Duration{sample.values[0]}});
  }
  sum_equal(step.entries);
  return step;
}

void History::add(const RawStep& raw) {
  const std::scoped_lock lock{mutex_};
  const std::size_t in_last = steps_.empty() ? 0 : steps_.back().entries.size();
  const std::size_t count = steps_.size();
  append_to(steps_, intern(raw));
  entries_ += steps_.back().entries.size() - (steps_.size() == count ? in_last : 0);
  for (const Obstacle& gap : raw.gaps) note_gap(gaps_, gap, raw.second);

  for (; steps_.front().end <= steps_.back().end - limits_.age / 1s; steps_.pop_front()) {
    entries_ -= steps_.front().entries.size();
  }
  if (raw.second % kSecondsPerSweep == 0 || is_over_limits()) sweep();
  if (is_over_limits() && hold_.use_count() == 1) shrink();
}

// The time of the lighter stacks stays, with its process and its state.
void History::thin_out(Step& step, std::size_t kept) {
  std::ranges::sort(step.entries, std::greater{}, weight_of);
  for (Entry& entry : step.entries | std::views::drop(kept)) {
    Owner owner = *entry.owner;
    owner.thread = {owner.thread.process};
    entry = {owners_.get(std::move(owner)), stacks_.made_up(StackRoot::kLost), entry.time};
  }
  sum_equal(step.entries);
}

// Joins some of the pairs that give the shortest steps, the oldest first. The newest step stays.
bool History::join_shortest() {
  const auto joined_length = [&](std::size_t at) { return steps_[at + 1].end - steps_[at].start; };
  std::int64_t shortest = std::max<std::int64_t>(2, limits_.age / 1s / kFewestSteps);
  for (std::size_t at = 0; at + 2 < steps_.size(); ++at) {
    shortest = std::min(shortest, joined_length(at));
  }
  const std::size_t most_joins = 1 + steps_.size() / 8;
  std::deque<Step> steps;
  for (std::size_t at = 0; at < steps_.size(); ++at) {
    const bool joins =
        at - steps.size() < most_joins && at + 2 < steps_.size() && joined_length(at) == shortest;
    Step& step = steps.emplace_back(std::move(steps_[at]));
    if (!joins) continue;
    const std::size_t kept = std::max(step.entries.size(), steps_[++at].entries.size());
    step.append(steps_[at]);
    thin_out(step, kept);
  }
  return std::exchange(steps_, std::move(steps)).size() > steps_.size();
}

void History::shrink() {
  const auto note = [&](std::string_view what) {
    note_gap(gaps_,
             {fmt::format("to stay within {} and {} samples, the history {}",
                          exact_size(limits_.bytes), kMostEntries, what),
              "raise --history-size, or shorten --history"},
             steps_.back().start);
  };
  for (std::size_t kept = steps_.back().entries.size(); is_over_limits() && kept > 0; sweep()) {
    if (join_shortest()) {
      note("has joined seconds into longer steps, whose lightest stacks are [lost]");
    } else if (steps_.size() > 1) {
      steps_.pop_front();
      note("is shorter than was asked for");
    } else {
      thin_out(steps_.back(), kept /= 2);
      note("has only its heaviest stacks");
    }
    entries_ = 0;
    for (const Step& step : steps_) entries_ += step.entries.size();
  }
}

void History::sweep() {
  owners_.sweep();
  stacks_.sweep();
}

std::size_t History::used_bytes() const {
  return steps_.size() * sizeof(Step) + entries_ * sizeof(Entry) + owners_.bytes() +
         stacks_.bytes();
}

bool History::is_over_limits() const {
  return used_bytes() > limits_.bytes || entries_ > kMostEntries;
}

std::size_t History::bytes() const {
  const std::scoped_lock lock{mutex_};
  return used_bytes();
}

History::Copy History::copy(std::span<const RawStep> open) {
  const std::scoped_lock lock{mutex_};
  Copy copy{root_, {steps_.begin(), steps_.end()}, gaps_, hold_};
  for (const RawStep& raw : open) {
    append_to(copy.steps, intern(raw));
    for (const Obstacle& gap : raw.gaps) note_gap(copy.gaps, gap, raw.second);
  }
  // The last second has only begun, so it does not count towards the age.
  const std::int64_t oldest = copy.steps.empty() ? 0 : copy.steps.back().start - limits_.age / 1s;
  std::erase_if(copy.steps, [&](const Step& step) { return step.end <= oldest; });
  return copy;
}

void History::note_audiences(const std::map<pid_t, Audience>& audiences) {
  constexpr Duration kKeptAfterEnd = 30s;  // longer than the ledger keeps its pages
  const std::scoped_lock lock{mutex_};
  const auto now = Clock::now();
  for (const auto& [pid, audience] : audiences) {
    auto& known = audiences_.try_emplace(pid, audience, now).first->second;
    known = {known.first.and_also(audience), now};
    known.first.is_public |= pid == root_;
  }
  std::erase_if(audiences_,
                [&](const auto& one) { return now - one.second.second > kKeptAfterEnd; });
}

RawProfile History::visible_part(RawProfile resident, const HistoryFilter& may_see) const {
  const std::scoped_lock lock{mutex_};
  std::set<pid_t> hidden;
  for (const auto& [pid, check] : resident.resident_checks) {
    const auto known = audiences_.find(pid);
    const Audience audience = known != audiences_.end() ? known->second.first : Audience{};
    if (!may_see(pid, audience)) hidden.insert(pid);
    if (known != audiences_.end() && !may_see(root_, audience))
      add_gap(resident, history_withheld());
  }
  resident.forget(hidden);
  return resident;
}

std::uint64_t History::resident_bytes_in(const TreeUsage& usage) {
  const std::scoped_lock lock{mutex_};
  const auto root =
      std::ranges::find(usage.processes, root_, [](auto& one) { return one.label.pid; });
  const bool has_root = root != usage.processes.end();
  std::uint64_t sum = has_root ? root->resident_bytes : 0;
  std::map<pid_t, std::uint64_t> inherited;
  for (const TreeUsage::Process& process : usage.processes) {
    const pid_t pid = process.label.pid;
    if (pid == root_) continue;
    // Shared memory and files would count once for each worker that touches them.
    std::uint64_t own = process.anonymous_bytes;
    if (process.is_fork) {
      const std::uint64_t at_most = std::min(own, has_root ? root->anonymous_bytes : own);
      inherited[pid] = std::min(own, inherited_bytes_.try_emplace(pid, at_most).first->second);
      own -= inherited[pid];
    }
    sum += own;
  }
  inherited_bytes_ = std::move(inherited);
  return sum;
}

}  // namespace profpack
