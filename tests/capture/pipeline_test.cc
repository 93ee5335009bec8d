#include "agent/capture/pipeline.h"

#include <fcntl.h>
#include <sys/fanotify.h>

#include <future>

#include "agent/capture/capture_contents.h"
#include "agent/report/pack.h"
#include "collectors/target/process_search.h"
#include "repeats.h"
#include "testing.h"

namespace profpack::test {
namespace {

OpenedBundle collect(const Child& child, const Request& request, const std::stop_token& stop = {}) {
  const auto session = std::make_shared<Session>(find_target({child.id()}));
  SymbolCache symbols;
  return OpenedBundle{
      write_archive(pack(contents_of(run_pipeline(session, request, stop), symbols)).entries,
                    Compression::kNone)};
}

OpenedBundle collect(const Child& child, const Collector& first, const std::stop_token& stop = {}) {
  return collect(child, Request{.collectors = {&first, find_collector("goroutine")}}, stop);
}

}  // namespace

TEST_SUITE_BEGIN("pipeline");

TEST_CASE("a collector that throws costs only its own profile") {
  const Collector broken{
      "broken", [](const Collection&) -> RawProfile { throw std::runtime_error{"it broke"}; }};
  const OpenedBundle bundle = collect(Target{{target("heap")}}, broken);
  CHECK(bundle["broken"].status == "failed");
  CHECK(bundle["broken"].reason == "it broke");
  CHECK(bundle["goroutine"].status == "ok");
}

TEST_CASE("a collector that is stuck after a cancel is left behind") {
  static std::promise<void> unstick;
  const Collector stuck{"stuck", [](const Collection&) {
                          unstick.get_future().wait();
                          return RawProfile{};
                        }};
  const std::stop_source cancelled;
  cancelled.request_stop();
  const OpenedBundle bundle = collect(Target{{target("heap")}}, stuck, cancelled.get_token());
  unstick.set_value();
  CHECK(bundle.is_cancelled);
  CHECK(bundle["stuck"].status == "failed");
  CHECK_CONTAINS(bundle["stuck"].reason, "stuck");
  CHECK(bundle["goroutine"].status == "ok");
}

TEST_CASE("a stuck collector gets its own window and the limit, and never the CPU window") {
  static std::stop_source unstick;
  unstick = {};
  const std::string name = each_of({"goroutine", "block", "trace", "cpu"});
  const Collector stuck{name, [](const Collection& collection) {
                          // Under `run`, only the command's exit ends the CPU window.
                          Member& root = collection.tree().root();
                          if (collection.cpu_window == kUntilExit) kill(root.pid(), SIGKILL);
                          while (collection.cpu_window == kUntilExit && !root.has_ended()) {
                            root.refresh();
                          }
                          sleep_for(unstick.get_token(), 30s);
                          return RawProfile{};
                        }};
  // block waits for an estimate, which takes the CPU window.
  const Duration window = name == "block" ? Duration{300ms} : name == "cpu" ? kUntilExit : 1h;
  const Target program{{target("heap")}};
  const Request request{.collectors = {&stuck}, .cpu_window = window, .trace_window = 300ms};
  const Capture capture =
      run_pipeline(std::make_shared<Session>(find_target({program.id()})), request, {}, {}, 100ms);
  unstick.request_stop();
  const Outcome& outcome = capture.outcomes.at(0);
  CHECK(outcome.why_not.reason == "stuck for 100ms");
  if (name == "block" || name == "trace") CHECK(outcome.elapsed > 300ms);
}

TEST_CASE("under --cpu 1h, the program gives a hung snapshot a minute" *
          doctest::skip(!is_root() || !is_long_form())) {
  fs::copy_file(target("heap"), "app");
  const Target program{{"./app"}};
  // Whoever opens the file now waits for a permission that never comes.
  const UniqueFd gate{fanotify_init(FAN_CLASS_CONTENT | FAN_CLOEXEC, O_RDONLY)};
  REQUIRE(fanotify_mark(gate.get(), FAN_MARK_ADD, FAN_OPEN_PERM, AT_FDCWD, "app") == 0);
  const Child agent{
      {profpack(), "capture", program.id(), "--cpu", "1h", "--only", "thread", "-o", "b.tar"}};
  for (const auto end = Clock::now() + 2 * kSnapshotLimit; !fs::exists("b.tar");) {
    REQUIRE(Clock::now() < end);
    sleep_for({}, 100ms);
  }
  CHECK(OpenedBundle::from_file("b.tar")["goroutine"].reason == "stuck for 1m");
}

TEST_CASE("a collector that does not apply is left out, unless it is asked for by name") {
  const Collector odd{"odd",
                      [](const Collection&) -> RawProfile { throw Unavailable{"no", "none"}; },
                      [](const Collection&) { return false; }};
  const Target program{{target("heap")}};
  CHECK(!collect(program, odd).entries.contains("odd"));
  CHECK(collect(program, Request{.collectors = {&odd}, .names_collectors = true})["odd"].status ==
        "unavailable");
}

TEST_CASE("the heap is read first, and that reading is kept only if the target does not last") {
  static bool is_fatal = false;
  is_fatal = each_of({"dies", "lives"}) == "dies";
  const Collector window{"cpu", [](const Collection& collection) -> RawProfile {
                           Member& root = collection.tree().root();
                           if (is_fatal) kill(root.pid(), SIGKILL);
                           while (is_fatal && !root.has_ended()) root.refresh();
                           throw Unavailable{"only a stand-in", "none"};
                         }};
  const OpenedBundle bundle =
      collect(Target{with_probe({target("heap")})},
              Request{.collectors = {&window, find_collector("block"), find_collector("heap")},
                      .cpu_window = 1ms,
                      .reads_heap_first = true});
  CHECK(bundle.paths.at(1) == "profiles/heap.pb.gz");
  CHECK(contains(bundle.notes, "heap was read before the CPU window") == is_fatal);
}

TEST_SUITE_END();

}  // namespace profpack::test
