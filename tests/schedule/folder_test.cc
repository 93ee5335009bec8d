#include <fmt/chrono.h>
#include <fmt/format.h>

#include <random>
#include <thread>

#include "collectors/base/clock.h"
#include "unattended.h"

namespace profpack::test {
namespace {

Arguments quick_capture(const Child& target, const Arguments& options = {}) {
  return Arguments{profpack(), "capture", target.id(), "--only", "heap", "--dir", "kept"} + options;
}

std::string capture_into_folder(const Child& target, const Arguments& options = {}) {
  const Result result = run(quick_capture(target, options));
  REQUIRE_MESSAGE(result.status == 0, result.err);
  return fs::path{result.out.substr(0, result.out.size() - 1)}.filename();
}

// As an earlier life of the target, whose pid no process can have, would have left it.
std::string copy_into_past(const std::string& name, Duration age) {
  const auto time = std::chrono::system_clock::to_time_t(std::chrono::system_clock::now() - age);
  std::string old =
      fmt::format("profpack-grower-{:%Y%m%dT%H%M%SZ}-5000000.tar.gz", fmt::gmtime(time));
  fs::copy_file("kept/" + name, "kept/" + old);
  return old;
}

std::string crash_into_folder(const Arguments& options,
                              const std::string& program = target("grower")) {
  REQUIRE(run(Arguments{"sh", "-c", "echo crash | \"$@\"", "sh", profpack(), "run", "--dir", "kept",
                        "--only", "heap"} +
              options + Arguments{"--", program})
              .status != 0);
  return *names_in("kept").begin();
}

std::set<std::string> bundles_in_folder() {
  std::set<std::string> names = names_in("kept");
  std::erase_if(names, [](const std::string& name) { return name.starts_with('.'); });
  return names;
}

TEST_SUITE("folder") {
  TEST_CASE(
      "in cron's bare environment, --quiet leaves a bundle in a private folder, and no word") {
    const Target grower{with_probe({target("grower")})};
    const Arguments cron{"env", "-i",    profpack(), "capture", "--dir",
                         "a/b", "--cpu", "0",        "--quiet"};
    const Result result = run(cron + Arguments{grower.id()});
    CHECK(result.status == 0);
    CHECK(result.out + result.err == "");
    CHECK(fs::status("a/b").permissions() == fs::perms::owner_all);
    const WrittenBundle bundle = only_bundle_in("a/b");
    CHECK(bundle.path.starts_with("a/b/profpack-grower-2"));
    CHECK(bundle.path.ends_with("Z-" + grower.id() + ".tar.gz"));
    CHECK(bundle.manifest.cause().kind() == "request");

    const Result failure = run(cron + Arguments{"--keep", "1", "5000000"});
    CHECK(failure.status == 1);
    CHECK_CONTAINS(failure.err, "no such process");
    CHECK(names_in("a/b").size() == 1);
  }

  TEST_CASE(
      "among 1,000 old bundles and foreign files, killed runs spoil nothing, and retention is "
      "exact") {
    const Target grower{with_probe({target("grower")})};
    const Target other{with_probe({target("heap")})};
    const auto start = Clock::now();
    const std::string first = capture_into_folder(grower, {"--keep", "96"});
    const Duration run_time = Clock::now() - start;

    std::set<std::string> foreign{capture_into_folder(other),
                                  "notes.txt",
                                  ".profpack-config",
                                  "profpack-grower-20200101T000000Z-1.tar.gz",
                                  first + ".bak",
                                  "profpack-.tar.gz"};
    for (const std::string& name : foreign) {
      if (!fs::exists("kept/" + name)) write_file("kept/" + name, "not ours");
    }
    fs::copy_file("kept/" + first, "kept/ticket-4711.tar.gz");
    fs::create_symlink("ticket-4711.tar.gz", "kept/profpack-grower-20200101T000000Z-2.tar.gz");
    fs::create_directory("kept/profpack-grower-20200101T000000Z-3.tar.gz");
    foreign.insert({"ticket-4711.tar.gz", "profpack-grower-20200101T000000Z-2.tar.gz",
                    "profpack-grower-20200101T000000Z-3.tar.gz"});
    std::vector<std::string> old;  // newest first
    const auto add_older = [&](int count) {
      while (count-- > 0) old.push_back(copy_into_past(first, (std::ssize(old) + 1) * 1h));
    };
    add_older(1000);

    std::mt19937 random{std::random_device{}()};
    for (int round = 0; round < 20; ++round) {
      add_older(40);
      const Child doomed{quick_capture(grower, {"--keep", "96"})};
      std::this_thread::sleep_for(run_time * (random() % 150) / 100);
    }
    write_file("kept/.profpack-aB3xYz.tmp", "half a bundle");
    write_file("kept/.profpack-0123456789abcdef-run.lock", "");

    capture_into_folder(grower, {"--keep", "96"});
    std::set<std::string> own = names_in("kept");
    for (const std::string& name : foreign) CHECK_MESSAGE(own.erase(name) == 1, name);
    CHECK(own.size() == 96);
    for (const std::string& name : own) CHECK(WrittenBundle{"kept/" + name}["heap"].status == "ok");
    const auto is_kept = [&](const std::string& name) { return own.contains(name); };
    CHECK(std::ranges::is_partitioned(old, is_kept));
    CHECK(std::ranges::count_if(old, is_kept) >= 96 - 22);
  }

  TEST_CASE("age and size prune the oldest, routine before evidence, and never the newest") {
    const Target grower{with_probe({target("grower")})};
    const std::uintmax_t crash_bytes = fs::file_size("kept/" + crash_into_folder({}));
    const std::uintmax_t routine_bytes = fs::file_size("kept/" + capture_into_folder(grower));
    fs::remove_all("kept");
    const bool is_by_age = each_of({"age", "size"}) == "age";
    const Arguments limit =
        is_by_age ? Arguments{"--max-age", "7d"}
                  : Arguments{"--max-size", std::to_string(crash_bytes + (routine_bytes * 5 / 2))};

    const std::string crash = crash_into_folder(limit);
    const std::string routine = capture_into_folder(grower, limit);
    if (is_by_age) copy_into_past(crash, 24h * 8);
    const std::string old_crash = copy_into_past(crash, 24h * 6);
    const std::string older = copy_into_past(routine, 2h);
    const std::string old = copy_into_past(routine, 1h);
    for (const std::string& name : {crash, routine}) fs::remove("kept/" + name);
    std::set expected{old_crash, old, capture_into_folder(grower, limit)};
    if (is_by_age) expected.insert(older);
    CHECK(names_in("kept") == expected);

    fs::remove_all("kept");
    crash_into_folder({"--max-size", "1"});
    const std::string last = capture_into_folder(grower, {"--max-size", "1"});
    CHECK(names_in("kept") == std::set{last});
  }

  TEST_CASE("a job prunes only what was taken with its limits, and tells of the rest once") {
    const Target grower{with_probe({target("grower")})};
    const std::set others{capture_into_folder(grower),
                          capture_into_folder(grower, {"--keep", "30"}),
                          capture_into_folder(grower, {"--keep", "30"})};
    const Result first = run(quick_capture(grower, {"--keep", "1", "--max-age", "1w", "--quiet"}));
    CHECK(first.status == 0);
    CHECK_CONTAINS(first.err,
                   "2 bundles of this target that this job will never remove, taken with other "
                   "limits (keep=30)");
    CHECK_CONTAINS(first.err,
                   "1 bundle of this target that this job will never remove, taken with no limit");

    CHECK(run(quick_capture(grower, {"--max-age", "7d", "--keep", "01", "--quiet"})).err == "");
    CHECK(bundles_in_folder().size() == 4);
    CHECK(std::ranges::includes(bundles_in_folder(), others));

    for (const std::string& name : others) fs::remove("kept/" + name);
    const std::string last = capture_into_folder(grower, {"--keep", "1", "--max-age", "1w"});
    CHECK(names_in("kept") == std::set{last});
  }

  TEST_CASE(
      "bundles whose marks have no limits are pruned, by the job that reaches back farthest") {
    const Target grower{with_probe({target("grower")})};
    fs::create_directory("kept");
    const std::string mark = "profpack 91917c5c87ad5619 ";  // with the key of grower
    const std::string death = write_old_bundle("20260101T000000Z", mark + "death");
    write_old_bundle("20260102T000000Z", mark + "request");
    const std::string routine = write_old_bundle("20260103T000000Z", mark + "timer");
    const std::string first = capture_into_folder(grower, {"--keep", "3"});
    CHECK(names_in("kept") == std::set{death, routine, first});

    const std::string newcomers = capture_into_folder(grower, {"--keep", "1"});
    CHECK(bundles_in_folder() == std::set{death, routine, first, newcomers});
    const std::string second = capture_into_folder(grower, {"--keep", "3"});
    CHECK(bundles_in_folder() == std::set{death, first, newcomers, second});
  }

  TEST_CASE("such bundles count among another job's, and the log tells when several go at once") {
    const Target grower{with_probe({target("grower")})};
    fs::create_directory("kept");
    for (const char* time : {"20260101T000000Z", "20260102T000000Z", "20260103T000000Z"}) {
      write_old_bundle(time, "profpack 91917c5c87ad5619 timer");
    }
    const std::string generous = capture_into_folder(grower, {"--keep", "30"});
    const Arguments tight = quick_capture(grower, {"--keep", "1"});
    const std::string notice = run(tight).err;
    CHECK_CONTAINS(notice, "has 4 bundles");
    CHECK_CONTAINS(notice, "3 bundles of an earlier version");
    fs::remove("kept/" + generous);
    CHECK_CONTAINS(run(tight).err, "removed 3 of an earlier version's bundles");
    CHECK(names_in("kept").size() == 1);
  }

  TEST_CASE("two instances of one program share a folder") {
    const Target one{with_probe({target("grower")})};
    const Target two{with_probe({target("grower")})};
    const std::string of_two = capture_into_folder(two, {"--keep", "1"});
    const std::string of_one = capture_into_folder(one, {"--keep", "1"});
    CHECK(names_in("kept") == std::set{of_one, of_two});

    const Result third = run({"sh", "-c", "echo fail | \"$@\"", "sh", profpack(), "run", "--dir",
                              "kept", "--keep", "1", "--only", "heap", "--", target("grower")});
    CHECK(third.status == 7);
    CHECK(names_in("kept").size() == 3);
  }

  TEST_CASE("jobs that start in the same minute all get bundles, but a slow one does not pile up") {
    const Target grower{with_probe({target("grower")})};
    const Arguments job{profpack(), "capture", grower.id(), "--cpu",
                        "10m",      "--dir",   "kept",      "--quiet"};
    Child first{job + Arguments{"--keep", "9"}};
    await_sampling(first);
    Child twin{job + Arguments{"--keep", "9"}};
    await_sampling(twin);

    for (const fs::directory_entry& lock : fs::directory_iterator{"kept"}) {
      fs::last_write_time(lock, lock.last_write_time() - 1min);
    }
    const Result overlap = run(job + Arguments{"--keep", "9"});
    CHECK(overlap.status == 1);
    CHECK_CONTAINS(overlap.err, "is still running, so this one is skipped");
    capture_into_folder(grower, {"--keep", "9"});
    Child other{job + Arguments{"--keep", "2"}};
    await_sampling(other);

    for (const Child* each : {&first, &twin, &other}) each->signal(SIGTERM);
    for (Child* each : {&first, &twin, &other}) CHECK(each->finish().status == 0);
    CHECK(bundles_in_folder().size() == 4);
  }

  TEST_CASE("a standing trigger does not push out the bundle of a death") {
    const std::string name = uniquely_named_grower();
    const std::string crash = crash_into_folder({"--keep", "2"}, "./" + name);
    const Target grower{{"./" + name}};
    Watcher agent{
        {name, "--when", "threads>0", "--cooldown", "0", "--only", "thread", "--keep", "2"}};
    agent.read_until("removed 1 older");
    CHECK(names_in("kept").contains(crash));
  }

  TEST_CASE("a bundle that does not fit costs none of those that are there") {
    const Target grower{with_probe({target("grower")})};
    const std::set before{capture_into_folder(grower, {"--keep", "1"})};
    const Result result =
        run(quick_capture(grower, {"--keep", "1", "--quiet"}), {.limits = {{RLIMIT_FSIZE, 4096}}});
    CHECK(result.status == 1);
    CHECK_CONTAINS(result.err, "cannot write a bundle in kept");
    CHECK(names_in("kept") == before);
  }
}

}  // namespace
}  // namespace profpack::test
