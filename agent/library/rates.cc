// The rates, which the probe in this process holds.
#include <cinttypes>

#include "agent/library/kernel.h"
#include "agent/library/status.h"
#include "collectors/region/region_layout.h"

// Null if the probe is not installed, which must not keep the program from starting.
extern "C" [[gnu::weak, gnu::visibility("default")]] bool profpack_probe_rates(
    const profpack::region::Rates* next, profpack::region::Rates* now);

using namespace profpack::library;
using profpack::region::Rates;

namespace {

constexpr Rates kInfluxRates{.heap_bytes = 4096, .block_ns = kSecond, .mutex_fraction = 1};

struct Rate {
  std::uint64_t Rates::* member;
  const char* name;
};
constexpr std::array<Rate, 3> kRates{{{&Rates::heap_bytes, "heap rate"},
                                      {&Rates::block_ns, "block rate"},
                                      {&Rates::mutex_fraction, "mutex fraction"}}};

constinit Futex lock{};

Status exchange(const Rates* next, Rates& now) {
  if (profpack_probe_rates != nullptr && profpack_probe_rates(next, &now)) return PROFPACK_OK;
  return fail(PROFPACK_UNAVAILABLE,
              "no probe runs in this process; link libprofpack into the program itself, and use "
              "no sanitizer");
}

Status check(profpack_rate rate) {
  if (static_cast<std::size_t>(rate) < kRates.size()) return PROFPACK_OK;
  return fail(PROFPACK_BAD_INPUT, "rate %d is unknown to libprofpack %s; install a newer one",
              static_cast<int>(rate), profpack_version());
}

}  // namespace

profpack_status profpack_get_rate(profpack_rate rate, std::uint64_t* value) {
  if (value == nullptr) return null_argument(__func__);
  if (const Status status = check(rate)) return status;
  Rates rates;
  if (const Status status = exchange(nullptr, rates)) return status;
  *value = rates.*kRates[rate].member;
  return PROFPACK_OK;
}

profpack_status profpack_set_rate(profpack_rate rate, std::uint64_t value) {
  if (const Status status = check(rate)) return status;
  const auto [member, name] = kRates[rate];
  if (const std::uint64_t limit = profpack::region::kMaxRates.*member; value > limit) {
    return fail(PROFPACK_BAD_INPUT, "a %s of %" PRIu64 " is too large; the limit is %" PRIu64, name,
                value, limit);
  }
  const Hold hold{lock};
  Rates next;
  if (const Status status = exchange(nullptr, next)) return status;
  next.*member = value;
  Rates now;
  return exchange(&next, now);
}

profpack_status profpack_set_profiling(int on) {
  const Hold hold{lock};
  Rates now;
  return exchange(on != 0 ? &kInfluxRates : &profpack::region::kRatesOff, now);
}
