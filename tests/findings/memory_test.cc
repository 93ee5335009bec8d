#include "collectors/linux/process.h"
#include "found.h"

namespace profpack::test {
namespace {

Found laid_out(const Arguments& command) {
  Target program{command};
  program.command("layout");
  await_all_asleep(program);
  Found found{capture(program)};
  double sum = 0;
  for (const auto& part : found.manifest.memory().parts()) sum += part.bytes();
  CHECK(sum == found.manifest.memory().resident_bytes());
  const auto stat = Process::open(program.pid())->stat().value_or(TaskStat{});
  CHECK_NEAR(sum, static_cast<double>(stat.resident_bytes), 2 << 20);
  return found;
}

}  // namespace

TEST_SUITE_BEGIN("memory");

// Where huge pages are always on, each region may be rounded up by one of 2 MiB at either end.
TEST_CASE("resident memory is split as the target laid it out") {
  const Found found = laid_out(with_probe({target("load_faults")}, {"--heap-rate", "1"}));
  CHECK_NEAR(found.mebibytes("live heap"), 42, 2.5);
  CHECK_NEAR(found.mebibytes("allocator slack"), 49, 2);
  CHECK_NEAR(found.mebibytes("stacks"), 7, 1.5);
  CHECK_NEAR(found.mebibytes("shared"), 12, 0.5);
  CHECK_NEAR(found.mebibytes("other mappings"), 21, 1.5);
  CHECK(found.mebibytes("files") > 1);
  CHECK(found.mebibytes("unexplained") < 2);
  CHECK_CONTAINS(found.manifest.memory().parts(0).note(), "untouched");
}

TEST_CASE("without a heap profile, live heap and slack stay together") {
  const Found found = laid_out({target("load_faults")});
  CHECK_NEAR(found.mebibytes("heap"), 90, 3.5);
  CHECK(found.mebibytes("live heap") + found.mebibytes("allocator slack") == 0);
  CHECK_NEAR(found.mebibytes("other mappings"), 21, 1.5);
}

TEST_CASE("sampling the CPU does not make the stacks seem larger") {
  Target program{{target("load_faults")}};
  program.command("threads 100");
  await_all_asleep(program);
  const double before = Found{capture(program)}.mebibytes("stacks");
  CHECK(before > 0.3);
  CHECK_NEAR(Found{capture(program, {"--cpu", "200ms"})}.mebibytes("stacks"), before, 0.1);
}

TEST_CASE("what may be another allocator's slack is not passed off as known") {
  const Found found = laid_out(Arguments{"env", "LD_PRELOAD=libjemalloc.so.2"} +
                               with_probe({target("load_faults")}, {"--heap-rate", "1"}));
  CHECK(found.mebibytes("allocator slack") == 0);
  CHECK_NEAR(found.mebibytes("live heap"), 42, 2.5);
  CHECK(found.mebibytes("unexplained") > 20);
  CHECK_CONTAINS(found.manifest.memory().parts().rbegin()->note(), "jemalloc's slack");
}

TEST_CASE("system/ has the process's facts, and its modules with their build IDs") {
  Target program{{target("load_faults")}, {.limits = {{RLIMIT_NOFILE, 777}}}};
  program.command("sockets 12");
  program.command("threads 3");
  const Found found{capture(program)};
  const auto file = [&](const std::string& name) {
    return found.bundle.files.at("system/" + name + ".txt");
  };
  CHECK_CONTAINS(file("host"), run({"uname", "-r"}).out.substr(0, 5));
  CHECK_CONTAINS(file("status"), "Threads                 4\n");
  CHECK_CONTAINS(file("limits"), "777");
  CHECK_CONTAINS(file("memory"), "  stacks                       4 ");
  CHECK_CONTAINS(file("io"), "rchar");
  CHECK_CONTAINS(file("descriptors"), "  socket                12\n");
  const std::string notes = run({"readelf", "-n", target("load_faults")}).out;
  CHECK_CONTAINS(file("modules"), notes.substr(notes.find("Build ID: ") + 10, 40) + "  " +
                                      fs::canonical(target("load_faults")).string());
  CHECK(found.manifest.processes(0).threads() == 4);
  CHECK(found.manifest.system().cpus() > 0);
}

TEST_CASE("very many descriptors are counted exactly, and told apart by a sample") {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  SKIP_UNLESS(limit.rlim_max >= 16'000, "a hard limit of 16,000 descriptors");
  Target program{{target("load_faults")}, {.limits = {{RLIMIT_NOFILE, 16'000}}}};
  const unsigned before = Found{capture(program)}.manifest.processes(0).descriptors();
  program.command("sockets 12000");
  const Found found{capture(program)};
  CHECK(found.manifest.processes(0).descriptors() == before + 12'000);
  const std::string& kinds = found.bundle.files.at("system/descriptors.txt");
  CHECK_NEAR(std::stod(kinds.substr(kinds.find("about", kinds.find("socket")) + 5)), 12'000, 20);
}

TEST_CASE("a target that dies midway leaves the host's facts, and no alarm about itself") {
  const Target program{{target("load_faults")}};
  OpenCapture open{program, {}};
  program.signal(SIGKILL);
  const Found found{OpenedBundle{open.finish().out}};
  CHECK(found.bundle.files.contains("system/host.txt"));
  CHECK(!found.manifest.has_memory());
  CHECK(found.texts() == "");
}

TEST_SUITE_END();

}  // namespace profpack::test
