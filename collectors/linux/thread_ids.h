#pragma once

#include <map>
#include <memory>
#include <optional>

#include "collectors/view/process_view.h"

namespace profpack {

// Translates thread ids from the target's pid namespace, as the probe and glibc record them
// (inner), to the agent's (outer).
class ThreadIds {
 public:
  explicit ThreadIds(std::shared_ptr<const ProcessView> process)
      : process_(std::move(process)),
        is_nested_(process_->inner_id(process_->pid()).value_or(process_->pid()) !=
                   process_->pid()) {}

  // The outer id, or empty if the process has no such thread now.
  std::optional<pid_t> live(pid_t inner) {
    const pid_t tid = outer(inner);
    return tid > 0 && process_->inner_id(tid) == inner ? std::optional{tid} : std::nullopt;
  }

  // The outer id. For a thread that ended before it was seen, it returns the inner one.
  pid_t outer(pid_t inner) {
    if (!is_nested_) return inner;
    if (!outer_.contains(inner)) {
      for (const pid_t tid : process_->threads()) {
        if (const auto id = process_->inner_id(tid)) outer_[*id] = tid;
      }
    }
    return outer_.try_emplace(inner, inner).first->second;
  }

 private:
  std::shared_ptr<const ProcessView> process_;
  bool is_nested_;
  std::map<pid_t, pid_t> outer_;
};

}  // namespace profpack
