// The goroutine profile: every thread's stack at one moment.
#include <fmt/format.h>

#include <algorithm>

#include "collector.h"
#include "thread_dump.h"

namespace profpack {
namespace {

// The most intrusive method that was needed.
std::string source_of(const std::vector<DumpedThread>& threads) {
  switch (std::ranges::max(threads, {}, &DumpedThread::method).method) {
    case DumpedThread::Method::kPtrace: return "ptrace";
    case DumpedThread::Method::kPerf: return "perf";
    default: return "proc";
  }
}

}  // namespace

RawProfile collect_goroutine(const Collection& collection) {
  collection.tree().refresh();
  RawProfile profile{
      .shape = {.sample_types = {{"goroutine", "count"}}, .period_type = {"goroutine", "count"}},
      .covers = "instant"};
  const std::vector<DumpedThread> threads = dump_threads(collection.tree(), *collection.stopper);
  if (threads.empty()) {
    throw Unavailable{"the process has exited, so it has no threads",
                      "use profpack capture while it runs"};
  }
  profile.source = source_of(threads);

  for (const DumpedThread& thread : threads) {
    std::vector<Label> labels = labels_of(thread.label);
    labels.push_back({"state", thread.state});
    labels.push_back({"wait", thread.wait});
    profile.samples.push_back({thread.stack, {1}, std::move(labels)});
    if (!thread.why_no_stack) continue;
    ++profile.lost;
    if (std::ranges::count(profile.gaps, *thread.why_no_stack) == 0)
      profile.gaps.push_back(*thread.why_no_stack);
  }
  return profile;
}

}  // namespace profpack
