// The heap and allocs profiles: the same figures, opening on live and on allocated bytes.
#include <fmt/chrono.h>
#include <fmt/format.h>

#include <algorithm>

#include "collectors/profiles/probe_profile.h"

namespace profpack {
namespace {

constexpr double kMib = 1 << 20;

void add_process(const Member& member, const ProbeSnapshot& snapshot, bool counts_live,
                 RawProfile& profile) {
  const std::vector<Label> process = labels_of(member.label());
  for (const ProbeSite& site : snapshot.sites) {
    if (site.key.kind != region::SiteKind::kHeap) continue;
    const double scale = sampling_scale(static_cast<double>(site.counters[region::kAllocated]),
                                        static_cast<double>(site.counters[region::kAllocatedBytes]),
                                        site.key.heap_rate);
    const auto scaled = [&](region::HeapCounter counter) {
      return static_cast<std::int64_t>(
          std::min(static_cast<double>(site.counters[counter]) * scale, 1e18));
    };
    const auto live = [&](region::HeapCounter counter) {
      return counts_live ? scaled(counter) : 0;
    };

    std::vector<Label> labels = process;
    labels.push_back({"bytes", static_cast<std::int64_t>(site.first_size)});
    profile.samples.push_back({site.stack,
                               {scaled(region::kAllocated), scaled(region::kAllocatedBytes),
                                live(region::kLive), live(region::kLiveBytes)},
                               std::move(labels)});
    // A site shows what it asked for, and yet the total agrees with the allocator's own.
    profile.samples.push_back(
        {{.root = StackRoot::kAllocatorRounding},
         {0, scaled(region::kAllocatedRounding), 0, live(region::kLiveRounding)},
         process});
    if (site.stack.root == StackRoot::kLost) profile.lost += site.counters[region::kAllocated];
  }
}

// What the allocator holds beyond the live heap is no gap. But memory beyond twice all that was
// ever allocated is proof of one, once stacks in huge pages and the sampling's error are allowed
// for.
void check_coverage(const Member& member, const ProbeSnapshot& snapshot,
                    std::span<const RawSample> samples, RawProfile& profile) {
  if (snapshot.lowest_rates.heap_bytes == 0 || snapshot.injection) return;
  double allocated = 0;
  for (const RawSample& sample : samples) allocated += static_cast<double>(sample.values[1]);
  const Member::Peak peak = member.peak();
  const auto anonymous = static_cast<double>(peak.anonymous_bytes);
  const double allowance =
      (64 + 2 * peak.thread_count) * kMib + 20 * static_cast<double>(snapshot.rates.heap_bytes);
  if (anonymous < 2 * allocated + allowance) return;
  add_gap(profile,
          {fmt::format("pid {}: most of its {:.0f} MiB of anonymous memory did not come from "
                       "malloc, which gave out {:.0f} MiB in all",
                       member.pid(), anonymous / kMib, allocated / kMib),
           "a runtime's heap, a pool from mmap or a built-in allocator needs its own profiler"});
}

// Only an injected probe has this trouble often: the program may have saved the address of `free`.
void check_frees(const ProbeSnapshot& snapshot, RawProfile& profile) {
  if (!snapshot.injection || (snapshot.flags & region::kMissedFree) == 0) return;
  profile.misses_frees = true;
  add_gap(profile, {"some frees go past the injected probe, as through a pointer to free that was "
                    "saved earlier, so freed blocks seem live",
                    "start it with: profpack run --exec -- COMMAND"});
}

// What injected probes came too late for, in all processes together.
class LateStart {
 public:
  void add(const Member& member, const ProbeSnapshot& snapshot) {
    if (!snapshot.injection) return;
    const auto older = static_cast<double>(snapshot.injection->older_bytes);
    older_bytes_ += older;
    newer_bytes_ += std::max(static_cast<double>(member.peak().anonymous_bytes) - older, 0.0);
    if (snapshot.start_unix_ns >= since_ns_) return;
    since_ns_ = snapshot.start_unix_ns;
    paused_ns_ = snapshot.injection->paused_ns;
  }

  void tell(RawProfile& profile) const {
    if (since_ns_ == UINT64_MAX) return;
    constexpr std::uint64_t kSecondNs = 1'000'000'000;
    std::string reason = fmt::format(
        "it counts only what was allocated since the probe was injected, at {:%F %T} UTC",
        fmt::gmtime(static_cast<std::time_t>(since_ns_ / kSecondNs)));
    if (paused_ns_ > 0) {
      reason += fmt::format(", and not during {:.1f}s between captures",
                            static_cast<double>(paused_ns_) / kSecondNs);
    }
    reason += fmt::format("; {:.1f} MiB of resident memory is older", older_bytes_ / kMib);
    // Beside the profile's total, this shows a leak that goes past the probe.
    if (newer_bytes_ >= kMib) reason += fmt::format(", and {:.1f} MiB newer", newer_bytes_ / kMib);
    add_gap(profile,
            {reason, "for all of the heap, start it with: profpack run --exec -- COMMAND"});
  }

 private:
  std::uint64_t since_ns_ = UINT64_MAX;
  std::uint64_t paused_ns_ = 0;
  double older_bytes_ = 0;
  double newer_bytes_ = 0;
};

RawProfile collect_memory(const Collection& collection, std::string default_sample_type) {
  ProfileShape shape{.sample_types = {{"alloc_objects", "count"},
                                      {"alloc_space", "bytes"},
                                      {"inuse_objects", "count"},
                                      {"inuse_space", "bytes"}},
                     .period_type = {"space", "bytes"},
                     .period = 0,
                     .default_sample_type = std::move(default_sample_type)};
  LateStart late_start;
  RawProfile result = collect_from_probes(
      collection, std::move(shape),
      [&](Member& member, const ProbeSnapshot& snapshot, RawProfile& profile) {
        if ((snapshot.flags & region::kAllocatorBypassed) != 0) {
          throw Unavailable{own_malloc()};
        }
        check_sampling_was_on(snapshot, region::SiteKind::kHeap, &region::Rates::heap_bytes, "heap",
                              profile);
        if (profile.shape.period == 0) {
          profile.shape.period = static_cast<std::int64_t>(snapshot.rates.heap_bytes);
        }
        if (snapshot.untracked_blocks > 0) {
          add_gap(profile, {"the probe's region is full, so some live blocks are not counted",
                            "restart the process with a higher --heap-rate"});
        }
        // A child that has ended holds no memory. What the target itself left is worth seeing.
        const bool counts_live = !member.has_ended() || &member == &collection.tree().root() ||
                                 collection.just_died.contains(member.pid());
        const std::size_t first = profile.samples.size();
        add_process(member, snapshot, counts_live, profile);
        check_coverage(member, snapshot, std::span{profile.samples}.subspan(first), profile);
        check_frees(snapshot, profile);
        late_start.add(member, snapshot);
      });
  late_start.tell(result);
  return result;
}

}  // namespace

RawProfile collect_heap(const Collection& collection) { return collect_memory(collection, ""); }

RawProfile collect_allocs(const Collection& collection) {
  return collect_memory(collection, "alloc_space");
}

}  // namespace profpack
