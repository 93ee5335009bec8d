// The threadcreate profile: the stack that created each thread, live or ended. Without the probe,
// each live thread's start function.
#include <algorithm>

#include "collectors/profiles/probe_profile.h"

namespace profpack {
namespace {

void add_process(Member& member, const ProbeSnapshot& snapshot, RawProfile& profile) {
  const bool has_ended = member.has_ended();
  const auto add = [&](const Stack& stack, std::uint64_t count, bool is_live) {
    profile.samples.push_back({{member.label()},
                               stack,
                               {static_cast<std::int64_t>(count)},
                               {{"state", is_live && !has_ended ? "live" : "ended"}}});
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

bool is_runtime(const Module& module) {
  const std::string_view name = file_name_of(module.path);
  return name.starts_with("libc.so") || name.starts_with("libpthread") ||
         name.starts_with("libstdc++");
}

// The outermost frame that is not the thread library's, at its function's first instruction.
Stack start_function_of(const DumpedThread& thread) {
  if (thread.label.tid == thread.label.process.pid) return {.root = StackRoot::kProcessStart};
  constexpr std::size_t kLibraryFrames = 2;  // clone and start_thread
  const std::vector<Frame>& frames = thread.stack.frames;
  if (thread.stack.root != StackRoot::kFirstFrame || frames.size() <= kLibraryFrames) {
    return {.root = StackRoot::kUnknownCreator};
  }
  auto start = std::find_if(frames.rbegin() + kLibraryFrames, frames.rend(),
                            [](const Frame& frame) { return !is_runtime(*frame.module); });
  Frame frame = start != frames.rend() ? *start : frames.rbegin()[kLibraryFrames];
  const Module& module = *frame.module;
  if (const auto fde =
          module.image ? module.image->find_fde(frame.address - module.bias) : std::nullopt) {
    frame.address = fde->function.start + module.bias;
  }
  return {{frame}, StackRoot::kFirstFrame};
}

bool add_start_functions(const std::vector<DumpedThread>& threads, const Member& member,
                         RawProfile& profile) {
  for (const DumpedThread& thread : threads) {
    if (thread.label.process.pid != member.pid()) continue;
    profile.samples.push_back(
        {{thread.label.process}, start_function_of(thread), {1}, {{"state", "live"}}});
    if (thread.why_no_stack) add_gap(profile, *thread.why_no_stack);
  }
  return !threads.empty();  // a process that is not in the dump had no thread at that instant
}

RawProfile collect(const Context& context, Snapshot& moment) {
  const auto from_dump = [&](const Member& member, const Obstacle& /*why*/, RawProfile& profile) {
    return add_start_functions(*moment.threads(), member, profile);
  };
  return collect_from_probes(
      context, moment,
      {.sample_types = {{"threadcreate", "count"}}, .period_type = {"threadcreate", "count"}},
      add_process, {from_dump, "instant"});
}

}  // namespace

std::unique_ptr<Collector> begin_threadcreate(const Context& context) {
  return at_end(context, collect);
}

}  // namespace profpack
