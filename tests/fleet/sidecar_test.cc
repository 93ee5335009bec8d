// The pod of packaging/kubernetes/sidecar.yaml, imitated: two containers that share a pid namespace
// and a user, but no files except the probe's volume, with no capabilities and no perf events.
#include "agent.h"
#include "fixtures.h"
#include "shell.h"

namespace profpack::test::fleet {
namespace {

// Takes profpack, the probe and the program. Only the application's container has /mnt/app.
constexpr auto kPod = R"sh(
confined='setpriv --reuid 65532 --regid 65532 --clear-groups --bounding-set -all --no-new-privs'
install -D -m 644 "$1" -t volume
exec 3<&0
unshare --mount sh -ec 'mount -t tmpfs tmpfs /mnt; cp "$1" /mnt/app; mount -t tmpfs tmpfs "$2"
  exec $0 env LD_PRELOAD="$PWD/volume/libprofpack-probe.so" /mnt/app' "$confined" "$2" "${1%/*}" <&3 &
unshare --mount $confined "$0" serve app --socket agent.sock --tag pod=shop-1 2>&1
)sh";

}  // namespace

TEST_SUITE_BEGIN("fleet");

TEST_CASE("a sidecar with no privileges gets every profile of the container beside it" *
          doctest::skip(!is_root())) {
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
  CHECK(bundle.entries.size() == 7);
  for (const auto& entry : bundle.entries) CHECK_MESSAGE(entry.second.status == "ok", entry.second.reason);
  CHECK(bundle["cpu"].source == "timer");
  CHECK(bundle.profile("heap").under("leak_by_malloc").total() > 30e6);
  CHECK(bundle.profile("goroutine").under("old_worker").total() == 1);
}

TEST_SUITE_END();

}  // namespace profpack::test::fleet
