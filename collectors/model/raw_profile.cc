#include "collectors/model/raw_profile.h"

#include <algorithm>

namespace profpack {

void RawProfile::forget(const std::set<pid_t>& pids) {
  std::erase_if(samples, [&](const RawSample& sample) { return pids.contains(sample.pid()); });
  if (baseline) baseline->forget(pids);
  if (trace)
    std::erase_if(trace->processes, [&](const auto& one) { return pids.contains(one.first); });
}

void add_gap(RawProfile& profile, Obstacle gap) {
  if (std::ranges::count(profile.gaps, gap) == 0) profile.gaps.push_back(std::move(gap));
}

std::vector<Label> labels_of(const RawSample& sample) {
  const ThreadLabel& owner = sample.owner;
  std::vector<Label> labels{{"pid", std::to_string(sample.pid())}, {"process", owner.process.name}};
  if (owner.tid != 0) {
    labels.insert(labels.end(), {{"tid", std::to_string(owner.tid)}, {"thread", owner.name}});
  }
  labels.insert(labels.end(), sample.labels.begin(), sample.labels.end());
  return labels;
}

}  // namespace profpack
