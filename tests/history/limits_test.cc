// The bounds of a history, with made-up seconds.
#include <algorithm>

#include "collectors/history/history.h"
#include "testing.h"

namespace profpack::test {
namespace {

constexpr pid_t kRoot = 10;
constexpr std::int64_t kSampleNs = 1'000'000;

bool anyone(pid_t /*pid*/, const Audience& /*audience*/) { return true; }

// One heavy stack that is always the same, and light ones that are never seen again. The module is
// gone once the step has been added.
void add_second(History& history, std::int64_t second, std::uint64_t light_stacks) {
  const Module module{.path = "/lib/plugin-" + std::to_string(second / 10)};
  RawStep step{second, {.length = 1s}};
  const auto add = [&](std::uint64_t leaf, std::int64_t ns) {
    step.samples.push_back({{{kRoot, "shop"}, kRoot, "main"},
                            {{{&module, leaf}, {&module, 1}}, StackRoot::kFirstFrame},
                            {ns, ns},
                            {{"state", "running"}}});
  };
  add(2, 100 * kSampleNs);
  for (std::uint64_t stack = 0; stack < light_stacks; ++stack) {
    add(1000 * (second + 1) + stack, kSampleNs);
  }
  history.add(step);
}

std::int64_t cpu_of(const RawProfile& profile, bool only_heavy = false) {
  std::int64_t sum = 0;
  for (const RawSample& sample : profile.samples) {
    const bool is_heavy = !sample.stack.frames.empty() && sample.stack.frames[0].address == 2;
    if (is_heavy || !only_heavy) sum += sample.values[1];
  }
  return sum;
}

}  // namespace

TEST_SUITE_BEGIN("history-limits");

TEST_CASE("a history that is filled a thousand times keeps its age, its size and its modules") {
  History history{kRoot, {.age = 10s}};
  std::size_t early = 0;
  std::size_t late = 0;
  for (std::int64_t second = 0; second < 10'000; ++second) {
    add_second(history, second, 2);
    std::size_t& most = second < 100 ? early : late;
    most = std::max(most, history.bytes());
  }
  CHECK(late < early + 100);
  const RawProfile profile = history.copy().profile(anyone);
  CHECK(profile.gaps.empty());
  CHECK(profile.shape.duration == 10s);
  CHECK(cpu_of(profile) == 10 * 102 * kSampleNs);
  CHECK(profile.samples.front().stack.frames.front().module->path == "/lib/plugin-999");
}

TEST_CASE("past its size it gets coarser before it gets shorter, and says so") {
  const auto fill = [](std::size_t bytes) {
    History history{kRoot, {.age = 64s, .bytes = bytes}};
    for (std::int64_t second = 0; second < 64; ++second) {
      add_second(history, second, 50);
      REQUIRE(history.bytes() <= bytes);
    }
    return history.copy().profile(anyone);
  };
  const RawProfile coarse = fill(400 << 10);
  CHECK(coarse.shape.duration == 64s);
  CHECK(cpu_of(coarse) == 64 * 150 * kSampleNs);
  CHECK(cpu_of(coarse, true) == 64 * 100 * kSampleNs);
  REQUIRE(coarse.gaps.size() == 1);
  CHECK_CONTAINS(coarse.gaps[0].reason, "longer steps");

  const RawProfile shorter = fill(64 << 10);
  CHECK(shorter.shape.duration < 64s);
  CHECK(cpu_of(shorter) == shorter.shape.duration / 1s * 150 * kSampleNs);
  CHECK(
      std::ranges::any_of(shorter.gaps, [](auto& gap) { return contains(gap.reason, "shorter"); }));
}

TEST_CASE("a reader gets no second from before it could ask about the root") {
  History history{kRoot, {.age = 60s}};
  for (std::int64_t second = 0; second < 10; ++second) {
    history.add({second, {.length = 1s}, {}, {{kRoot, {.user = second < 6 ? 0 : 1000}}}});
  }
  const auto as_user = [](pid_t /*pid*/, const Audience& had) { return had.user == 1000; };
  const RawProfile profile = history.copy().profile(as_user);
  CHECK(profile.shape.duration == 4s);
  REQUIRE(profile.gaps.size() == 1);
  CHECK_CONTAINS(profile.gaps[0].reason, "withheld");
}

TEST_CASE("a tree's sizes go only to a reader who could ask about all of it") {
  History history{kRoot, {.age = 60s}};
  history.add({0, {.length = 1s, .levels = {{4096, 1, 3}}}, {}, {{kRoot, {.is_public = true}}}});
  const auto gauges_for = [&](const HistoryFilter& may_see) {
    return history.copy().profile(may_see).attachments.begin()->second;
  };
  CHECK_CONTAINS(gauges_for(anyone), "4096");
  CHECK(!contains(gauges_for([](pid_t, const Audience& had) { return had.is_public; }), "bytes"));
}

TEST_CASE("a reader at work does not cost a full history its past") {
  History history{kRoot, {.age = 64s, .bytes = 400 << 10}};
  for (std::int64_t second = 0; second < 60; ++second) add_second(history, second, 50);
  {
    const History::Copy held = history.copy();
    for (std::int64_t second = 60; second < 63; ++second) add_second(history, second, 50);
  }
  add_second(history, 63, 50);
  CHECK(history.bytes() <= 400 << 10);
  CHECK(history.copy().profile(anyone).shape.duration == 64s);
}

TEST_SUITE_END();

}  // namespace profpack::test
