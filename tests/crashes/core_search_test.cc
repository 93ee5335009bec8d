// How serve finds the core of a target that has died.
#include "tests/crashes/cores.h"
#include "tests/crashes/known_crashes.h"

namespace profpack::test {
namespace {

Contents bundle_after_crash(Target& victim) {
  Child agent{{"sh", "-c", R"(exec "$0" serve $1 --socket agent.sock --dir kept 2>&1)", profpack(),
               victim.id()}};
  agent.read_until("watching pid");
  victim.send("\n");
  agent.read_until("killed by SIGSEGV: wrote ");
  return contents_in(std::string{trimmed(agent.read_until(".tar.gz"))});
}

}  // namespace

TEST_SUITE_BEGIN("cores");

TEST_CASE("under serve a target with no probe leaves a death bundle, with its core's stacks") {
  SKIP_UNLESS(kernel_writes_cores_here(), "a core_pattern that names a file in the working folder");
  const bool has_core = each_of({"with a core", "without"}) == "with a core";
  Target victim{
      {target("faults"), "null_read", "wait"},
      {.as_ordinary_user = true, .limits = {{RLIMIT_CORE, has_core ? RLIM_INFINITY : 0}}}};
  const Contents contents = bundle_after_crash(victim);
  CHECK(contents.manifest.death().signal() == "SIGSEGV");
  if (has_core) {
    const manifest::Finding finding = crash_in(contents);
    check_place(finding, kKnown.front());
    CHECK_CONTAINS(finding.evidence(1).text(), "its core is in " + fs::absolute("core").string());
  } else {
    CHECK_CONTAINS(contents.manifest.notes(0), "its limit (ulimit -c) is 0");
  }
}

TEST_CASE("under serve a crash that the probe cannot see is taken from the core") {
  SKIP_UNLESS(kernel_writes_cores_here(), "a core_pattern that names a file in the working folder");
  Target victim{with_probe({target("faults"), "while_blocked", "wait"}),
                {.as_ordinary_user = true, .limits = {{RLIMIT_CORE, RLIM_INFINITY}}}};
  const Contents contents = bundle_after_crash(victim);
  check_place(crash_in(contents), kKnown.front());
  REQUIRE(contents.profiles.contains("goroutine"));
  CHECK(message_of(contents, "goroutine")->sample_size() == 3);
  CHECK(contents.profiles.contains("heap"));
}

TEST_CASE("only the process's own, new core is taken") {
  SKIP_UNLESS(kernel_writes_cores_here() && is_root(), "root, and cores in the working folder");
  crash({target("faults"), "null_read"});
  fs::rename("crashed", "other-1");
  Target victim{{target("faults"), "null_read", "wait"}, kWithCores};
  const auto with = [&](const std::string& pattern) {
    return CoreLocator{Process::open(victim.pid()), {pattern, false, false, fs::current_path()}};
  };
  const CoreLocator own = with("own-%e-%p-%t");
  const CoreLocator other = with("other-%t");
  const CoreLocator systemd = with("|/usr/lib/systemd/systemd-coredump %P");
  CHECK_CONTAINS(with("|/usr/share/apport/apport %p").find().account,
                 "to /usr/share/apport/apport");
  CHECK_CONTAINS(own.find().account, "about to write");
  victim.send("\n");
  REQUIRE(victim.finish().status == -SIGSEGV);

  const std::string name = fmt::format("own-faults-{}-17", victim.pid());
  rename_core(name);
  CHECK(own.find().file);
  CHECK_FALSE(other.find().file);
  fs::create_hard_link(name, "link");
  CHECK_FALSE(own.find().file);
  fs::remove("link");
  REQUIRE(chown(name.c_str(), 1, 1) == 0);
  CHECK_FALSE(own.find().file);

  CHECK_CONTAINS(systemd.find().account, "coredumpctl info " + victim.id());
  std::ofstream{fmt::format("core.faults.0.b00f.{}.17.zst", victim.pid())} << "packed";
  CHECK(systemd.find().file);
}

TEST_SUITE_END();

}  // namespace profpack::test
