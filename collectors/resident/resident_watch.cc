#include "collectors/resident/resident_watch.h"

#include <algorithm>

#include "collectors/base/task.h"

namespace profpack {
namespace {

constexpr Duration kPatience = 2s;

struct Pacing {
  int hz;
  int rest_per_look;
  Duration shortest_rest;
  Duration longest_rest;  // while no faults come
};
constexpr Pacing kInWindow{3000, 30, 20ms, 250ms};
constexpr Pacing kAllDay{250, 200, 50ms, 5s};

std::uint64_t resident_bytes_of(ProcessTree& tree) {
  std::uint64_t bytes = 0;
  for (const auto& each : tree.live_members())
    bytes += each.process->stat().value_or(TaskStat{}).resident_bytes;
  return bytes;
}

// A process that grows fast may soon be killed, and its pages can then no longer be looked at. So
// growth cuts a long rest short.
void rest(ProcessTree& tree, Duration length, const std::stop_token& end) {
  constexpr std::uint64_t kFastGrowth = 2 << 20;
  const Duration slice = std::max<Duration>(100ms, length / 16);
  const std::uint64_t before = length > slice ? resident_bytes_of(tree) : 0;
  for (; length > slice && !end.stop_requested(); length -= slice) {
    sleep_for(end, slice);
    if (resident_bytes_of(tree) > before + kFastGrowth) return;
  }
  sleep_for(end, length);
}

void keep_looking(ProcessTree& tree, ResidentLedger& ledger, const Pacing& pacing,
                  const std::stop_token& end) {
  for (Pace pace{pacing.rest_per_look}; !end.stop_requested();) {
    try {
      pace.measure([&] { ledger.look(tree); });
      rest(tree, std::clamp<Duration>(pace.rest(), pacing.shortest_rest, 5s), end);
    } catch (const std::system_error&) {  // descriptors may come back
      sleep_for(end, pacing.shortest_rest);
    }
    ledger.await_faults(pacing.longest_rest, end);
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
  wants_ = page_faults(session_, {pacing.hz, starts_at_exec});
  wants_.is_patient = span == Span::kAllDay;
  coverage_ = faults_->start(wants_);
  looks_ = start_task<void>("look-at-pages", [&pacing, held = session_, pages = ledger_,
                                              faults = faults_, stop = end_.get_token()] {
    keep_looking(held->tree(), *pages, pacing, stop);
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
