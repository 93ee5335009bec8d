#include "collectors/model/raw_profile.h"

#include <algorithm>

namespace profpack {

// The hash is short, so only a few states are kept, or all would soon repeat by chance.
void Repetition::add(std::uint8_t registers_hash) {
  constexpr std::size_t kMostStates = 16;
  ++samples_;
  if (std::ranges::count(states_, registers_hash) > 0) {
    ++repeats_;
  } else if (states_.size() < kMostStates) {
    states_.push_back(registers_hash);
  }
}

void RawProfile::forget(const std::set<pid_t>& pids) {
  std::erase_if(samples, [&](const RawSample& sample) { return pids.contains(sample.pid()); });
  for (const pid_t pid : pids) resident_checks.erase(pid);
  if (baseline) baseline->forget(pids);
  if (trace)
    std::erase_if(trace->processes, [&](const auto& one) { return pids.contains(one.first); });
}

void add_gap(RawProfile& profile, Obstacle gap) {
  if (std::ranges::count(profile.gaps, gap) == 0) profile.gaps.push_back(std::move(gap));
}

std::vector<Label> labels_of(const RawSample& sample) {
  const ThreadLabel& owner = sample.owner;
  if (sample.pid() == 0) return sample.labels;
  std::vector<Label> labels{{"pid", std::to_string(sample.pid())}, {"process", owner.process.name}};
  if (owner.tid != 0) {
    labels.insert(labels.end(), {{"tid", std::to_string(owner.tid)}, {"thread", owner.name}});
  }
  labels.insert(labels.end(), sample.labels.begin(), sample.labels.end());
  return labels;
}

}  // namespace profpack
