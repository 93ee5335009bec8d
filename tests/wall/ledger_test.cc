// The wall profile's arithmetic, on literal events.
#include "collectors/profiles/wall_ledger.h"
#include "testing.h"

namespace profpack::test {
namespace {

using Times = std::map<std::string, std::int64_t>;

// One thread, polled every 10 ms.
class Polls {
 public:
  Polls& add(WallTimes::Thread thread, int count = 1) {
    thread.tid = 1;
    thread.length = 10ms;
    for (; count > 0; --count)
      ledger_.fold({WallTimes{{1}, 10ms, false, true, {thread}}, now_ += 10ms});
    return *this;
  }

  // In milliseconds, by state and system call.
  [[nodiscard]] Times times() const {
    Times times;
    for (const RawSample& sample : ledger_.samples(true)) {
      std::string key = std::get<std::string>(sample.labels.front().value);
      if (sample.labels.size() > 1) key += " " + std::get<std::string>(sample.labels.back().value);
      times[key] += Duration{sample.values[0]} / 1ms;
    }
    return times;
  }

 private:
  WallLedger ledger_;
  Clock::time_point now_;
};

std::shared_ptr<const Sleep> in(const char* call, Sleep::Verdict verdict = {}) {
  return std::make_shared<const Sleep>(Sleep{.syscall = call, .verdict = verdict});
}

}  // namespace

TEST_SUITE_BEGIN("wall");

TEST_CASE("short sleeps that polls miss do not swell a long one") {
  const auto idle = in("accept", Sleep::Verdict::kIdle);
  Polls polls;
  polls.add({.sleep = idle}).add({.has_run = false, .sleep = idle}, 49);
  polls.add({.running = 4ms, .sleep = in("fsync", Sleep::Verdict::kBlocked)}, 30);
  polls.add({.running = 4ms}, 20);
  CHECK(polls.times() == Times{{"idle accept", 500}, {"blocked fsync", 300}, {"running", 200}});
}

TEST_CASE("a thread that was woken but got no CPU is not counted as asleep") {
  const auto sleep = in("read");
  Polls polls;
  polls.add({.sleep = sleep}).add({.has_run = false, .sleep = sleep}, 9);
  polls.add({.running = 10ms, .woken = 40ms});
  polls.add({.has_run = false}, 3);
  CHECK(polls.times() ==
        Times{{"sleeping read", 60}, {"runnable read", 40}, {"running", 10}, {"runnable", 30}});
}

TEST_CASE("one sighting is not charged all the time that nothing explains") {
  Polls polls;
  polls.add({.running = 5ms}, 99).add({.running = 5ms, .sleep = in("read")});
  CHECK(polls.times() == Times{{"running", 500}, {"sleeping read", 40}, {"sleeping", 460}});
}

TEST_CASE("a wait for a child is blocked only if it is repeated") {
  const auto wait = in("wait4", Sleep::Verdict::kBlockedIfRepeated);
  Polls polls;
  polls.add({.sleep = wait}).add({.has_run = false, .sleep = wait}, 9);
  CHECK(polls.times() == Times{{"sleeping wait4", 100}});
  CHECK(polls.add({.sleep = wait}, 2).times() == Times{{"blocked wait4", 120}});
}

TEST_SUITE_END();

}  // namespace profpack::test
