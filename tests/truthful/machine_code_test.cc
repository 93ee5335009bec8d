#include <algorithm>

#include "sources.h"

namespace profpack::test {
namespace {

Arguments machine_code(const std::string& source) {
  return fully_probed({target("machine_code"), ms_for_a_case(source)});
}

}  // namespace

TEST_SUITE_BEGIN("unwinding");

TEST_CASE("assembly with absent, wrong or circular unwind tables gains no false caller") {
  const Chain cases{"no_tables", "junk_frame", "untold_pushes", "own_caller"};
  const std::string source = each_way_of_sampling();
  Target program{machine_code(source)};
  OpenCapture open{program, dense_samples(source)};
  for (const std::string& name : cases) program.command(name);
  const OpenedBundle bundle = open.end();
  for (const std::string& name : cases) {
    CAPTURE(name);
    // The circle shows only once it has closed.
    const Chain own(name == "own_caller" ? 2 : 1, name);
    for (const char* profile : {"cpu", "allocs"}) {
      check_no_false_stack(bundle.profile(profile).under("known::" + name),
                           {Chain{"allocate"} + own + Chain{"call_assembly", "run_case"}});
    }
  }
  CHECK(program.finish().status == 0);
}

TEST_CASE("generated code in any kind of memory has its perf map's name, or is marked as such") {
  const Chain cases{"private", "shared", "memfd", "unmapped"};
  const std::string source = each_way_or_only(perf_source());
  Target program{machine_code(source)};
  OpenCapture open{program, dense_samples(source)};
  for (const std::string& name : cases) program.command(name);
  const OpenedProfile cpu = open.end().profile("cpu");
  fs::remove("/tmp/perf-" + program.id() + ".map");
  for (const std::string& name : cases) {
    CAPTURE(name);
    double in_generated = 0;
    const OpenedProfile thread = cpu.where("thread", name);
    for (const OpenedSample& sample : thread.samples) {
      const auto frame = std::ranges::find_if(sample.functions, [](const std::string& function) {
        return function.starts_with("[generated]+0x") || function == "jitted";
      });
      if (frame == sample.functions.end()) continue;
      in_generated += static_cast<double>(sample.values.back());
      CHECK((*frame == "jitted") == (name != "unmapped"));
      CHECK_MESSAGE((frame[1] == "known::call_assembly" || frame[1] == "[truncated]"), frame[1]);
    }
    CHECK(in_generated > 0);
  }
}

TEST_CASE("a sample that ends inside the probe is the probe's, at whichever instruction") {
  SKIP_UNLESS(!perf_source().empty(), "perf events");
  Target program{fully_probed({target("machine_code"), "2000"})};
  OpenCapture open{program, {"--only", "cpu", "--cpu-hz", "10000"}};
  program.command("unmapped");
  const OpenedProfile cpu = open.end().profile("cpu").where("thread", "unmapped");
  CHECK(cpu.under("[profpack probe]").total() > 0);
  for (const OpenedSample& sample : cpu.under("[truncated]").samples) {
    CHECK(sample.functions.size() > 1);
  }
}

TEST_SUITE_END();

}  // namespace profpack::test
