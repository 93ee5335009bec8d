// collectors/feed: the events that a target yields, and the sources that publish them.
#pragma once

#include <optional>

#include "collectors/feed/feed.h"
#include "collectors/target/process_search.h"
#include "collectors/target/process_tree.h"

namespace profpack {

// What overlapping captures of one target share: its processes, and its feed. Thread-safe.
class Session {
 public:
  explicit Session(Selection selection, ProcessTree::Options options = {})
      : tree_(std::move(selection.root), with_cgroup(std::move(options), selection.cgroup)) {}

  [[nodiscard]] ProcessTree& tree() { return tree_; }
  [[nodiscard]] Feed& feed() { return feed_; }

  // Under `run`, set before the command starts, since it may end before it can be looked at.
  std::optional<Obstacle> why_command_is_unfit;

 private:
  static ProcessTree::Options with_cgroup(ProcessTree::Options options, const std::string& cgroup) {
    if (!cgroup.empty()) {
      options.also_includes = [cgroup](const Process& each) { return is_in_cgroup(each, cgroup); };
    }
    return options;
  }

  ProcessTree tree_;
  Feed feed_;
};

}  // namespace profpack
