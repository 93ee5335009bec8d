// collectors/target: finds the process that a user names, and follows it and its descendants.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "collectors/code/module_catalog.h"
#include "collectors/link/region_inbox.h"
#include "collectors/target/member.h"

namespace profpack {

// If a program that links the library reaps orphans, its sidecar runs below a child of this name.
inline constexpr std::string_view kSidecarKeeperName = "profpack-keeper";

// A target: one process and, unless they are left out, its descendants. A process stays a member
// once it has been seen, even if it ends or is orphaned. Thread-safe.
class ProcessTree {
 public:
  static constexpr std::size_t kMaxMembers = 4096;

  struct Options {
    bool with_children = true;
    std::shared_ptr<RegionInbox> inbox;  // under `run`
    ProcessFilter admits;                // a process that ever fails it is dropped with its data
    ProcessFilter also_includes;         // if set, picks members that are not descendants
  };

  ProcessTree(std::shared_ptr<const Process> root, Options options);

  [[nodiscard]] Member& root() const { return *root_; }
  [[nodiscard]] bool has_children() const { return options_.with_children; }
  [[nodiscard]] ModuleCatalog& catalog() { return catalog_; }

  // Finds new members, and notices execs and exits among the others.
  void refresh();

  // Takes in the regions that wait in the inbox. `refresh` does so too.
  void receive_regions();

  // Bounds a long-lived tree: keeps only this many ended descendants, and drops unused modules.
  // Other threads that read the tree must pin the catalog.
  void forget_ended(std::size_t kept);

  // Applies `admits` to a process that perf reported, which a refresh may never see. perf stops at
  // a gain of privileges, but not when root changes to another user. If the process has ended,
  // `forked_from` is checked instead. Either may be null.
  bool admits_newcomer(pid_t pid, const Process* process, const Process* forked_from = nullptr);

  // For a live process that may be too new for any refresh. Null unless it belongs to the tree.
  std::shared_ptr<Member> member_for(pid_t pid);

  // The root comes first. Those that were expelled are not among them.
  [[nodiscard]] std::vector<std::shared_ptr<Member>> members() const;

  struct LiveMember {
    std::shared_ptr<Member> member;
    std::shared_ptr<const Process> process;
  };
  [[nodiscard]] std::vector<LiveMember> live_members() const;

  // Zombie children, whose CPU time is not yet counted in their parents'.
  [[nodiscard]] std::vector<std::shared_ptr<const Process>> unreaped() const;

  // The descendants that `admits` has turned away or expelled.
  [[nodiscard]] std::set<pid_t> refused() const;

  // Whether processes were left out because the tree was full.
  [[nodiscard]] bool has_overflowed() const { return has_overflowed_; }
  // Whether short-lived children may have been missed because the inbox overflowed.
  [[nodiscard]] bool may_have_missed_children() const {
    return options_.with_children && options_.inbox && options_.inbox->has_been_full();
  }

 private:
  void find_descendants();
  void update_unreaped(std::vector<std::shared_ptr<const Process>> found);
  std::shared_ptr<Member> find_or_add(ProcessLabel label, std::shared_ptr<const Process> process);

  Options options_;
  ModuleCatalog catalog_;
  std::shared_ptr<Member> root_;
  std::shared_ptr<const FileRoot> root_files_;

  std::mutex receiving_;  // keeps deliveries in order, since a later one replaces an earlier
  mutable std::mutex mutex_;
  std::vector<std::shared_ptr<Member>> members_;
  std::vector<std::shared_ptr<Member>> unretired_;
  std::vector<std::shared_ptr<const Process>> unreaped_;
  std::set<pid_t> unrelated_;
  std::set<pid_t> rejected_;
  std::atomic<bool> has_overflowed_ = false;
};

}  // namespace profpack
