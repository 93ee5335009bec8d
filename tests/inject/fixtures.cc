#include "fixtures.h"

#include <fcntl.h>

#include <cmath>

#include "collectors/link/probe_region.h"

namespace profpack::test::inject {

OpenedBundle inject(const Child& program, const Arguments& options,
                    const Confinement& confinement) {
  OpenedBundle bundle = capture(
      program, Arguments{"--inject", "--cpu", "0", "--only", "heap"} + options, confinement);
  REQUIRE_MESSAGE(bundle["heap"].covers == "since_attach", bundle["heap"].reason);
  return bundle;
}

std::string refusal(const Child& program, const Arguments& options) {
  const std::string before = maps_of(program);
  const Result result = run(
      Arguments{profpack(), "capture", program.id(), "--cpu", "0", "--only", "heap", "-qo", "-"} +
      options);
  REQUIRE_MESSAGE(result.status == 3, result.err);
  const ManifestEntry heap = OpenedBundle{result.out}["heap"];
  CHECK(heap.status == "unavailable");
  CHECK_CONTAINS(result.err, heap.reason);
  CHECK(maps_of(program) == before);
  return heap.reason + "; " + heap.remedy;
}

std::string maps_of(const Child& program) {
  return read_file_at(AT_FDCWD, "/proc/" + program.id() + "/maps").value_or("");
}

bool is_sampling(const Child& program) try {
  const auto region = ProbeRegion::find_if_any(*Process::open(program.pid()));
  const auto lease = region ? region->injection() : std::nullopt;
  return lease && !lease->has_lapsed(unix_ns());
} catch (const Unavailable&) {
  return false;  // the region has no header yet
}

double sampling_error(double bytes) { return kSigmas * std::sqrt(bytes * 512 * 1024); }

}  // namespace profpack::test::inject
