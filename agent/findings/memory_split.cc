#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "agent/findings/live_findings.h"
#include "collectors/base/units.h"

namespace profpack {
namespace {

// What the heap profile knows.
struct LiveHeap {
  std::map<pid_t, double> bytes;
  bool is_complete = false;  // if not, missed blocks would be counted as slack
  bool has_gaps = true;
};

LiveHeap live_heap_of(std::span<const Outcome> outcomes) {
  const RawProfile* heap = profile_named(outcomes, "heap");
  if (heap == nullptr) heap = profile_named(outcomes, "tcmalloc");
  if (heap == nullptr) return {};
  const auto is_of_other_process = [](const Obstacle& gap) {
    return gap.reason.starts_with("pid ");
  };
  LiveHeap live{.is_complete = heap->covers == "since_start" &&
                               std::ranges::all_of(heap->gaps, is_of_other_process),
                .has_gaps = !heap->gaps.empty()};
  for (const RawSample& sample : heap->samples) {
    live.bytes[sample.pid()] += static_cast<double>(sample.values.back());
  }
  return live;
}

// Takes up to `wanted` out of `pool`, so that no estimate can make the parts exceed the whole.
double take(double& pool, double wanted) {
  const double taken = std::clamp(std::floor(wanted), 0.0, pool);
  pool -= taken;
  return taken;
}

class Split {
 public:
  // `exact_slack` is the allocator's own count of its free memory, if it gives one.
  explicit Split(std::optional<double> exact_slack) : exact_slack_(exact_slack) {}

  void add(const MemoryMap& map, const LiveHeap& heap) {
    const auto resident = [&](MappingKind kind) {
      return static_cast<double>(map[kind].resident_bytes);
    };
    auto anonymous = static_cast<double>(map.anonymous_bytes);
    auto shared = static_cast<double>(map.shared_bytes);
    whole_ += anonymous + shared + static_cast<double>(map.file_bytes);
    files_ += static_cast<double>(map.file_bytes);
    swapped_ += static_cast<double>(map.swapped_bytes);
    probe_ += take(shared, resident(MappingKind::kProbe));
    shared_ += shared;
    stacks_ += take(anonymous, resident(MappingKind::kStack));

    std::optional<double> live;
    if (const auto found = heap.bytes.find(map.label.pid); found != heap.bytes.end()) {
      live = found->second;
    } else if (!heap.has_gaps && map[MappingKind::kProbe].mappings > 0) {
      live = 0;
    }
    if (!map.is_examined) {
      live_ += take(anonymous, live.value_or(0));
      doubts_.insert("the memory map could not be read, or not in time");
    } else if (!map.other_allocator.empty()) {
      add_other_allocator(map, live, anonymous);
    } else {
      add_glibc(map, live, heap.is_complete && !map.is_fork, anonymous);
    }
    unexplained_ += anonymous;
  }

  manifest::Memory finish(std::size_t processes) && {
    if (exact_slack_) set_slack_aside(*exact_slack_);
    manifest::Memory memory;
    memory.set_resident_bytes(whole_);
    const auto add_part = [&](const char* name, double bytes, const std::string& note = {}) {
      if (bytes == 0) return;
      manifest::Memory::Part& part = *memory.add_parts();
      part.set_name(name);
      part.set_bytes(bytes);
      if (!note.empty()) part.set_note(note);
    };
    add_part("live heap", live_, live_note());
    add_part(
        "allocator slack", slack_,
        exact_slack_ ? "by the allocator's own count" : "what malloc holds beyond the live heap");
    add_part("heap", undivided_, "live and slack together; a heap profile tells them apart");
    add_part("stacks", stacks_);
    add_part("files", files_);
    add_part("shared", shared_);
    add_part("probe", probe_, "profpack's own tables");
    add_part("other mappings", other_,
             hidden_allocator_.empty()
                 ? "anonymous, and not glibc malloc's"
                 : fmt::format("anonymous, with {}'s heap among them", hidden_allocator_));
    add_part("unexplained", unexplained_, join(doubts_, "; "));
    std::vector<std::string> notes;
    if (processes > 1)
      notes.push_back(fmt::format(
          "summed over {} processes, so a page that they share counts for each", processes));
    if (swapped_ > 0) notes.push_back(about_size(swapped_) + " more is swapped out");
    if (!notes.empty()) memory.set_note(join(notes, "; "));
    return memory;
  }

 private:
  // Free blocks were once touched, so if both cannot be resident, the live blocks are taken as not.
  void set_slack_aside(double bytes) {
    double found = take(unexplained_, bytes);
    if (!hidden_allocator_.empty()) found += take(other_, bytes - found);
    const double hidden_by_live = take(live_, bytes - found);
    absent_ += hidden_by_live;
    slack_ += found + hidden_by_live;
  }

  [[nodiscard]] std::string live_note() const {
    std::vector<std::string> notes;
    if (!opaque_allocator_.empty()) {
      notes.push_back(fmt::format("at most, since untouched blocks hide as much of {}'s slack",
                                  opaque_allocator_));
    }
    if (absent_ > live_ / 10 && absent_ > (4 << 20)) {
      notes.push_back(about_size(absent_) + " more is allocated, but untouched or swapped out");
    }
    return join(notes, "; ");
  }

  // A large block is live for as long as it is mapped, so only the arenas have slack.
  void add_glibc(const MemoryMap& map, std::optional<double> live, bool knows_all,
                 double& anonymous) {
    const MemoryMap::Total& blocks = map[MappingKind::kLargeBlock];
    const double in_blocks = take(anonymous, static_cast<double>(blocks.resident_bytes));
    double in_arenas =
        take(anonymous, static_cast<double>(map[MappingKind::kArena].resident_bytes));
    double elsewhere =
        take(anonymous, static_cast<double>(map[MappingKind::kAnonymous].resident_bytes));
    if (!live) {
      undivided_ += in_blocks + in_arenas;
      other_ += elsewhere;
      return;
    }
    const double small = *live - static_cast<double>(blocks.mapped_bytes);
    // Live bytes beyond malloc's known mappings. They count only if past the sampling error.
    const double homeless = small - static_cast<double>(map[MappingKind::kArena].mapped_bytes);
    const double found =
        in_blocks + take(in_arenas, small) + (homeless > *live / 5 ? take(elsewhere, homeless) : 0);
    live_ += found;
    absent_ += std::max(*live - found, 0.0);
    other_ += elsewhere;
    (knows_all ? slack_ : unexplained_) += in_arenas;
    if (!knows_all)
      doubts_.insert(
          "slack, or blocks from before a fork or an injection, or from while sampling was off");
  }

  // From outside, these allocators' mappings look like any that the program makes itself.
  void add_other_allocator(const MemoryMap& map, std::optional<double> live, double& anonymous) {
    if (!live) {
      hidden_allocator_ = map.other_allocator;
      for (const MappingKind kind :
           {MappingKind::kArena, MappingKind::kLargeBlock, MappingKind::kAnonymous}) {
        other_ += take(anonymous, static_cast<double>(map[kind].resident_bytes));
      }
      return;
    }
    if (!exact_slack_) opaque_allocator_ = map.other_allocator;
    const double found = take(anonymous, *live);
    live_ += found;
    absent_ += *live - found;
    doubts_.insert(fmt::format("{}'s {}, or what the program mapped itself", map.other_allocator,
                               exact_slack_ ? "tables" : "slack"));
  }

  double whole_ = 0;
  double live_ = 0;
  double slack_ = 0;
  double undivided_ = 0;
  double stacks_ = 0;
  double files_ = 0;
  double shared_ = 0;
  double probe_ = 0;
  double other_ = 0;
  double unexplained_ = 0;
  double absent_ = 0;  // live, but not resident
  double swapped_ = 0;
  std::optional<double> exact_slack_;
  std::string hidden_allocator_;  // one whose heap is not known at all
  std::string opaque_allocator_;  // one whose live bytes are known, but not which are resident
  std::set<std::string> doubts_;
};

}  // namespace

manifest::Memory split_memory(std::span<const MemoryMap> maps, std::span<const Outcome> outcomes) {
  std::optional<double> slack;
  for (const Outcome& outcome : outcomes) {
    const auto said = outcome.profile ? outcome.profile->allocator_slack : std::nullopt;
    if (said) slack = static_cast<double>(*said);
  }
  const LiveHeap heap = live_heap_of(outcomes);
  Split split{slack};
  for (const MemoryMap& map : maps) split.add(map, heap);
  return std::move(split).finish(maps.size());
}

}  // namespace profpack
