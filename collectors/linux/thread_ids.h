#pragma once

#include <map>
#include <memory>
#include <optional>

#include "collectors/linux/process.h"

namespace profpack {

// The probe and glibc know a thread by its id in the target's pid namespace, and the agent by
// another.
class ThreadIds {
 public:
  explicit ThreadIds(std::shared_ptr<const Process> process)
      : process_(std::move(process)),
        is_nested_(process_->status().value_or(TaskStatus{.inner_id = process_->pid()}).inner_id !=
                   process_->pid()) {}

  // Empty unless it is a thread of this process now.
  std::optional<pid_t> live(pid_t inner) {
    const pid_t tid = outer(inner);
    const auto status = tid > 0 ? process_->thread_status(tid) : std::nullopt;
    return status && status->inner_id == inner ? std::optional{tid} : std::nullopt;
  }

  // A thread that ended before it was seen keeps its inner id.
  pid_t outer(pid_t inner) {
    if (!is_nested_) return inner;
    if (!outer_.contains(inner)) {
      for (const pid_t tid : process_->threads()) {
        if (const auto status = process_->thread_status(tid)) outer_[status->inner_id] = tid;
      }
    }
    return outer_.try_emplace(inner, inner).first->second;
  }

 private:
  std::shared_ptr<const Process> process_;
  bool is_nested_;
  std::map<pid_t, pid_t> outer_;
};

}  // namespace profpack
