#include "collectors/feed/task_table.h"

#include <algorithm>

namespace profpack {
namespace {

constexpr Duration kLongestExit = 5s;
constexpr Duration kShortLife = 50ms;
constexpr std::size_t kManyShortLives = 6;  // in one second

auto* find_in(auto& table, pid_t id) {
  const auto found = table.find(id);
  return found != table.end() ? &found->second : nullptr;
}

}  // namespace

auto TaskTable::process(pid_t pid) const -> const KnownProcess* { return find_in(processes_, pid); }
auto TaskTable::thread(pid_t tid) -> KnownThread* { return find_in(threads_, tid); }
auto TaskTable::exiting(pid_t tid) const -> const ExitingThread* { return find_in(exiting_, tid); }

auto TaskTable::add_thread(pid_t pid, pid_t tid) -> KnownThread& {
  KnownThread& thread = threads_[tid];
  thread.pid = pid;
  return thread;
}

void TaskTable::drop_anchors() {
  for (auto& [tid, thread] : threads_) thread.anchor = {};
}

std::uint64_t TaskTable::own_image() const {
  const auto root = tree_.root().process();
  return root ? root->image_mark() : 0;
}

void TaskTable::read(const ProcessTree::LiveMember& live, std::uint64_t own_image) {
  const auto& [member, process] = live;
  processes_.insert_or_assign(member->pid(),
                              KnownProcess{member->label().name, member->address_space(),
                                           process->image_mark() != own_image});
  for (const pid_t tid : process->threads()) {
    add_thread(member->pid(), tid).name = process->thread_stat(tid).value_or(TaskStat{}).name;
  }
}

void TaskTable::read_all() {
  processes_.clear();
  exiting_.clear();
  for (auto& [tid, thread] : threads_) thread.pid = 0;
  const std::uint64_t image = own_image();
  for (const auto& live : tree_.live_members()) read(live, image);
  std::erase_if(threads_, [](const auto& entry) { return entry.second.pid == 0; });
}

std::vector<pid_t> TaskTable::read_unknown() {
  std::vector<pid_t> found;
  for (const auto& live : tree_.live_members()) {
    const pid_t pid = live.member->pid();
    if (processes_.contains(pid)) continue;
    read(live, own_image());
    if (live.member->is_still_admitted() && !live.process->mappings().empty()) {
      exiting_.erase(pid);
      found.push_back(pid);
    } else {
      forget(pid);
    }
  }
  return found;
}

void TaskTable::forget(pid_t pid) {
  if (processes_.erase(pid) == 0) return;
  std::erase_if(threads_, [&](const auto& entry) { return entry.second.pid == pid; });
}

std::shared_ptr<const Process> TaskTable::other_program_in(const ThreadLabel& thread) const {
  const pid_t pid = thread.process.pid;
  const KnownProcess* known = process(pid);
  if (known == nullptr) {
    const ExitingThread* last = exiting(thread.tid);
    return last != nullptr && last->ran_other_program ? Process::gone(pid) : nullptr;
  }
  if (!known->runs_other_program) return nullptr;
  const auto process = known->space.origin().process();
  return process && process->pid() == pid ? process : Process::gone(pid);
}

void TaskTable::apply(const perf::Record& record) {
  std::visit([&](const auto& change) { apply(change, record.time); }, record.body);
}

void TaskTable::apply(const perf::Mapped& mapped, Clock::time_point time) {
  if (KnownProcess* known = find_in(processes_, mapped.pid)) {
    known->space.add(mapped.mapping, std::chrono::system_clock::now() - (Clock::now() - time));
  }
}

void TaskTable::apply(const perf::Renamed& renamed, Clock::time_point /*time*/) {
  // perf reports a gain of privileges as an exit, just before the exec's new name.
  if (renamed.by_exec && exiting_.erase(renamed.tid) > 0) forget(renamed.pid);
  KnownProcess* known = find_in(processes_, renamed.pid);
  if (known == nullptr) return;
  add_thread(renamed.pid, renamed.tid).name = renamed.name;
  if (renamed.tid != renamed.pid) return;
  known->name = renamed.name;
  if (!renamed.by_exec) return;
  known->runs_other_program = true;
  const FileOrigin& old = known->space.origin();
  if (!tree_.admits_newcomer(renamed.pid, old.process().get())) return forget(renamed.pid);
  const bool is_alive = old.view && !old.view->has_ended();
  known->space = AddressSpace{tree_.catalog(), is_alive ? FileOrigin::of(old.process()) : old};
}

void TaskTable::apply(const perf::Forked& forked, Clock::time_point time) {
  // Its id may have been used before.
  exiting_.erase(forked.tid);
  const bool is_process = forked.pid == forked.tid;
  if (is_process) forget(forked.pid);
  const KnownProcess* parent = process(is_process ? forked.parent_pid : forked.pid);
  if (parent == nullptr || (is_process && !tree_.has_children())) return;
  const KnownThread* creator = thread(forked.parent_tid);
  const std::string name = creator != nullptr ? creator->name : parent->name;
  if (is_process) {
    const AddressSpace& space = parent->space;
    auto child = Process::open(forked.pid);
    if (!tree_.admits_newcomer(forked.pid, child.get(), space.origin().process().get())) return;
    processes_.emplace(
        forked.pid, KnownProcess{name, space.forked(std::move(child)), parent->runs_other_program});
  }
  KnownThread& child = add_thread(forked.pid, forked.tid);
  child.name = name;
  child.born = time;
}

void TaskTable::apply(const perf::Exited& exited, Clock::time_point time) {
  const auto node = threads_.extract(exited.tid);
  const KnownProcess* known = process(exited.pid);
  if (known == nullptr) return;
  if (time - exiting_swept_at_ > kLongestExit) {
    std::erase_if(exiting_,
                  [&](const auto& each) { return each.second.since < exiting_swept_at_; });
    exiting_swept_at_ = time;
  }
  exiting_[exited.tid] = {{{exited.pid, known->name}, exited.tid, node ? node.mapped().name : ""},
                          known->runs_other_program,
                          time};
  if (node && time - node.mapped().born < kShortLife) {
    short_lives_.push_back(time);
    while (time - short_lives_.front() > 1s || short_lives_.size() > kManyShortLives) {
      short_lives_.pop_front();
    }
    sees_short_lives_ |= short_lives_.size() == kManyShortLives;
  }
  const auto is_sibling = [&](const auto& entry) { return entry.second.pid == exited.pid; };
  if (std::ranges::none_of(threads_, is_sibling)) processes_.erase(exited.pid);
}

}  // namespace profpack
