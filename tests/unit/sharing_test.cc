// What keeps the agent small and quick: interned stacks, packed samples, and the list of pids.
#include <algorithm>
#include <array>
#include <thread>

#include "agent/formats/profile_builder.h"
#include "collectors/linux/pid_list.h"
#include "collectors/model/stack.h"
#include "testing.h"

namespace profpack::test {

TEST_SUITE_BEGIN("sharing");

TEST_CASE("equal stacks share their frames, and an edit of one leaves the other alone") {
  const Module module;
  const std::vector<Frame> frames{{&module, 1}, {&module, 2}};
  const SharedVector<Frame> first = intern(frames);
  SharedVector<Frame> second = intern(frames);
  CHECK(first.data() == second.data());
  CHECK(intern(std::span{frames}.first(1)).size() == 1);
  second.push_back({&module, 3});
  CHECK(std::ranges::equal(first, frames));
  CHECK(second.size() == 3);
}

TEST_CASE("a packed profile has the bytes of the whole message") {
  ProfileBuilder builder{{.sample_types = {{"a", "count"}, {"b", "bytes"}}}};
  const std::array<ProfileBuilder::Line, 1> lines{{{"f", "f"}}};
  const std::array<std::uint64_t, 1> stack{builder.add_location(0, 1, lines)};
  for (std::int64_t number = 0; number < 2000; ++number) {
    builder.add_sample(stack, std::array<std::int64_t, 2>{1, number},
                       std::array{Label{"group", number % 500 + 1}});
  }
  const PackedProfile profile = std::move(builder).pack();
  const std::string packed = profile.serialized();
  CHECK(profile.sample_count() == 500);
  CHECK(profile->SerializeAsString() == packed);
  REQUIRE(profile->sample_size() == 500);
  CHECK(profile->sample(7).value(0) == 4);
  CHECK(profile->sample(7).value(1) == 7 + 507 + 1007 + 1507);
}

TEST_CASE("the list of pids has a new process at once, and no thread") {
  const auto is_listed = [](pid_t pid) { return std::ranges::count(list_pids(), pid) == 1; };
  CHECK(is_listed(getpid()));
  for (int round = 0; round < 20; ++round) CHECK(is_listed(Child{{"cat"}}.pid()));
  std::jthread{[&] { CHECK(!is_listed(gettid())); }}.join();
}

TEST_SUITE_END();

}  // namespace profpack::test
