// Collectors that begin together, are fed side by side, and finish on one snapshot.
#pragma once

#include <span>

#include "collectors/profiles/collector.h"
#include "collectors/profiles/outcome.h"

namespace profpack {

// How long a collector may take to begin, and to finish.
inline constexpr Duration kSnapshotLimit = 60s;

// Each step of a collector runs on a thread that can be left behind, and its failure costs only its
// own profile.
class Round {
 public:
  explicit Round(Context context, Duration limit = kSnapshotLimit)
      : context_(std::move(context)), limit_(limit) {}

  // With `previous`, a round of the same kinds, each sample goes to exactly one of the two.
  void begin(std::span<const ProfileKind* const> kinds, const Round* previous = nullptr);

  // Whether a collector could not begin.
  [[nodiscard]] bool has_refusal() const;

  // Sleeps until every window has passed and `at_least` too, or until a cancel or the target's
  // exit.
  void wait_out(Duration at_least);

  // Appends what became of each profile. Returns the thread dump, if one of them took it.
  Snapshot::Threads finish(std::vector<Outcome>& outcomes);

 private:
  struct Job {
    const ProfileKind* kind;
    std::shared_ptr<Window> window = std::make_shared<Window>();
    std::shared_ptr<Collector> collector;  // null if it could not begin
    Outcome outcome{kind->name};

    [[nodiscard]] Duration wanted() const { return collector ? collector->window() : 0ns; }
  };

  template <typename Result>
  std::optional<Result> run(Job& job, std::function<Result()> step);

  Context context_;
  Duration limit_;
  std::vector<Job> jobs_;
};

// Why a window was shorter than was asked for.
Obstacle early_end(Duration length, bool has_target_ended);

// Of a capture of one profile. Throws Unavailable if it gave nothing.
RawProfile only_profile(std::vector<Outcome>& outcomes);

}  // namespace profpack
