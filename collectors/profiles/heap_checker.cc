#include "collectors/profiles/heap_checker.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "collectors/base/units.h"
#include "collectors/code/allocators.h"
#include "collectors/linux/mapping_survey.h"
#include "collectors/linux/memory_counts.h"
#include "collectors/profiles/probe_profile.h"

namespace profpack {
namespace {

using enum HeapCheck::Misses;

constexpr double kLeastUnseenBytes = 16 << 20;
constexpr double kBytesPerThread = 1 << 20;  // for its stack and its cache in the allocator

struct HeapTotals {
  HeapTotals() = default;
  explicit HeapTotals(const ProbeSnapshot& snapshot)
      : rate(static_cast<double>(snapshot.rates.heap_bytes)) {
    for (const ProbeSite& site : snapshot.sites) {
      if (site.key.kind != region::SiteKind::kHeap) continue;
      const auto count = [&](region::HeapCounter counter) {
        return static_cast<double>(site.counters[counter]);
      };
      const double scale = sampling_scale(count(region::kAllocated), count(region::kAllocatedBytes),
                                          site.key.heap_rate);
      allocated += scale * (count(region::kAllocatedBytes) + count(region::kAllocatedRounding));
      live += scale * (count(region::kLiveBytes) + count(region::kLiveRounding));
      rate = std::max(rate, static_cast<double>(site.key.heap_rate));
    }
  }

  // More than sampling could make of so many bytes, or hide beside them.
  [[nodiscard]] double with_error(double bytes) const {
    return bytes + 5 * std::sqrt(bytes * rate) + 10 * rate;
  }

  double allocated = 0;
  double live = 0;
  double rate = 0;
};

// A live block need not be resident, but it must be mapped. The process runs on meanwhile, so only
// blocks count that were live both before and after the mappings were read.
std::optional<double> mapped_bytes_if_exceeded(Member& member, const Process& process,
                                               const HeapTotals& before) try {
  double mapped = 0;
  for (const Mapping& mapping : process.mappings()) {
    if (mapping.is_writable) mapped += static_cast<double>(mapping.end - mapping.start);
  }
  if (mapped == 0 || before.live <= before.with_error(mapped)) return std::nullopt;
  const HeapTotals after{*member.read_probe()};
  const double lasting = after.live - std::abs(after.allocated - before.allocated);
  return lasting > before.with_error(mapped) ? std::optional{mapped} : std::nullopt;
} catch (const Unavailable&) {
  return std::nullopt;
}

HeapChecker::Verdict missed_frees(const ProbeSnapshot& snapshot, const std::string& proof) {
  if (snapshot.injection) {
    return {{kFrees},
            Obstacle{"some frees go past the injected probe, as through a pointer to free that was "
                     "saved earlier, so freed blocks seem live" +
                         proof,
                     kRestartRemedy}};
  }
  return {{kFrees},
          Obstacle{"some frees go past the probe, so freed blocks seem live" + proof,
                   "read only what was allocated; or release blocks by free, not by one of the "
                   "allocator's own functions"}};
}

}  // namespace

struct HeapChecker::Subject {
  std::shared_ptr<const Process> process;  // null once it has ended
  std::set<const Module*> modules;
  HeapTotals heap;
  bool has_older_blocks = true;
  double anonymous = 0;  // of one that has ended, at its peak
  double threads = 0;
};

HeapChecker::Verdict HeapChecker::judge(Member& member, const ProbeSnapshot* snapshot) {
  Subject subject{member.process(), member.modules()};
  const auto known = subject.process ? MemoryCounts::of(*subject.process) : std::nullopt;
  const bool is_alive = known.has_value();
  const MemoryCounts counts = known.value_or(MemoryCounts{});
  if (is_alive) {
    subject.anonymous = static_cast<double>(counts.resident.anonymous);
    subject.threads = static_cast<double>(counts.threads);
  } else {
    subject.process = nullptr;
    subject.anonymous = static_cast<double>(member.peak().anonymous_bytes);
    subject.threads = member.peak().thread_count;
  }
  if (snapshot == nullptr) return find_unseen(subject);

  subject.heap = HeapTotals{*snapshot};
  subject.has_older_blocks = snapshot->injection || snapshot->lowest_rates.heap_bytes == 0 ||
                             (is_alive && subject.process->is_fork());
  const auto mapped = is_alive && subject.heap.live > static_cast<double>(counts.data_bytes)
                          ? mapped_bytes_if_exceeded(member, *subject.process, subject.heap)
                          : std::nullopt;
  Verdict verdict;
  if (mapped) {
    verdict =
        missed_frees(*snapshot, fmt::format(": {} of them, where only {} is mapped",
                                            about_size(subject.heap.live), about_size(*mapped)));
  } else if ((snapshot->flags & region::kMissedFree) != 0) {
    verdict = missed_frees(*snapshot, "");
  } else {
    verdict = find_unseen(subject);
  }
  verdict.check.has_older_blocks = subject.has_older_blocks;
  if (is_alive) {
    verdict.check.footprint = {counts.resident.anonymous + counts.swapped_bytes, counts.data_bytes,
                               counts.threads};
  }
  return verdict;
}

// An allocator may well hold more than the live heap. But it cannot hold more than it ever gave out
// and, if it is glibc's, than is resident in its own mappings.
HeapChecker::Verdict HeapChecker::find_unseen(const Subject& subject) {
  const HeapTotals& heap = subject.heap;
  const double anonymous = subject.anonymous;
  if (has_second_libc(subject.modules)) {
    return {{kAllocations},
            Obstacle{"it has a second libc, as from dlmopen, whose malloc the probe cannot see",
                     "load that library with dlopen"},
            std::max(anonymous - heap.live, 0.0)};
  }
  if (anonymous < 2 * heap.live) return {};
  const bool is_glibcs = allocator_library_among(subject.modules).empty();
  const std::string_view built_in = is_glibcs ? built_in_allocator(subject.modules) : "";
  const double least = std::max(anonymous / 2, built_in.empty() ? kLeastUnseenBytes : 0);
  if (anonymous < least) return {};

  const auto survey = subject.process && is_glibcs
                          ? MappingSurvey::of(*subject.process, subject.process->mappings(),
                                              PageTable::Pages::kPresent, deadline_)
                          : std::nullopt;
  double in_malloc = built_in.empty() ? anonymous : heap.live;
  double in_stacks = 0;
  if (survey) {
    in_malloc = std::max(heap.live, survey->resident(MappingKind::kArena) +
                                        survey->resident(MappingKind::kLargeBlock));
    in_stacks = survey->resident(MappingKind::kStack);
  }
  const double given_out = subject.has_older_blocks ? in_malloc
                                                    : heap.with_error(heap.allocated) +
                                                          subject.threads * kBytesPerThread;
  const double unseen = anonymous - in_stacks - std::min(in_malloc, given_out);
  if (unseen < least) return {};

  Obstacle gap{
      fmt::format("most of its {} of anonymous memory did not come from malloc, as far as "
                  "the probe sees",
                  about_size(anonymous)),
      "the resident profile also sees a runtime's heap, a pool from mmap or a built-in allocator"};
  if (!built_in.empty()) {
    gap = {fmt::format("the program has {} built in, which the probe cannot see", built_in),
           "read the resident profile, which sees any allocator, or use a build that calls malloc"};
  }
  return {{kAllocations}, gap, unseen};
}

// Libraries are many, and an allocator inside one shows by its size.
std::string_view HeapChecker::built_in_allocator(const std::set<const Module*>& modules) {
  for (const Module* module : modules) {
    if (!module->image || module->path.find(".so") != std::string::npos) continue;
    const auto [known, is_new] = built_in_.try_emplace(module->image);
    if (is_new) known->second = allocator_built_into(*module->image);
    if (!known->second.empty()) return known->second;
  }
  return {};
}

}  // namespace profpack
