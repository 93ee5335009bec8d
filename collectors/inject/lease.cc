#include "collectors/inject/lease.h"

#include <sys/file.h>

namespace profpack {

using region::Injection;

namespace {

// The clock that the probe uses, which lags by up to a tick. A lease ended by the precise clock
// would outlast its capture.
std::uint64_t coarse_unix_ns() { return read_clock(CLOCK_REALTIME_COARSE).count(); }

}  // namespace

Injection first_lease(const Process& process, bool stays) {
  const std::string status = process.read(process.path_of("status"));
  return {.lapse_unix_ns = unix_ns() + Lease::kLength.count(),
          .stays = stays ? 1U : 0U,
          .older_bytes = number_after(status, "RssAnon:").value_or(0) * 1024};
}

Lease::Lease(std::shared_ptr<const ProbeRegion> region, const InjectSettings& settings)
    : region_(std::move(region)), offset_(region_->header().injection) {
  // Each holder takes a shared lock, so the last can tell that it is last even if others died.
  flock(region_->descriptor(), LOCK_SH | LOCK_NB);
  const Injection before = region_->injection().value_or(Injection{});
  const bool was_idle =
      before.has_lapsed(coarse_unix_ns()) || region_->header().control.rates == region::kRatesOff;
  if (was_idle) region_->set_rates(settings.rates);
  renew();
  if (std::uint64_t stays = settings.stays ? 1 : 0; was_idle || settings.stays) {
    region_->write(offset_ + offsetof(Injection, stays), bytes_of(stays));
  }
}

Lease::~Lease() {
  if (flock(region_->descriptor(), LOCK_EX | LOCK_NB) == 0) hold_for(0s);
  flock(region_->descriptor(), LOCK_UN);
}

void Lease::hold_for(Duration time) const {
  auto lease = region_->read<Injection>(offset_);
  if (!lease) return;
  const std::uint64_t now = coarse_unix_ns();
  if (lease->has_lapsed(now)) lease->paused_ns += now - lease->lapse_unix_ns;
  lease->lapse_unix_ns = now + time.count();
  region_->write(offset_, bytes_of(*lease).first(offsetof(Injection, stays)));
}

}  // namespace profpack
