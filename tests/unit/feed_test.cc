// The feed, with sources that count.
#include "collectors/feed/feed.h"

#include <numeric>

#include "testing.h"

namespace profpack::test {
namespace {

struct Tally {
  std::atomic<int> starts = 0;
  std::atomic<int> running = 0;
  std::atomic<std::uint64_t> polls = 0;
};

// Publishes 1, 2, 3 and so on, as counts of lost events.
Wants counter(
    Tally& tally, const std::string& settings = "", const std::function<void()>& on_poll = [] {}) {
  struct Counter final : Source {
    Counter(Tally& given, std::function<void()> hook) : tally(given), on_poll(std::move(hook)) {
      ++tally.starts;
      ++tally.running;
    }
    Counter(const Counter&) = delete;
    Counter& operator=(const Counter&) = delete;
    ~Counter() override { --tally.running; }
    void poll(const Sink& sink) override {
      on_poll();
      sink({LostEvents{++tally.polls}});
    }
    [[nodiscard]] Duration rest() const override { return 0ns; }

    Tally& tally;
    std::function<void()> on_poll;
  };
  return {"count", settings, false,
          [&tally, on_poll] { return std::make_unique<Counter>(tally, on_poll); }};
}

struct Listener {
  explicit Listener(Feed& feed, const std::stop_token& replaces = {})
      : events(
            feed, [this](const Event& event) { numbers.push_back(event.as<LostEvents>()->count); },
            end.get_token(), replaces) {}

  std::vector<std::uint64_t> finish() {
    end.request_stop();
    events.drain();
    return numbers;
  }

  std::vector<std::uint64_t> numbers;
  std::stop_source end;
  Subscription events;
};

void await_polls(const Tally& tally, std::uint64_t more) {
  wait_until("more polls", [&, goal = tally.polls + more] { return tally.polls >= goal; });
}

}  // namespace

TEST_SUITE_BEGIN("feed");

TEST_CASE("equal wants share a source, which stops with its last subscriber") {
  Feed feed;
  Tally tally;
  Listener first{feed};
  first.events.start(counter(tally));
  await_polls(tally, 3);
  Listener second{feed};
  second.events.start(counter(tally));
  CHECK(tally.starts == 1);
  CHECK(first.finish().front() == 1);
  CHECK(tally.running == 1);
  const auto later = second.finish();
  CHECK(later.front() > 3);
  CHECK(later.back() == tally.polls);
  CHECK(tally.running == 0);
}

TEST_CASE("subscriptions that replace each other get each event exactly once") {
  Feed feed;
  Tally tally;
  std::vector<std::uint64_t> all;
  auto current = std::make_unique<Listener>(feed);
  current->events.start(counter(tally));
  for (int round = 0; round <= 30; ++round) {
    auto next = std::make_unique<Listener>(feed, current->end.get_token());
    if (round < 30) next->events.start(counter(tally));
    await_polls(tally, round % 3);
    std::ranges::copy(current->finish(), std::back_inserter(all));
    current = std::move(next);
  }
  std::vector<std::uint64_t> expected(tally.polls);
  std::iota(expected.begin(), expected.end(), 1);
  CHECK(all == expected);
}

TEST_CASE("a source that hangs holds up no other") {
  Feed feed;
  Tally hung;
  Tally lively;
  std::promise<void> release;
  Listener listener{feed};
  listener.events.start(
      counter(hung, "hung", [gate = release.get_future().share()] { gate.wait(); }));
  listener.events.start(counter(lively));
  await_polls(lively, 5);
  CHECK(hung.polls == 0);
  release.set_value();
  const std::size_t events = listener.finish().size();
  CHECK(events == hung.polls + lively.polls);
}

TEST_CASE("a source's failure reaches its subscribers, and the next one starts it afresh") {
  Feed feed;
  Tally tally;
  Listener listener{feed};
  const Wants refused{"count", "", false,
                      []() -> std::unique_ptr<Source> { throw Unavailable{"no", "none"}; }};
  CHECK_THROWS_AS(listener.events.start(refused), Unavailable);
  listener.events.start(counter(tally, "", [] { throw std::runtime_error{"it broke"}; }));
  CHECK_THROWS_WITH(listener.finish(), "it broke");
  CHECK(tally.running == 0);
}

TEST_CASE("a fold that throws costs only its own subscriber") {
  Feed feed;
  Tally tally;
  Listener sound{feed};
  sound.events.start(counter(tally));
  Subscription broken{feed, [](const Event&) { throw std::runtime_error{"it broke"}; }, {}};
  broken.start(counter(tally));
  CHECK_THROWS_WITH(broken.drain(), "it broke");
  await_polls(tally, 3);
  const std::size_t events = sound.finish().size();
  CHECK(events == tally.polls);
}

TEST_SUITE_END();

}  // namespace profpack::test
