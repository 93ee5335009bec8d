#pragma once

#include <deque>
#include <functional>
#include <mutex>
#include <span>

#include "collectors/history/step.h"
#include "collectors/model/kept_stacks.h"
#include "collectors/resident/resident_ledger.h"

namespace profpack {

struct HistoryLimits {
  Duration age{};  // 0 for no history
  std::size_t bytes = std::size_t{32} << 20;
};

// Whether a reader may have what was recorded of a process while it had that audience.
using HistoryFilter = std::function<bool(pid_t, const Audience&)>;

// The past of one life of a target. It has its own copies of the modules in its stacks, so it
// outlasts the process, its libraries and the session that saw them. Thread-safe.
//
// Past its size, it joins neighbouring steps and gives up their lightest stacks, though not their
// time. Only when that is exhausted does it drop the oldest.
class History {
 public:
  struct Owner {
    ThreadLabel thread;
    SharedVector<Label> labels;
    Audience audience;
    bool is_running = false;
    bool is_busy = false;

    auto operator<=>(const Owner&) const = default;
  };
  struct Entry {
    std::shared_ptr<const Owner> owner;
    std::shared_ptr<const KeptStack> stack;
    Duration time{};
  };
  struct Step {
    std::int64_t start = 0;  // seconds of the monotonic clock
    std::int64_t end = 0;
    Readings readings;
    Audience of_root;
    Audience of_all;  // its processes, whose sums the readings are
    std::vector<Entry> entries;

    void append(const Step& later);
  };

  // The history at one moment. Work on it holds up nobody.
  struct Copy {
    pid_t root = 0;
    std::vector<Step> steps;
    std::vector<std::pair<Obstacle, std::int64_t>> gaps;
    std::shared_ptr<const void> hold;

    // The profile `recent`, which carries system/history.json. Throws Unavailable.
    RawProfile profile(const HistoryFilter& may_see) &&;
  };

  History(pid_t root, HistoryLimits limits) : root_(root), limits_(limits) {}

  // Steps come in order. A second may come in two parts.
  void add(const RawStep& raw);

  // It ends with the steps that are still `open`.
  Copy copy(std::span<const RawStep> open = {});

  // Resident memory, with what a fork has inherited counted only for its parent. A change in this
  // is a real one, unlike a change in the sum of the processes' own figures.
  std::uint64_t resident_bytes_in(const TreeUsage& usage);

  [[nodiscard]] std::size_t bytes() const;

  // What was touched since the history began. It has limits of its own, and no age.
  [[nodiscard]] const std::shared_ptr<ResidentLedger>& resident() const { return resident_; }
  void note_audiences(const std::map<pid_t, Audience>& audiences);
  // Keeps the processes that a reader could ask about for all of that time.
  RawProfile visible_part(RawProfile resident, const HistoryFilter& may_see) const;

 private:
  static std::size_t bytes_behind(const Owner& owner);

  Step intern(const RawStep& raw);
  void thin_out(Step& step, std::size_t kept);
  bool join_shortest();
  void shrink();
  void sweep();
  [[nodiscard]] std::size_t used_bytes() const;
  [[nodiscard]] bool is_over_limits() const;

  const pid_t root_;
  const HistoryLimits limits_;
  mutable std::mutex mutex_;
  KeptStacks stacks_;
  Pool<Owner, bytes_behind> owners_;
  std::deque<Step> steps_;
  std::size_t entries_ = 0;
  std::vector<std::pair<Obstacle, std::int64_t>> gaps_;  // each with the last second that had it
  std::map<pid_t, std::uint64_t> inherited_bytes_;
  const std::shared_ptr<ResidentLedger> resident_ = std::make_shared<ResidentLedger>();
  std::map<pid_t, std::pair<Audience, Clock::time_point>> audiences_;  // and when last seen
  // While a copy holds this, giving up steps would free none of their stacks.
  const std::shared_ptr<const void> hold_ = std::make_shared<char>();
};

Unavailable no_history_yet();
Obstacle history_withheld();

}  // namespace profpack
