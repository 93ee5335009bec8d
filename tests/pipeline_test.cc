#include "pipeline.h"

#include <future>

#include "capture_contents.h"
#include "pack.h"
#include "process_search.h"
#include "testing.h"

namespace profpack::test {
namespace {

OpenedBundle collect(const Child& child, const Collector& first, const std::stop_token& stop = {}) {
  const auto session = std::make_shared<Session>(find_target({child.id()}));
  SymbolCache symbols;
  const Request request{.collectors = {&first, find_collector("goroutine")}};
  return OpenedBundle{
      write_archive(pack(contents_of(run_pipeline(session, request, stop), symbols)).entries,
                    Compression::kNone)};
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

TEST_SUITE_END();

}  // namespace profpack::test
