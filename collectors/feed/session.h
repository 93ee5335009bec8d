#pragma once

#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "collectors/feed/cpu_source.h"
#include "collectors/target/process_search.h"
#include "collectors/target/process_tree.h"

namespace profpack {

// What overlapping captures of one target share: its processes, and one sampler for each setting.
// Thread-safe.
class Session {
 public:
  explicit Session(Selection selection, ProcessTree::Options options = {});

  [[nodiscard]] ProcessTree& tree() { return tree_; }

  // A sampler that yields the samples from now on, and must not outlive the session. The stops
  // that a shared sampler makes are counted by the `stopper` of the capture that started it.
  std::unique_ptr<CpuSampler> join_sampler(const CpuSettings& settings,
                                           std::shared_ptr<ThreadStopper> stopper);

  // Starts such a sampler for the session's whole life. Each window then begins with the samples
  // that came after the last one, so windows must not overlap.
  void sample_without_gaps(const CpuSettings& settings, std::shared_ptr<ThreadStopper> stopper);

  // The frames of the samples since the last call. They are kept only from the first call on.
  std::set<Frame> take_sampled_frames();

  // Under `run`, set before the command starts, since it may end before it can be looked at.
  std::optional<Obstacle> why_command_is_unfit;

 private:
  struct FrameLog {
    std::mutex mutex;
    bool is_kept = false;
    std::set<Frame> frames;
  };
  struct Shared;
  class Subscription;

  ProcessTree tree_;
  FrameLog sampled_;
  std::mutex mutex_;
  std::vector<std::weak_ptr<Shared>> samplers_;
  std::shared_ptr<Shared> lasting_sampler_;
};

}  // namespace profpack
