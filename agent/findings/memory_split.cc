#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "agent/findings/live_findings.h"
#include "agent/findings/live_heap.h"
#include "collectors/base/units.h"

namespace profpack {
namespace {

// Takes up to `wanted` out of `pool`, so that no estimate can make the parts exceed the whole.
double take(double& pool, double wanted) {
  const double taken = std::clamp(std::floor(wanted), 0.0, pool);
  pool -= taken;
  return taken;
}

class Split {
 public:
  explicit Split(LiveHeap heap) : heap_(std::move(heap)) {}

  void add(const MemoryMap& map) {
    const MappingSurvey survey = map.survey.value_or(MappingSurvey{});
    auto anonymous = static_cast<double>(map.added.anonymous);
    auto shared = static_cast<double>(map.added.shared);
    ++processes_;
    guesses_ += map.is_guess ? 1 : 0;
    whole_ += static_cast<double>(map.added.total());
    files_ += static_cast<double>(map.added.files);
    swapped_ += static_cast<double>(map.counts.swapped_bytes);
    probe_ += take(shared, survey.resident(MappingKind::kProbe));
    shared_ += shared;
    stacks_ += take(anonymous, survey.resident(MappingKind::kStack));

    std::optional<double> live;  // and resident
    if (const auto found = heap_.bytes.find(map.label.pid); found != heap_.bytes.end()) {
      live = found->second * map.resident_share_of_live_heap;
      believed_ += found->second;
      absent_ += found->second - *live;
    }
    if (!map.survey) {
      live_ += take(anonymous, live.value_or(0));
      doubts_.insert("the memory map could not be read, or not in time");
    } else if (!map.other_allocator.empty()) {
      add_other_allocator(map.other_allocator, survey, live, anonymous);
    } else {
      add_glibc(survey, live, heap_.is_complete && !map.is_fork, anonymous);
    }
    unexplained_ += anonymous;
  }

  manifest::Memory finish() && {
    if (heap_.exact_slack) set_slack_aside(*heap_.exact_slack);
    manifest::Memory memory;
    memory.set_resident_bytes(whole_);
    memory.set_processes(processes_);
    const auto add_part = [&](const char* name, double bytes, const std::string& note = {}) {
      if (bytes == 0) return;
      manifest::Memory::Part& part = *memory.add_parts();
      part.set_name(name);
      part.set_bytes(bytes);
      if (!note.empty()) part.set_note(note);
    };
    add_part("live heap", live_, live_note());
    add_part("allocator slack", slack_,
             heap_.exact_slack ? "by the allocator's own count"
                               : "what malloc holds beyond the live heap");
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
    if (guesses_ > 0) {
      notes.push_back(fmt::format("a guess for {}, whose pages could not be read, or not in time",
                                  counted(guesses_, "process")));
    }
    if (swapped_ > 0) notes.push_back(about_size(swapped_) + " more is swapped out");
    if (!notes.empty()) memory.set_note(join(notes, "; "));
    return memory;
  }

 private:
  // The allocator's count may include free blocks that were never touched.
  void set_slack_aside(double bytes) {
    slack_ += take(unexplained_, bytes);
    if (!hidden_allocator_.empty()) slack_ += take(other_, bytes - slack_);
    // The live heap is only an estimate, so it yields as far as its error goes.
    const double rest = bytes - slack_;
    if (rest <= 5 * std::sqrt(live_ * heap_.rate)) slack_ += take(live_, rest);
  }

  // Why it differs from the heap profile's total, which the same screen shows.
  [[nodiscard]] std::string live_note() const {
    const std::string total = about_size(heap_.total);
    if (total == about_size(live_)) return "";
    const double error = believed_ - absent_ - live_;
    std::vector<std::string> reasons;
    const auto add = [&](double bytes, std::string_view what) {
      if (bytes < std::abs(heap_.total - live_) / 20) return;
      reasons.push_back(fmt::format("{} {}", about_size(bytes), what));
    };
    add(absent_, "is untouched or swapped out");
    add(heap_.total - believed_, "is of processes that have ended or contradict it");
    add(std::abs(error), error > 0 ? "is sampling error" : "more escaped sampling");
    return fmt::format("of the profile's {}, {}", total, join(reasons, " and "));
  }

  // A large block is live for as long as it is mapped, so only the arenas have slack.
  void add_glibc(const MappingSurvey& survey, std::optional<double> live, bool knows_all,
                 double& anonymous) {
    const double in_blocks = take(anonymous, survey.resident(MappingKind::kLargeBlock));
    double in_malloc = in_blocks + take(anonymous, survey.resident(MappingKind::kArena));
    double elsewhere = take(anonymous, survey.resident(MappingKind::kAnonymous));
    if (!live) {
      undivided_ += in_malloc;
      other_ += elsewhere;
      return;
    }
    // Live bytes beyond malloc's known mappings. They count only if past the sampling error.
    const double homeless = *live - in_malloc;
    live_ += take(in_malloc, std::max(*live, knows_all ? in_blocks : 0));
    if (homeless > *live / 5) live_ += take(elsewhere, homeless);
    other_ += elsewhere;
    (knows_all ? slack_ : unexplained_) += in_malloc;
    if (!knows_all)
      doubts_.insert(
          "slack, or blocks from before a fork or an injection, or from while sampling was off");
  }

  // From outside, these allocators' mappings look like any that the program makes itself.
  void add_other_allocator(const std::string& name, const MappingSurvey& survey,
                           std::optional<double> live, double& anonymous) {
    if (!live) {
      hidden_allocator_ = name;
      for (const MappingKind kind :
           {MappingKind::kArena, MappingKind::kLargeBlock, MappingKind::kAnonymous}) {
        other_ += take(anonymous, survey.resident(kind));
      }
      return;
    }
    live_ += take(anonymous, *live);
    doubts_.insert(fmt::format("{}'s {}, or what the program mapped itself", name,
                               heap_.exact_slack ? "tables" : "slack"));
  }

  LiveHeap heap_;
  std::uint32_t processes_ = 0;
  std::uint32_t guesses_ = 0;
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
  double believed_ = 0;  // of the profile's live bytes
  double absent_ = 0;    // of those, the ones that are not resident
  double swapped_ = 0;
  std::string hidden_allocator_;  // one whose heap is not known at all
  std::set<std::string> doubts_;
};

}  // namespace

manifest::Memory split_memory(std::span<const MemoryMap> maps, std::span<const Outcome> outcomes) {
  Split split{LiveHeap::of(outcomes)};
  for (const MemoryMap& map : maps) split.add(map);
  return std::move(split).finish();
}

}  // namespace profpack
