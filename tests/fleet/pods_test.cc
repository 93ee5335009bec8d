// The pods of packaging/kubernetes, imitated with namespaces and capabilities.
#include "agent.h"
#include "fixtures.h"
#include "shell.h"

namespace profpack::test::fleet {
namespace {

// Two containers share a pid namespace and a user, but only the application's has /mnt/app.
// Takes profpack, the probe and the program.
constexpr auto kPod = R"sh(
confined='setpriv --reuid 65532 --regid 65532 --clear-groups --bounding-set -all --no-new-privs'
install -D -m 644 "$1" -t volume
exec 3<&0
unshare --mount sh -ec 'mount -t tmpfs tmpfs /mnt; cp "$1" /mnt/app; mount -t tmpfs tmpfs "$2"
  exec $0 env LD_PRELOAD="$PWD/volume/libprofpack-probe.so" /mnt/app' "$confined" "$2" "${1%/*}" <&3 &
unshare --mount $confined "$0" serve app --socket agent.sock --tag pod=shop-1 2>&1
)sh";

// Runs profpack as root, with only these capabilities. They are written as setpriv takes them.
Result run_with(const std::string& capabilities, const Arguments& arguments) {
  return run(Arguments{"unshare", "--mount", "setpriv", "--no-new-privs", "--bounding-set",
                       capabilities, profpack()} +
             arguments);
}

std::string each_shipped_set() {
  const std::string file = source_file("packaging/kubernetes/" + each_of({"daemonset", "debug"}));
  return shell(R"(sed -n 's/.*add: \[\(.*\)\]/-all,+\L\1/p' )" + file +
               R"(.yaml | sed 's/, /,+/g' | tr -d '\n')");
}

}  // namespace

TEST_SUITE_BEGIN("fleet");

TEST_CASE("a sidecar with no privileges gets every profile that needs no perf events") {
  SKIP_UNLESS(is_root(), "root");
  Child pod{{"unshare", "--pid", "--mount-proc", "--kill-child", "sh", "-ec", kPod, profpack(),
             probe_library(), target("leaker")},
            {.refused_syscalls = {SYS_perf_event_open}}};
  pod.read_until("ready\n");
  pod.send("leak\n");
  pod.read_until("ready\n");
  wait_until("the agent", [] { return static_cast<bool>(connect_to("agent.sock")); });
  const Reply reply = get("/debug/pprof/all?cpu=200ms");
  REQUIRE_MESSAGE(reply.status == 200, reply.body);
  const OpenedBundle bundle{reply.body};
  CHECK(bundle.entries.size() == 9);
  for (const auto& entry : bundle.entries) {
    CHECK_MESSAGE(entry.second.status == (entry.first == "resident" ? "unavailable" : "ok"),
                  entry.second.reason);
  }
  CHECK(bundle["cpu"].source == "timer");
  CHECK(bundle.profile("heap").under("leak_by_malloc").total() > 30e6);
  CHECK(bundle.profile("goroutine").under("old_worker").total() == 1);
}

TEST_CASE("the capabilities that a node's agent asks for give every profile, and fewer do not") {
  SKIP_UNLESS(is_root(), "root");
  const std::string granted = each_shipped_set();
  const Target program{with_probe({target("leaker")}), {.as_ordinary_user = true}};
  const auto is_complete_with = [&](const std::string& capabilities) {
    const Result result =
        run_with(capabilities, {"capture", program.id(), "--cpu", "100ms", "--strict", "-o", "-"});
    return result.status == 0 && OpenedBundle{result.out}["cpu"].source == "perf";
  };
  CHECK(is_complete_with(granted));
  CHECK(!is_complete_with(granted + ",-sys_ptrace"));
  CHECK(!is_complete_with(granted + ",-dac_override"));
}

TEST_CASE("a node's agent injects the probe into another user's process") {
  SKIP_UNLESS(is_root(), "root");
  const std::string granted = each_shipped_set();
  const Target program{{target("leaker")}, {.as_ordinary_user = true}};
  const Result result = run_with(granted, {"capture", program.id(), "--inject=force", "--cpu",
                                           "100ms", "--only", "heap", "-o", "-"});
  REQUIRE_MESSAGE(result.status == 0, result.err);
  CHECK(OpenedBundle{result.out}["heap"].source == "probe");
}

TEST_CASE("a node's agent names another user's libraries, but reads none that the user may not") {
  SKIP_UNLESS(is_root(), "root");
  const std::string granted = each_shipped_set();
  shell(R"(mkdir libraries; gcc -x c -shared -o libraries/nap.so - <<<'#include <unistd.h>
           __attribute__((constructor)) static void nap() { write(1, "ready\n", 6), pause(); }')");
  const Target program{{"env", "LD_PRELOAD=libraries/nap.so", "true"}, {.as_ordinary_user = true}};
  await_all_asleep(program);
  const auto has_name_with = [&](const std::string& capabilities) {
    const Result result =
        run_with(capabilities, {"capture", program.id(), "--cpu", "0", "-o", "-"});
    REQUIRE_MESSAGE(result.status == 0, result.err);
    return OpenedBundle{result.out}.profile("goroutine").under("nap").total() == 1;
  };
  const std::string as_root_only = granted + ",-setuid,-setgid";
  CHECK(has_name_with(granted));
  CHECK(has_name_with(as_root_only));
  shell("chgrp 65534 libraries; chmod 750 libraries");
  CHECK(has_name_with(granted));
  shell("chmod 700 libraries");
  CHECK(!has_name_with(granted));
  CHECK(!has_name_with(as_root_only));
}

TEST_SUITE_END();

}  // namespace profpack::test::fleet
