// One record from the ring of a perf event.
#include "collectors/linux/perf_event.h"
#include "fuzz_target.h"

namespace profpack::fuzz {

FUZZ_TARGET(perf_record, input) {
  const auto bytes = as_bytes(input);
  const perf::Record record = perf::parse_record(bytes, input.size() % 16 == 0);
  if (const auto* sample = std::get_if<perf::Sample>(&record.body)) {
    MUST_HOLD(sample->kernel_frames.size() <= input.size() / sizeof(std::uint64_t));
    const auto& [start, end, data] = sample->stack;
    MUST_HOLD(start == end ||
              (data >= bytes.data() && data + (end - start) <= bytes.data() + bytes.size()));
  } else if (const auto* mapped = std::get_if<perf::Mapped>(&record.body)) {
    MUST_HOLD(mapped->mapping.start < mapped->mapping.end);
    MUST_HOLD(mapped->mapping.path.size() < input.size());
  } else if (const auto* renamed = std::get_if<perf::Renamed>(&record.body)) {
    MUST_HOLD(renamed->name.size() < input.size());
  }
}

}  // namespace profpack::fuzz
