// `--inject` for a whole target: gives each process the probe, and keeps it sampling.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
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

  // Each of these processes gets the probe, unless it has one. Returns why some did not.
  Refusals reach(std::span<const ProcessTree::LiveMember> processes, ThreadStopper& stopper,
                 const std::stop_token& stop);

  // Renews the leases, also those that children inherit, and gives them up at `stop`.
  void keep_until(const std::stop_token& stop);

 private:
  // False if it has no probe.
  bool adopt(const ProcessTree::LiveMember& live);

  std::shared_ptr<ProcessTree> tree_;
  InjectSettings settings_;
  std::mutex mutex_;
  std::map<std::shared_ptr<Member>, std::unique_ptr<Lease>> leases_;  // null for a preloaded probe
};

}  // namespace profpack
