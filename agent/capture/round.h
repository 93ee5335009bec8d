// Collectors that begin together, are fed side by side, and finish on one snapshot.
#pragma once

#include <span>

#include "collectors/profiles/collector.h"
#include "collectors/profiles/outcome.h"

namespace profpack {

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
  // exit. Then it finishes. With no `at_least`, those before the first window do not wait for it.
  void complete(Duration at_least, std::vector<Outcome>& outcomes);

  // Ends the windows now, and appends what became of each profile.
  void finish(std::vector<Outcome>& outcomes) { finish(std::exchange(jobs_, {}), outcomes); }

  // Null unless a collector has had the threads read.
  [[nodiscard]] const Snapshot::Threads& dump() const { return dump_; }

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
  void wait_out(Duration at_least);
  void finish(std::vector<Job> jobs, std::vector<Outcome>& outcomes);

  Context context_;
  Duration limit_;
  std::vector<Job> jobs_;
  Snapshot::Threads dump_;
};

}  // namespace profpack
