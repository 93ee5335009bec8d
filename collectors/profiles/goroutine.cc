// The goroutine profile: every thread's stack at one moment.
#include "collectors/profiles/goroutine.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "collectors/linux/thread_ids.h"
#include "collectors/profiles/collector.h"

namespace profpack {
namespace {

// The most intrusive method that was needed.
std::string source_of(const std::vector<DumpedThread>& threads) {
  switch (std::ranges::max(threads, {}, &DumpedThread::method).method) {
    case DumpedThread::Method::kSignal: return "signal";
    case DumpedThread::Method::kPtrace: return "ptrace";
    case DumpedThread::Method::kTimer: return "timer";
    case DumpedThread::Method::kPerf: return "perf";
    default: return "proc";
  }
}

std::string owner_label(const LockHolder& holder) {
  if (holder.kind == LockHolder::Kind::kThread) return std::to_string(holder.tid);
  if (holder.kind == LockHolder::Kind::kNotInProcess) {
    return fmt::format("{} (ended, or of another process)", holder.tid);
  }
  return holder.is_process() ? holder.process_text() : "";
}

// The stack that created each thread, for those that a probe saw being created.
std::map<pid_t, Stack> creators_in(Snapshot& moment) {
  std::set<pid_t> dumped;
  for (const DumpedThread& thread : *moment.threads()) dumped.insert(thread.label.process.pid);
  std::map<pid_t, Stack> creators;
  for (const auto& member : moment.members()) {
    if (!dumped.contains(member->pid()) || !(member->has_region() || member->has_ended())) continue;
    try {
      const ProbeSnapshot& snapshot = moment.probe_of(member);
      const auto process = member->process();
      ThreadIds ids{process ? process : Process::gone(member->pid())};
      for (const auto& [inner_id, site] : snapshot.creators) {
        creators[ids.outer(inner_id)] = snapshot.sites[site].stack;
      }
    } catch (const Unavailable&) {
      continue;  // it has just called exec
    }
  }
  return creators;
}

RawProfile collect(const Context& /*context*/, Snapshot& moment) {
  const auto& threads = moment.threads();
  if (threads->empty()) {
    throw Unavailable{"the process has exited, so it has no threads",
                      "use profpack capture while it runs"};
  }
  return thread_profile(*threads, creators_in(moment));
}

}  // namespace

RawProfile thread_profile(const std::vector<DumpedThread>& threads,
                          const std::map<pid_t, Stack>& creators) {
  RawProfile profile{
      .shape = {.sample_types = {{"goroutine", "count"}}, .period_type = {"goroutine", "count"}},
      .source = source_of(threads),
      .covers = "instant"};
  for (const DumpedThread& thread : threads) {
    RawSample& sample = profile.samples.emplace_back(RawSample{thread.label, thread.stack, {1}});
    sample.labels = {{"state", thread.state},
                     {"wait", thread.wait.syscall},
                     {"kind", std::string{thread.wait.kind}},
                     {"waits_for", thread.wait.object},
                     {"owner", owner_label(thread.holder)}};
    if (const auto creator = creators.find(thread.label.tid); creator != creators.end()) {
      sample.creator = creator->second;
    }
    if (!thread.why_no_stack) continue;
    ++profile.lost;
    add_gap(profile, *thread.why_no_stack);
  }
  return profile;
}

std::unique_ptr<Collector> begin_goroutine(const Context& context) {
  return at_end(context, collect);
}

}  // namespace profpack
