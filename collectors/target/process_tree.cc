#include "collectors/target/process_tree.h"

#include <linux/capability.h>

#include <algorithm>
#include <map>
#include <system_error>

#include "collectors/linux/pid_list.h"

namespace profpack {
namespace {

constexpr std::size_t kMaxUnreaped = 64;  // each is read at every refresh

// Must not throw: `run` receives regions on the thread that reports the command's exit status.
std::shared_ptr<const Process> open_if_possible(pid_t pid) try {
  return Process::open(pid);
} catch (const std::system_error&) {
  return nullptr;
}

// Under a seccomp filter, the probe tests its system calls in a short-lived child. That is no
// member.
bool may_be_probes_trial(const TaskStat& stat) {
  return stat.ends_silently &&
         std::chrono::system_clock::now() - process_start_time(stat.start_ticks) < 1s;
}

bool may_change_user(const Credentials& rights) {
  return rights.user == 0 || (rights.capabilities >> CAP_SETUID & 1) != 0;
}

}  // namespace

ProcessTree::ProcessTree(std::shared_ptr<const Process> root, Options options)
    : options_(std::move(options)), root_files_(FileRoot::of(root.get())) {
  ProcessLabel label{root->pid(), root->stat().value_or(TaskStat{}).name};
  root_ = find_or_add(std::move(label), std::move(root));
}

void ProcessTree::refresh() {
  std::vector<std::shared_ptr<Member>> ended;
  {
    const std::scoped_lock lock{mutex_};
    std::erase_if(unretired_, [&](const std::shared_ptr<Member>& member) {
      if (member == root_ || !member->has_ended()) return false;
      ended.push_back(member);
      return true;
    });
  }
  for (const auto& member : ended) member->retire();

  if (options_.with_children) find_descendants();
  for (const auto& live : live_members()) live.member->refresh();
  receive_regions();
}

void ProcessTree::receive_regions() {
  if (!options_.inbox) return;
  const std::scoped_lock lock{receiving_};
  while (auto delivery = options_.inbox->receive()) {
    if (!options_.with_children && delivery->pid != root_->pid()) continue;
    if (const auto member = find_or_add({delivery->pid}, open_if_possible(delivery->pid))) {
      member->accept_region(std::move(delivery->region));
    }
  }
}

void ProcessTree::forget_ended(std::size_t kept) {
  {
    const std::scoped_lock lock{mutex_};
    std::size_t retired = members_.size() - unretired_.size();
    std::erase_if(members_, [&](const std::shared_ptr<Member>& member) {
      const bool is_dropped = retired > kept && std::ranges::count(unretired_, member) == 0;
      if (is_dropped) --retired;
      return is_dropped;
    });
    std::erase_if(rejected_, [&](pid_t pid) { return !unrelated_.contains(pid); });
  }
  catalog_.prune([&] {
    std::set<const Module*> in_use;
    for (const auto& member : members()) in_use.merge(member->modules());
    return in_use;
  });
}

bool ProcessTree::admits_newcomer(pid_t pid, const Process* process, const Process* forked_from) {
  if (!options_.admits || pid == root_->pid() ||
      !may_change_user(root_files_->owner().credentials)) {
    return true;
  }
  if (options_.admits(process != nullptr ? *process : *Process::gone(pid))) return true;
  const bool has_ended = process == nullptr || process->has_ended();
  if (has_ended && forked_from != nullptr && options_.admits(*forked_from)) return true;
  const bool is_exiting = has_ended || process->mappings().empty();
  const std::scoped_lock lock{mutex_};
  // An exiting process fails the filter, but one that was already a member keeps its data.
  if (!is_exiting || std::ranges::count(members_, pid, &Member::pid) == 0) rejected_.insert(pid);
  return false;
}

std::shared_ptr<Member> ProcessTree::member_for(pid_t pid) {
  receive_regions();
  const std::vector<LiveMember> live = live_members();
  const auto known = [&](pid_t wanted) -> std::shared_ptr<Member> {
    for (const auto& [member, process] : live) {
      if (member->pid() == wanted && !process->has_ended()) return member;
    }
    return nullptr;
  };
  if (auto member = known(pid)) return member;
  const auto process = options_.with_children ? Process::open(pid) : nullptr;
  for (auto ancestor = process; !ancestor || !known(ancestor->pid());) {
    const auto stat = ancestor ? ancestor->thread_stat(ancestor->pid()) : std::nullopt;
    if (!stat || stat->name == kSidecarKeeperName) return nullptr;
    if (options_.admits && !options_.admits(*ancestor)) return nullptr;
    if (options_.also_includes && options_.also_includes(*ancestor)) break;
    ancestor = Process::open(stat->parent);
  }
  if (auto member = find_or_add({pid}, process); member && !member->has_ended()) return member;
  // The tree is full, or still has an earlier process of that pid.
  return std::make_shared<Member>(catalog_, options_.admits, ProcessLabel{pid},
                                  FileOrigin{process, root_files_});
}

// Reads only the processes that are new since the last call.
void ProcessTree::find_descendants() {
  std::set<pid_t> member_pids;
  for (const auto& live : live_members()) member_pids.insert(live.member->pid());
  std::set<pid_t> known_unrelated;
  {
    const std::scoped_lock lock{mutex_};
    known_unrelated = unrelated_;
  }

  std::set<pid_t> unrelated;
  std::multimap<pid_t, pid_t> children;
  for (const pid_t pid : list_pids()) {
    if (member_pids.contains(pid)) continue;
    unrelated.insert(pid);
    if (known_unrelated.contains(pid) || pid == getpid()) continue;
    const auto process = Process::open(pid);
    const auto stat = process ? process->thread_stat(pid) : std::nullopt;
    if (!stat || stat->name == kSidecarKeeperName) continue;
    if (may_be_probes_trial(*stat)) {
      unrelated.erase(pid);  // so that the next refresh checks it again
      continue;
    }
    const bool is_included =
        !stat->process_has_ended() && options_.also_includes && options_.also_includes(*process);
    children.emplace(is_included ? root_->pid() : stat->parent, pid);
  }

  std::vector<std::shared_ptr<const Process>> zombies;
  for (std::vector<pid_t> parents{member_pids.begin(), member_pids.end()}; !parents.empty();) {
    const pid_t parent = parents.back();
    parents.pop_back();
    for (auto [child, end] = children.equal_range(parent); child != end; ++child) {
      const pid_t pid = child->second;
      auto process = Process::open(pid);
      const auto stat = process ? process->thread_stat(pid) : std::nullopt;
      if (!stat) continue;
      if (stat->process_has_ended()) {
        if (zombies.size() < kMaxUnreaped) zombies.push_back(std::move(process));
        continue;
      }
      if (options_.admits && !options_.admits(*process)) {
        if (process->mappings().empty()) continue;  // it is only exiting
        const std::scoped_lock lock{mutex_};
        rejected_.insert(pid);
        continue;
      }
      if (!find_or_add({pid, stat->name}, std::move(process))) continue;
      unrelated.erase(pid);
      parents.push_back(pid);
    }
  }
  update_unreaped(std::move(zombies));
  const std::scoped_lock lock{mutex_};
  unrelated_ = std::move(unrelated);
}

void ProcessTree::update_unreaped(std::vector<std::shared_ptr<const Process>> found) {
  auto reaped = unreaped();
  std::erase_if(reaped, [](const auto& zombie) { return zombie->stat().has_value(); });
  const std::scoped_lock lock{mutex_};
  for (const auto& zombie : reaped) std::erase(unreaped_, zombie);
  for (auto& zombie : found) {
    const bool is_new = std::ranges::count(unreaped_, zombie->pid(), &Process::pid) == 0;
    if (is_new && unreaped_.size() < kMaxUnreaped) unreaped_.push_back(std::move(zombie));
  }
}

std::vector<std::shared_ptr<const Process>> ProcessTree::unreaped() const {
  const std::scoped_lock lock{mutex_};
  return unreaped_;
}

std::shared_ptr<Member> ProcessTree::find_or_add(ProcessLabel label,
                                                 std::shared_ptr<const Process> process) {
  const std::scoped_lock lock{mutex_};
  const auto known = std::ranges::find(unretired_, label.pid, &Member::pid);
  if (known != unretired_.end()) return *known;
  if (members_.size() == kMaxMembers) {
    has_overflowed_ = true;
    return nullptr;
  }
  auto member = std::make_shared<Member>(catalog_, options_.admits, std::move(label),
                                         FileOrigin{std::move(process), root_files_});
  members_.push_back(member);
  unretired_.push_back(member);
  return member;
}

std::vector<std::shared_ptr<Member>> ProcessTree::members() const {
  const std::scoped_lock lock{mutex_};
  auto members = members_;
  std::erase_if(members,
                [&](const auto& member) { return member != root_ && member->is_expelled(); });
  return members;
}

std::set<pid_t> ProcessTree::refused() const {
  const std::scoped_lock lock{mutex_};
  std::set<pid_t> pids = rejected_;
  for (const auto& member : members_) {
    if (member->is_expelled()) pids.insert(member->pid());
  }
  return pids;
}

std::vector<ProcessTree::LiveMember> ProcessTree::live_members() const {
  const std::scoped_lock lock{mutex_};
  std::vector<LiveMember> live;
  for (const auto& member : unretired_) {
    auto process = member->process();
    if (process && !member->has_ended()) live.push_back({member, std::move(process)});
  }
  return live;
}

}  // namespace profpack
