#include "collectors/link/crash_record.h"

#include <algorithm>
#include <csignal>
#include <set>

#include "collectors/region/sections.h"

namespace profpack {
namespace {

using region::HaltedThread;

constexpr std::size_t kMaxThreads = 8192;

bool is_intact(const HaltedThread& thread) {
  return thread.hash == region::hash_of(thread) && thread.tid > 0 && thread.signal >= 0 &&
         thread.signal < NSIG;
}

}  // namespace

std::optional<CrashRecord> read_crash_record(const ProbeRegion& region) {
  const auto header = region.read<region::Header>(0);
  if (!header || header->magic != region::kMagic) return std::nullopt;
  const auto section = region::read_section<region::CrashSection>(region, *header);
  const auto first = section ? region.read<HaltedThread>(section->crashed_thread) : std::nullopt;
  if (!section || !first || !is_intact(*first) || first->signal == 0) return std::nullopt;

  const Duration since_epoch(std::min(section->unix_ns, unix_ns()));
  CrashRecord record{std::chrono::system_clock::time_point{since_epoch}, header->pid, {*first}};
  std::set<pid_t> tids{first->tid};
  region::Offset offset = section->newest_thread;
  for (std::size_t count = 0; offset != 0 && count < kMaxThreads; ++count) {
    const auto thread = region.read<HaltedThread>(offset);
    if (!thread) break;
    if (is_intact(*thread) && tids.insert(thread->tid).second) record.threads.push_back(*thread);
    offset = thread->older;
  }
  return record;
}

}  // namespace profpack
