// The heap and allocs profiles: the same figures, opening on live and on allocated bytes.
#include <fmt/chrono.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <optional>
#include <unordered_map>

#include "collectors/base/task.h"
#include "collectors/profiles/heap_checker.h"
#include "collectors/profiles/probe_profile.h"

namespace profpack {
namespace {

constexpr double kMib = 1 << 20;
constexpr Duration kPatience = 30s;

using Values = std::array<std::int64_t, 4>;

void add_process(const Member& member, const ProbeSnapshot& snapshot, bool counts_live,
                 RawProfile& profile) {
  constexpr std::int64_t kMost = 1'000'000'000'000'000'000;
  const ThreadLabel owner{member.label()};
  std::vector<RawSample>& samples = profile.samples;
  if (samples.empty()) samples.reserve(snapshot.sites.size() + 1);
  std::unordered_map<std::uint64_t, SharedVector<Label>> labels_by_size;
  std::optional<std::size_t> rounding;  // the index of its sample
  for (const ProbeSite& site : snapshot.sites) {
    if (site.key.kind != region::SiteKind::kHeap) continue;
    const double scale = sampling_scale(static_cast<double>(site.counters[region::kAllocated]),
                                        static_cast<double>(site.counters[region::kAllocatedBytes]),
                                        site.key.heap_rate);
    const auto scaled = [&](region::HeapCounter counter) {
      return static_cast<std::int64_t>(
          std::min<double>(static_cast<double>(site.counters[counter]) * scale, kMost));
    };
    const auto live = [&](region::HeapCounter counter) {
      return counts_live ? scaled(counter) : 0;
    };

    SharedVector<Label>& labels = labels_by_size[site.first_size];
    if (labels.empty()) labels.push_back({"bytes", static_cast<std::int64_t>(site.first_size)});
    samples.push_back({owner,
                       site.stack,
                       {scaled(region::kAllocated), scaled(region::kAllocatedBytes),
                        live(region::kLive), live(region::kLiveBytes)},
                       labels});
    if (site.stack.root == StackRoot::kLost) profile.lost += site.counters[region::kAllocated];

    // With this, a site shows what it asked for, and yet the total agrees with the allocator's own.
    const Values added{0, scaled(region::kAllocatedRounding), 0, live(region::kLiveRounding)};
    if (added == Values{}) continue;
    if (!rounding) {
      rounding = samples.size();
      samples.push_back({owner, {.root = StackRoot::kAllocatorRounding}, {0, 0, 0, 0}});
    }
    std::vector<std::int64_t>& sums = samples[*rounding].values;
    std::ranges::transform(sums, added, sums.begin(), [](std::int64_t sum, std::int64_t value) {
      return std::min(sum + value, 8 * kMost);
    });
  }
}

// What `before` has for each stack whose figures are different in `after`, with zeros for a new
// one. In a large heap, few stacks change within a window.
std::vector<RawSample> changed_samples(const RawProfile& before, const RawProfile& after) {
  const auto hash = [](const RawSample* sample) {
    return hash_of(sample->stack.frames) + sample->pid();
  };
  const auto is_same = [](const RawSample* left, const RawSample* right) {
    return left->pid() == right->pid() && left->stack == right->stack;
  };
  std::vector<std::pair<const RawSample*, std::array<Values, 2>>> sums;
  std::unordered_map<const RawSample*, std::size_t, decltype(hash), decltype(is_same)> places;
  sums.reserve(after.samples.size());
  places.reserve(after.samples.size());
  for (const RawProfile* profile : {&before, &after}) {
    for (const RawSample& sample : profile->samples) {
      const auto [place, is_new] = places.try_emplace(&sample, sums.size());
      if (is_new) sums.push_back({&sample, {}});
      Values& sum = sums[place->second].second[profile == &after ? 1 : 0];
      std::ranges::transform(sum, sample.values, sum.begin(), [](std::uint64_t a, std::uint64_t b) {
        return static_cast<std::int64_t>(a + b);  // a target's counters may be anything
      });
    }
  }
  std::vector<RawSample> changed;
  for (const auto& [sample, values] : sums) {
    const auto& [was, is] = values;
    if (was != is) changed.push_back({sample->owner, sample->stack, {was.begin(), was.end()}});
  }
  return changed;
}

void set_baseline(RawProfile& profile, std::shared_ptr<RawProfile> first) {
  if (first) first->samples = changed_samples(*first, profile);
  profile.baseline = std::move(first);
}

// What the profile misses, in all processes together.
class Shortfall {
 public:
  void add(Member& member, const ProbeSnapshot& snapshot, bool counts_live, RawProfile& profile) {
    const HeapChecker::Verdict verdict = checker_.judge(member, &snapshot);
    profile.heap_checks[member.pid()] = verdict.check;
    if (verdict.gap) add_gap(profile, in_process(member.pid(), *verdict.gap));
    if (!counts_live) return;
    misses_frees_ |= verdict.check.misses == HeapCheck::Misses::kFrees;
    unseen_bytes_ += verdict.unseen_bytes;
  }

  // One small helper with a heap of its own does not spoil the profile of a large server.
  [[nodiscard]] bool contradicts(const RawProfile& profile) const {
    double live = 0;
    for (const RawSample& sample : profile.samples)
      live += static_cast<double>(sample.values.back());
    return misses_frees_ || unseen_bytes_ > live;
  }

 private:
  HeapChecker checker_;
  bool misses_frees_ = false;
  double unseen_bytes_ = 0;
};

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

RawProfile read_heap(const Context& context, Snapshot& moment, bool opens_on_allocations) {
  ProfileShape shape{.sample_types = {{"alloc_objects", "count"},
                                      {"alloc_space", "bytes"},
                                      {"inuse_objects", "count"},
                                      {"inuse_space", "bytes"}},
                     .period_type = {"space", "bytes"},
                     .period = 0,
                     .default_sample_type = opens_on_allocations ? "alloc_space" : ""};
  LateStart late_start;
  Shortfall shortfall;
  RawProfile result = collect_from_probes(
      context, moment, std::move(shape),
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
        const bool counts_live = !member.has_ended() || &member == &context.tree().root() ||
                                 context.request.just_died.contains(member.pid());
        add_process(member, snapshot, counts_live, profile);
        shortfall.add(member, snapshot, counts_live, profile);
        late_start.add(member, snapshot);
      });
  late_start.tell(result);
  result.is_contradicted = shortfall.contradicts(result);
  return result;
}

// A reading before the window shows what grew, and stands in for a target that does not last.
class HeapCollector final : public Collector {
 public:
  HeapCollector(const Context& given, std::string_view name, bool opens_on_allocations)
      : Collector(given), name_(name), opens_on_allocations_(opens_on_allocations) {
    const Request& request = context.request;
    // Over a command's whole life, everything grows from nothing.
    const bool shows_growth = request.observes && !opens_on_allocations && !context.is_command();
    if (request.cpu_window == 0ns || !(shows_growth || request.reads_heap_first)) return;
    before_ = start_reading(std::make_shared<Snapshot>(context));
    if (request.reads_heap_first) before_.wait();
  }

  RawProfile finish(Snapshot& after) override {
    if (!context.request.reads_heap_first) {
      RawProfile profile = read_heap(context, after, opens_on_allocations_);
      set_baseline(profile, take_first_reading());
      if (!failure_.empty()) profile.note += (profile.note.empty() ? "" : ". ") + failure_;
      return profile;
    }
    const auto first = take_first_reading();
    try {
      // A process that is out of memory may hang its readers, and one that is on its way out may
      // have freed its heap, or have taken its figures with it.
      RawProfile profile = Supervisor{context.stop, kPatience, kGrace / 2}.get(
          start_reading(after.shared_from_this()));
      if (!first || !context.tree().root().has_ended()) {
        set_baseline(profile, first);
        return profile;
      }
    } catch (const std::exception&) {
      if (!first) throw;
    }
    first->note = fmt::format("{} was read before the CPU window", name_);
    return std::move(*first);
  }

 private:
  [[nodiscard]] std::future<RawProfile> start_reading(std::shared_ptr<Snapshot> moment) const {
    return start_task<RawProfile>(
        "read-heap", [own = context, moment = std::move(moment), opens = opens_on_allocations_] {
          return read_heap(own, *moment, opens);
        });
  }

  std::shared_ptr<RawProfile> take_first_reading() try {
    if (!before_.valid()) return nullptr;
    return std::make_shared<RawProfile>(
        Supervisor{context.stop, kPatience, kGrace / 2}.get(std::move(before_)));
  } catch (const Unavailable&) {
    return nullptr;  // the later reading says why
  } catch (const std::exception& error) {
    failure_ = fmt::format("nothing is known about the heap's growth: {}", error.what());
    return nullptr;
  }

  std::string_view name_;
  bool opens_on_allocations_;
  std::future<RawProfile> before_;
  std::string failure_;  // of that reading
};

}  // namespace

std::unique_ptr<Collector> begin_heap(const Context& context) {
  return std::make_unique<HeapCollector>(context, "heap", false);
}

std::unique_ptr<Collector> begin_allocs(const Context& context) {
  return std::make_unique<HeapCollector>(context, "allocs", true);
}

}  // namespace profpack
