#include "agent/capture/pipeline.h"

#include <fcntl.h>
#include <sys/fanotify.h>

#include <future>

#include "agent/capture/capture_contents.h"
#include "agent/report/pack.h"
#include "collectors/profiles/collector.h"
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

OpenedBundle collect(const Child& child, const ProfileKind& first,
                     const std::stop_token& stop = {}) {
  return collect(child, Request{.collectors = {&first, find_profile_kind("goroutine")}}, stop);
}

struct Script {
  RawProfile (*finish)();
  void (*begin)(const Context&) = [](const Context&) {};
  Duration window{};
  bool applies = true;
};

// A profile that does as it is told. There is one at a time.
ProfileKind scripted(std::string_view name, const Script& given) {
  static Script script;
  script = given;
  struct Scripted final : Collector {
    explicit Scripted(const Context& own) : Collector(own) { script.begin(own); }
    [[nodiscard]] Duration window() const override { return script.window; }
    [[nodiscard]] bool applies() const override { return script.applies; }
    RawProfile finish(Snapshot& /*after*/) override { return script.finish(); }
  };
  return {.name = name, .begin = [](const Context& context) -> std::unique_ptr<Collector> {
            return std::make_unique<Scripted>(context);
          }};
}

void end_target(const Context& context) {
  Member& root = context.tree().root();
  kill(root.pid(), SIGKILL);
  while (!root.has_ended()) root.refresh();
}

}  // namespace

TEST_SUITE_BEGIN("pipeline");

TEST_CASE("a collector that throws costs only its own profile") {
  const auto broken =
      scripted("broken", {[]() -> RawProfile { throw std::runtime_error{"it broke"}; }});
  const OpenedBundle bundle = collect(Target{{target("heap")}}, broken);
  CHECK(bundle["broken"].status == "failed");
  CHECK(bundle["broken"].reason == "it broke");
  CHECK(bundle["goroutine"].status == "ok");
}

TEST_CASE("a collector that is stuck after a cancel is left behind") {
  static std::promise<void> unstick;
  const auto stuck = scripted("stuck", {[] {
                                unstick.get_future().wait();
                                return RawProfile{};
                              }});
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
  Script script{[] {
    sleep_for(unstick.get_token(), 30s);
    return RawProfile{};
  }};
  if (name == "block" || name == "trace") script.window = 300ms;
  // Under `run`, only the command's exit ends the CPU window.
  if (name == "cpu") script = {script.finish, end_target, kUntilExit};
  const ProfileKind stuck = scripted(name, script);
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

TEST_CASE("under --cpu 1h, the program gives a hung snapshot a minute") {
  SKIP_UNLESS(is_root() && is_long_form(), "root and PROFPACK_TEST_LONG=1");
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
  const auto odd = scripted(
      "odd", {.finish = []() -> RawProfile { throw Unavailable{"no", "none"}; }, .applies = false});
  const Target program{{target("heap")}};
  CHECK(!collect(program, odd).entries.contains("odd"));
  CHECK(collect(program, Request{.collectors = {&odd}, .names_collectors = true})["odd"].status ==
        "unavailable");
}

TEST_CASE("the heap is read first, and that reading is kept only if the target does not last") {
  const bool is_fatal = each_of({"dies", "lives"}) == "dies";
  Script script{[]() -> RawProfile { throw Unavailable{"only a stand-in", "none"}; }};
  if (is_fatal) script.begin = end_target;
  const ProfileKind window = scripted("cpu", script);
  const OpenedBundle bundle = collect(
      Target{with_probe({target("heap")})},
      Request{.collectors = {&window, find_profile_kind("block"), find_profile_kind("heap")},
              .cpu_window = 1ms,
              .reads_heap_first = true});
  CHECK(bundle.paths.at(1) == "profiles/heap.pb.gz");
  CHECK(contains(bundle.notes, "heap was read before the CPU window") == is_fatal);
}

TEST_CASE("with no cpu profile, the threads are dumped before the waits are estimated") {
  Target program{{target("heap")}};
  OpenCapture window{program, {"--skip", "cpu"}};
  program.signal(SIGKILL);
  const OpenedBundle bundle{window.finish().out};
  CHECK(bundle.profile("goroutine").under("main").total() == 1);
  CHECK_CONTAINS(bundle["block"].reason, "the target exited");
}

TEST_CASE("a row after the trace's shares the CPU window, and keeps its place in the bundle") {
  const Target program{{target("heap")}};
  const auto late = scripted("late", {.finish = [] { return RawProfile{}; }, .window = 1ms});
  const Request request{.collectors = {find_profile_kind("trace"), &late}, .trace_window = 1ms};
  const Capture capture =
      run_pipeline(std::make_shared<Session>(find_target({program.id()})), request, {});
  CHECK(capture.outcomes.at(1).name == "late");
  CHECK(capture.outcomes.at(1).end < capture.outcomes.at(0).end);
}

TEST_SUITE_END();

}  // namespace profpack::test
