// The threadcreate profile: the stack that created each thread, live or ended.
#include "probe_profile.h"

namespace profpack {
namespace {

void add_process(Member& member, const ProbeSnapshot& snapshot, RawProfile& profile) {
  const bool has_ended = member.has_ended();
  const auto add = [&](const Stack& stack, std::uint64_t count, bool is_live) {
    std::vector<Label> labels = labels_of(member.label());
    labels.push_back({"state", is_live && !has_ended ? "live" : "ended"});
    profile.samples.push_back({stack, {static_cast<std::int64_t>(count)}, std::move(labels)});
    if (stack.root == StackRoot::kLost) profile.lost += count;
  };

  const auto process = member.process();
  const auto main_thread = process ? process->thread_stat(member.pid()) : std::nullopt;
  add({.root = StackRoot::kProcessStart}, 1, main_thread && !main_thread->is_zombie());
  std::uint64_t known = 1;
  for (const ProbeSite& site : snapshot.sites) {
    if (site.key.kind != region::SiteKind::kThread) continue;
    add(site.stack, site.counters[region::kLiveThreads], true);
    add(site.stack, site.counters[region::kEndedThreads], false);
    known += site.counters[region::kLiveThreads];
  }

  // glibc and jemalloc start threads of their own without the probe's seeing it.
  const auto present =
      std::min<std::uint64_t>(snapshot.thread_count, main_thread ? main_thread->thread_count : 0);
  if (present > known) add({.root = StackRoot::kUnknownCreator}, present - known, true);
}

}  // namespace

RawProfile collect_threadcreate(const Collection& collection) {
  return collect_from_probes(
      collection,
      {.sample_types = {{"threadcreate", "count"}}, .period_type = {"threadcreate", "count"}},
      add_process);
}

}  // namespace profpack
