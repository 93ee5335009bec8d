// This folder is `--inject`: it loads the probe into a running process, on a thread borrowed with
// ptrace. This class does that for each process of a target, and keeps the probes sampling.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <stop_token>

#include "collectors/inject/lease.h"
#include "collectors/linux/thread_stop.h"
#include "collectors/target/process_tree.h"

namespace profpack {

using Refusals = std::map<pid_t, Obstacle>;

// Thread-safe.
class Injection {
 public:
  Injection(std::shared_ptr<ProcessTree> tree, const InjectSettings& settings)
      : tree_(std::move(tree)), settings_(settings) {}

  // Loads the probe into each process that has none. Returns why it failed for some.
  Refusals reach(std::span<const ProcessTree::LiveMember> processes, ThreadStopper& stopper,
                 const std::stop_token& stop);

  // Renews the leases, including those that children inherit, and releases them at `stop`.
  void keep_until(const std::stop_token& stop);

 private:
  // Takes a lease on the process's probe, if that was injected. False if it has no probe.
  bool adopt(const ProcessTree::LiveMember& live);

  std::shared_ptr<ProcessTree> tree_;
  InjectSettings settings_;
  std::mutex mutex_;
  std::map<std::shared_ptr<Member>, std::unique_ptr<Lease>> leases_;  // null for a preloaded probe
};

}  // namespace profpack
