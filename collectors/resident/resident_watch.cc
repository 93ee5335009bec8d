#include "collectors/resident/resident_watch.h"

#include <algorithm>

#include "collectors/base/task.h"

namespace profpack {
namespace {

constexpr Duration kPatience = 2s;

struct Pacing {
  int rest_per_look;
  Duration shortest_rest;
  Duration longest_rest;  // while no faults come
};
constexpr Pacing kInWindow{30, 20ms, 250ms};
constexpr Pacing kAllDay{200, 50ms, 5s};

std::uint64_t resident_bytes_of(ProcessTree& tree) {
  std::uint64_t bytes = 0;
  for (const auto& each : tree.live_members())
    bytes += each.process->stat().value_or(TaskStat{}).resident_bytes;
  return bytes;
}

// Rests, and then waits for faults. A process that grows fast may soon be killed, and its pages can
// then no longer be looked at. So growth cuts both short, and then this returns true.
bool rest(ProcessTree& tree, ResidentLedger& ledger, Duration length, Duration longest_wait,
          const std::stop_token& end) {
  constexpr std::uint64_t kFastGrowth = 2 << 20;
  const Duration slice = std::max<Duration>(100ms, length / 16);
  const std::uint64_t before = resident_bytes_of(tree);
  for (Duration spent{}; spent < length + longest_wait && !end.stop_requested();) {
    const bool is_resting = spent < length;
    const Duration step = is_resting ? std::min(slice, length - spent) : 3 * slice;
    if (is_resting) sleep_for(end, step);
    if (!is_resting && ledger.await_faults(step, end)) break;
    if (resident_bytes_of(tree) > before + kFastGrowth) return true;
    spent += step;
  }
  return false;
}

void keep_looking(Session& session, ResidentLedger& ledger, const Wants& faults,
                  const Pacing& pacing, const std::stop_token& end) {
  for (Pace pace{pacing.rest_per_look}; !end.stop_requested();) {
    try {
      pace.measure([&] { ledger.look(session.tree()); });
      const auto length = std::clamp<Duration>(pace.rest(), pacing.shortest_rest, 5s);
      // A patient source would keep its samples for up to a second.
      if (rest(session.tree(), ledger, length, pacing.longest_rest, end) && faults.is_patient) {
        session.feed().poll_now({faults}, kPatience);
      }
    } catch (const std::system_error&) {  // descriptors may come back
      sleep_for(end, pacing.longest_rest);
    }
  }
}

}  // namespace

ResidentWatch::ResidentWatch(std::shared_ptr<Session> session,
                             std::shared_ptr<ResidentLedger> ledger, Span span, bool starts_at_exec,
                             const std::stop_token& end)
    : session_(std::move(session)),
      ledger_(std::move(ledger)),
      on_end_(end, [this] { end_.request_stop(); }),
      faults_(std::make_shared<Subscription>(
          session_->feed(), std::bind_front(&ResidentLedger::fold, ledger_), end_.get_token())) {
  const Pacing& pacing = span == Span::kWindow ? kInWindow : kAllDay;
  wants_ = page_faults(session_, starts_at_exec);
  wants_.is_patient = span == Span::kAllDay;
  coverage_ = faults_->start(wants_);
  looks_ = start_task<void>(
      "look-at-pages", [&pacing, held = session_, pages = ledger_, faults = faults_, wants = wants_,
                        stop = end_.get_token()] {
        keep_looking(*held, *pages, wants, pacing, stop);
        std::ignore = faults->drains_within(kPatience);
        pages->look_closely(held->tree());
      });
}

ResidentWatch::~ResidentWatch() {
  end_.request_stop();
  faults_->cancel();
}

void ResidentWatch::finish() { looks_.wait_for(kPatience); }

RawProfile ResidentWatch::read() {
  if (end_.stop_requested()) {
    if (looks_.wait_for(2 * kPatience) == std::future_status::ready) looks_.get();
  } else {
    session_->feed().poll_now({wants_}, kPatience);
    start_task<void>("look-at-pages", [held = session_, pages = ledger_] {
      pages->look_closely(held->tree());
    }).wait_for(kPatience);
  }
  faults_->check();
  RawProfile profile = ledger_->profile();
  profile.source = coverage_.source;
  for (const Obstacle& gap : coverage_.blind_spots) add_gap(profile, gap);
  return profile;
}

}  // namespace profpack
