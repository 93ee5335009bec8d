#pragma once

#include <list>

#include "collectors/feed/session.h"
#include "collectors/feed/sources.h"
#include "collectors/history/history.h"
#include "collectors/profiles/request.h"
#include "collectors/profiles/wall_ledger.h"
#include "collectors/resident/resident_watch.h"

namespace profpack {

// Fills a history from one session's feed, which it shares with that session's captures. It never
// waits for long, however stuck the target is. Thread-safe.
//
// Each second has a ledger like the wall profile's. It stays open until all sources have told of
// that second.
class HistoryWriter {
 public:
  // With no `is_public`, every process of the session is.
  HistoryWriter(std::shared_ptr<Session> session, std::shared_ptr<History> history,
                const CpuSettings& cpu, ProcessFilter is_public = {});

  // Up to this moment, or to the target's end. Throws Unavailable.
  RawProfile read(Past what, const HistoryFilter& may_see);

  // Takes the last events, and leaves everything to the history.
  void finish();

  // Notes what the sources cannot give. False if one has failed, or gives no stacks.
  bool check_sources();

 private:
  struct Tap {
    Tap(HistoryWriter& writer, Wants wanted);
    void open(bool awaits_start);
    [[nodiscard]] std::optional<Obstacle> failure() const;

    Wants wants;
    Subscription events;
    std::optional<Obstacle> refusal;
  };
  struct OpenStep {
    WallLedger ledger;
    std::map<pid_t, Clock::time_point> polled_at;  // by tid
    std::vector<CpuSample> samples;
    Duration counted_cpu{};  // by the kernel, for the whole tree
    Readings readings;
    std::map<pid_t, Audience> audiences;
    bool is_readable = true;
    bool has_losses = false;
  };
  struct Reading {
    Clock::time_point time;
    Duration cpu{};
    Delays delays;
    Readings::Levels levels;
    std::map<pid_t, Audience> audiences;
  };

  void fold(const Event& event);
  void add(const CpuSample& sample, const Event& event);
  void add(const WallTimes& times, Clock::time_point time);
  void add(const TreeUsage& usage, Reading now);
  [[nodiscard]] Reading take_reading(const TreeUsage& usage, Clock::time_point time) const;

  RawProfile read_recent(const HistoryFilter& may_see);
  void note_refusals();
  void close_steps(std::int64_t before);
  static void add_last_work(std::int64_t second, const OpenStep& step,
                            std::vector<RawSample>& samples);
  [[nodiscard]] RawStep settle(std::int64_t second, const OpenStep& step, Duration& owed) const;

  const std::shared_ptr<Session> session_;
  const std::shared_ptr<History> history_;
  const ModuleCatalog::Pin pin_ = session_->tree().catalog().pin();
  const ProcessFilter is_public_;
  const DelayCounters delays_;
  const Duration period_;
  const Clock::time_point start_ = Clock::now();

  std::mutex mutex_;  // held by the folds
  std::map<std::int64_t, OpenStep> open_;
  std::int64_t first_open_ = 0;
  Clock::time_point covered_until_ = start_;
  Clock::time_point polled_until_ = start_;
  Clock::time_point last_poll_ = start_;
  std::map<pid_t, Clock::time_point> refused_;  // by the tree, and when it last said so
  std::optional<Reading> last_reading_;
  Duration owed_cpu_{};  // that the kernel counted and no thread showed; it may be negative
  bool samples_cover_kernel_ = true;
  std::vector<Obstacle> gaps_;

  std::mutex control_;  // one of `read` and `finish` at a time
  std::stop_source end_;
  std::list<Tap> taps_;  // the first is for CPU samples
  std::optional<ResidentWatch> resident_;
  Obstacle why_no_resident_;
};

}  // namespace profpack
