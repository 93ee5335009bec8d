#include <set>

#include "collectors/link/probe_region.h"
#include "repeats.h"
#include "ways.h"

namespace profpack::test::faults {
namespace {

constexpr double kFullRegionMib = 2048;

Arguments only_heap() { return {"--cpu", "0", "--only", "heap"}; }

// Stacks by their names, from the leaf up to each of their frames.
using Prefixes = std::set<std::vector<std::string>>;

Prefixes prefixes_of(const OpenedProfile& profile) {
  Prefixes prefixes{{}};
  for (const OpenedSample& sample : profile.samples) {
    for (auto frames = sample.functions; !frames.empty(); frames.pop_back())
      prefixes.insert(frames);
  }
  return prefixes;
}

// A frame may lose its name, and a stack its end.
void check_is_among(const Prefixes& truth, const OpenedProfile& profile) {
  for (const OpenedSample& sample : profile.samples) {
    std::vector<std::string> frames;
    for (const std::string& name : sample.functions) {
      if (name == "[truncated]" || contains(name, "+0x")) break;
      frames.push_back(name);
    }
    if (!truth.contains(frames)) FAIL("a false stack, with ", frames.front(), " as its leaf");
  }
}

std::vector<region::Offset> module_records(const ProbeRegion& region) {
  std::vector<region::Offset> records;
  for (region::Offset at = region.header().newest_module; at != 0;) {
    records.push_back(at);
    at = region.read<region::Module>(at).value_or(region::Module{}).older;
  }
  return records;
}

// A program whose region holds 510 known stacks, and that is stopped so as not to trip over it.
struct Scribbled {
  Scribbled() {
    program.command("allocate");
    truth = prefixes_of(capture(program, only_heap()).profile("heap"));
    program.signal(SIGSTOP);
    const auto process = Process::open(program.pid());
    region = ProbeRegion::find(*process);
  }

  template <typename T>
  void add(std::uint64_t offset, T amount) const {
    T value = region->read<T>(offset).value_or(0) + amount;
    REQUIRE(region->write(offset, bytes_of(value)));
  }

  Target program{Way::named("timer").target};
  Prefixes truth;
  std::shared_ptr<const ProbeRegion> region;
};

}  // namespace

TEST_SUITE_BEGIN("faults");

TEST_CASE_FIXTURE(Scribbled, "a wild write to a module's record gives no other function's name") {
  for (const region::Offset record : module_records(*region)) {
    add<std::uint64_t>(record + offsetof(region::Module, bias), 64);
  }
  const OpenedBundle bundle = capture(program, only_heap());
  CHECK_CONTAINS(bundle["heap"].reason, "overwritten");
  check_is_among(truth, bundle.profile("heap"));
}

TEST_CASE_FIXTURE(Scribbled, "wild writes anywhere in a region give no false stack") {
  std::vector<std::byte> intact(region->header().used);
  REQUIRE(region->read(0, intact));
  const std::vector<region::Offset> modules = module_records(*region);
  std::mt19937_64 random;
  for (int round = 0; round < repeats(4, 300); ++round) {
    CAPTURE(round);
    for (int writes = 0; writes <= round % 8; ++writes) {
      const std::array<std::uint64_t, 3> places{
          random() % offsetof(region::Header, control.timer),
          modules[random() % modules.size()] + random() % sizeof(region::Module),
          intact.size() - 4 - random() % (intact.size() - modules.back() - 4)};
      add(places[random() % places.size()], static_cast<std::uint32_t>(random() >> random() % 64));
    }
    const OpenedBundle bundle =
        measured_capture(program, {"--cpu", "0", "--skip", "thread"}).bundle;
    if (bundle["heap"].status != "unavailable") check_is_among(truth, bundle.profile("heap"));
    REQUIRE(region->write(0, intact));
  }
}

TEST_CASE("a region that no probe could have written is called damaged, and costs little") {
  Target program{{target("unruly")}};
  program.command("forge " + each_of({"circular", "overlapping", "scattered", "overflowing"}));
  const auto [bundle, peak_mib] = measured_capture(program, only_heap());
  CHECK_CONTAINS(bundle["heap"].reason, "overwritten");
  CHECK(peak_mib < kOrdinaryMib);
}

TEST_CASE("a region that keeps changing does not make the agent grow") {
  Target program{{target("unruly")}};
  program.command(is_long_form() ? "forge changing deeply" : "forge changing");
  const auto [bundle, peak_mib] = measured_capture(
      program, {"--cpu", is_long_form() ? "20s" : "300ms", "--cpu-source", "timer"});
  const OpenedProfile cpu = bundle.profile("cpu");
  for (const OpenedSample& sample : cpu.samples) {
    if (sample.values.back() <= 0 || sample.values.back() > Duration{24h}.count())
      FAIL("a time is impossible");
  }
  CHECK(peak_mib < (is_long_form() ? kFullRegionMib : kOrdinaryMib));
  if (is_long_form()) MESSAGE("a changing region took ", peak_mib, " MiB");
}

TEST_CASE("of a region that is full of stacks, the heaviest are kept and the rest are counted") {
  SKIP_UNLESS(is_long_form(), "tests/run-long");
  Target program{{target("unruly")}};
  program.command("forge " + each_of({"deep", "shallow"}));
  const auto [bundle, peak_mib] = measured_capture(program, {"--cpu", "0"});
  const OpenedProfile heap = bundle.profile("heap");
  CHECK(bundle["heap"].status == "partial");
  CHECK(heap.total("inuse_objects") == program.fact("sites"));
  CHECK(heap.under("[lost]").total("inuse_objects") == bundle["heap"].lost);
  CHECK(heap.total() - heap.under("[lost]").total() >= 1 << 30);
  CHECK(peak_mib < kFullRegionMib);
  MESSAGE("a full region took ", peak_mib, " MiB");
}

TEST_SUITE_END();

}  // namespace profpack::test::faults
