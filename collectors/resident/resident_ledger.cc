#include "collectors/resident/resident_ledger.h"

#include <fmt/format.h>

#include <algorithm>
#include <thread>

#include "collectors/base/units.h"

namespace profpack {
namespace {

constexpr std::size_t kMostNews = 1 << 16;
constexpr std::size_t kMostStackBytes = std::size_t{32} << 20;
constexpr Duration kScanTime = 250ms;  // of one look, for processes that it sees first
constexpr Duration kKeptAfterEnd = 5s;
constexpr Duration kLookPatience = 2s;
constexpr int kLooksAgain = 4;

bool has_parents_image(const Process& process) {
  const TaskStat stat = process.stat().value_or(TaskStat{});
  const auto parent = stat.is_fork ? Process::open(stat.parent) : nullptr;
  return parent && parent->image_mark() == stat.image_mark;
}

double bytes_under(const RawProfile& profile, StackRoot root) {
  double bytes = 0;
  for (const RawSample& sample : profile.samples) {
    if (sample.stack.root == root) bytes += static_cast<double>(sample.values[0]);
  }
  return bytes;
}

}  // namespace

void ResidentLedger::fold(const Event& event) {
  if (event.time < start_) return;
  const std::scoped_lock lock{news_mutex_};
  if (const auto* lost = event.as<LostEvents>()) lost_ += lost->count;
  if (news_.size() >= kMostNews) {
    ++lost_;
  } else if (const auto* change = event.as<MemoryChange>()) {
    news_.emplace_back(Change{*change, event.time});
  } else if (const auto* fault = event.as<PageFault>()) {
    KeptStacks::Copies copies;
    auto stack = stacks_.bytes() < kMostStackBytes ? stacks_.keep(fault->stack, copies)
                                                   : stacks_.made_up(StackRoot::kLost);
    news_.emplace_back(
        Sighting{fault->process,
                 {std::move(stack), event.time, fault->address, fault->page_bytes, fault->count}});
    ++sampled_;
    has_news_.notify_one();
  }
}

bool ResidentLedger::await_faults(Duration limit, const std::stop_token& stop) {
  std::unique_lock lock{news_mutex_};
  return has_news_.wait_for(lock, stop, limit, [this] { return !news_.empty(); });
}

auto ResidentLedger::tracked(pid_t pid, Clock::time_point since) -> Tracked& {
  return processes_.try_emplace(pid, Tracked{{pid}, {since, false}}).first->second;
}

void ResidentLedger::take_news() {
  std::unique_lock lock{news_mutex_};
  auto news = std::exchange(news_, {});
  if (stacks_.bytes() > std::min(2 * swept_bytes_, kMostStackBytes / 2)) {
    stacks_.sweep();
    swept_bytes_ = stacks_.bytes();
  }
  lock.unlock();
  for (auto& each : news) {
    if (auto* seen = std::get_if<Sighting>(&each)) {
      Tracked& process = tracked(seen->process.pid, seen->fault.time);
      process.label = std::move(seen->process);
      process.pages.add(std::move(seen->fault));
    } else if (const auto [what, time] = std::get<Change>(each);
               what.kind == MemoryChange::Kind::kExec) {
      tracked(what.pid, time) = {{what.pid}, {time, true}};
    } else {
      tracked(what.pid, time).pages.note_fork();
    }
  }
}

// Returns whether some of what it saw may be gone in a moment.
bool ResidentLedger::look(ProcessTree& tree, ProcessPages::Look how) {
  const std::scoped_lock lock{look_mutex_};
  if (how != ProcessPages::Look::kAgain) take_news();
  const auto now = Clock::now();
  std::map<pid_t, ProcessTree::LiveMember> live;
  for (auto& each : tree.live_members()) live[each.member->pid()] = std::move(each);
  std::map<std::uint64_t, int> images;
  for (const auto& [pid, each] : live) ++images[tracked(pid, now).pages.image_mark()];

  bool has_passing_memory = false;
  for (auto& [pid, process] : processes_) {
    const auto found = live.find(pid);
    if (found == live.end()) {
      process.gone_since = process.gone_since.value_or(now);
      continue;
    }
    const auto& [member, handle] = found->second;
    process.gone_since.reset();
    process.label = member->label();
    const std::uint64_t mark = process.pages.image_mark();
    if (mark != 0 && images[mark] > 1) process.pages.note_fork();
    try {
      process.pages.look(*handle, how, now + kScanTime);
    } catch (const Unavailable& error) {
      process.obstacle = error.obstacle();
    }
    if (how == ProcessPages::Look::kQuick) continue;
    process.has_parents_image = has_parents_image(*handle);
    has_passing_memory |= process.pages.has_passing_memory();
  }
  // Once the root has ended, all stays as it was then.
  if (tree.root().has_ended()) return false;
  looked_at_ = now;
  std::erase_if(processes_, [&](const auto& entry) {
    const Tracked& process = entry.second;
    // A newborn may have faults before the tree knows of it.
    const Duration kept = process.pages.has_samples() ? kKeptAfterEnd : 1s;
    return process.gone_since && now - *process.gone_since > kept;
  });
  return has_passing_memory;
}

void ResidentLedger::look_closely(ProcessTree& tree) {
  tree.refresh();  // copies count only if the other side of their fork is known
  bool has_passing_memory = look(tree, ProcessPages::Look::kWhole);
  for (int looks = 0; has_passing_memory && looks < kLooksAgain; ++looks) {
    std::this_thread::sleep_for(7ms);
    has_passing_memory = look(tree, ProcessPages::Look::kAgain);
  }
}

RawProfile ResidentLedger::profile() {
  const std::unique_lock lock{look_mutex_, kLookPatience};
  if (!lock) throw Unavailable{"reading a page table is stuck in the kernel", "capture again"};
  const ValueType type{"resident", "bytes"};
  RawProfile profile{.shape = {.sample_types = {type},
                               .period_type = type,
                               .time = start_time_,
                               .duration = looked_at_ - start_},
                     .is_estimate = true,
                     .baseline = std::make_shared<RawProfile>()};
  std::map<std::uint64_t, int> images;
  for (const auto& [pid, process] : processes_) {
    if (!process.gone_since) ++images[process.pages.image_mark()];
  }
  for (const auto& [pid, process] : processes_) {
    const ProcessPages& pages = process.pages;
    pages.add_to(profile, process.label,
                 process.has_parents_image || images[pages.image_mark()] > 1);
    if (const auto check = profile.resident_checks.find(pid);
        check != profile.resident_checks.end()) {
      check->second.has_ended = process.gone_since.has_value();
    }
    if (process.obstacle) add_gap(profile, in_process(pid, *process.obstacle));
    if (pages.has_overflowed()) {
      add_gap(profile, {"more memory was touched than can be followed", "take a shorter window"});
    }
  }
  if (const double copied = bytes_under(profile, StackRoot::kCopiedAfterFork); copied >= 1 << 20) {
    profile.note =
        fmt::format("{} of resident is copies of pages that a fork had shared", about_size(copied));
  }
  const std::scoped_lock counts{news_mutex_};
  profile.lost = lost_;
  if (lost_ > sampled_ / 10 && bytes_under(profile, StackRoot::kUnsampled) >= 1 << 20) {
    add_gap(profile, {fmt::format("{} samples of page faults were lost", lost_),
                      "raise the locked-memory limit with ulimit -l"});
  }
  return profile;
}

}  // namespace profpack
