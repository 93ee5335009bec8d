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

// A host of the library that reaps orphans has its sidecar below a child with this name.
inline constexpr std::string_view kSidecarKeeperName = "profpack-keeper";

// A target: one process and, unless they are left out, its descendants. A process stays a member
// once it has been seen, even if it ends or is orphaned. Thread-safe.
class ProcessTree {
 public:
  static constexpr std::size_t kMaxMembers = 4096;

  struct Options {
    bool with_children = true;
    std::shared_ptr<RegionInbox> inbox;  // under `run`
    ProcessFilter admits;         // whoever fails it, at any time, is left out with all its data
    ProcessFilter also_includes;  // if set, picks members that are not descendants
  };

  ProcessTree(std::shared_ptr<const Process> root, Options options);

  [[nodiscard]] Member& root() const { return *root_; }
  [[nodiscard]] bool has_children() const { return options_.with_children; }
  [[nodiscard]] ModuleCatalog& catalog() { return catalog_; }

  // Finds new members and notices what became of the others.
  void refresh();

  // Takes in the regions that wait in the inbox. `refresh` does so too.
  void receive_regions();

  // For a tree that is followed for months: drops all but this many of the descendants that have
  // ended, and the modules of the rest. Other threads that read it must pin the catalog.
  void forget_ended(std::size_t kept);

  // perf follows each fork and exec, also of processes that no refresh will meet. The kernel ends
  // that at a gain of privileges, but not where root becomes another user. This asks the filter
  // about such a process or, if it has ended, about `forked_from`. Either may be null.
  bool admits_newcomer(pid_t pid, const Process* process, const Process* forked_from = nullptr);

  // The root comes first. Those that were expelled are not among them.
  [[nodiscard]] std::vector<std::shared_ptr<Member>> members() const;

  struct LiveMember {
    std::shared_ptr<Member> member;
    std::shared_ptr<const Process> process;
  };
  [[nodiscard]] std::vector<LiveMember> live_members() const;

  // Children that have ended, and whose CPU time their parents have yet to take over.
  [[nodiscard]] std::vector<std::shared_ptr<const Process>> unreaped() const;

  // The descendants that `admits` has turned away or expelled.
  [[nodiscard]] std::set<pid_t> refused() const;

  // Whether processes were left out because the tree was full.
  [[nodiscard]] bool has_overflowed() const { return has_overflowed_; }
  // Whether some may have come and gone unseen, while `run` was far behind.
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
  std::set<pid_t> strangers_;
  std::set<pid_t> turned_away_;
  std::atomic<bool> has_overflowed_ = false;
};

}  // namespace profpack
