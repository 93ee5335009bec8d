#include "collectors/feed/perf_rings.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <linux/perf_event.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/resource.h>

#include <algorithm>
#include <bit>

#include "collectors/linux/rights.h"

namespace profpack {
namespace {

constexpr std::size_t kAllRingsBytes = std::size_t{16} << 20;
constexpr std::size_t kLeastRingBytes = std::size_t{512} << 10;
constexpr std::size_t kMostRingBytes = std::size_t{2} << 20;

std::size_t lockable_bytes() {
  rlimit lockable{};
  getrlimit(RLIMIT_MEMLOCK, &lockable);
  return lockable.rlim_cur;
}

// The kernel grants each CPU the least size. More counts against the locked-memory limit, which
// the first rings must not use up.
std::size_t ring_bytes() {
  const std::size_t budget = std::min(kAllRingsBytes, lockable_bytes());
  return std::clamp(budget / cpu_count(), kLeastRingBytes, kMostRingBytes);
}

// They are set aside for work that must not be interrupted.
bool has_isolated_cpus() {
  return std::ranges::any_of(std::array{"isolated", "nohz_full"}, [](const std::string& name) {
    const std::string list = read_file_at(AT_FDCWD, "/sys/devices/system/cpu/" + name).value_or("");
    return list.find_first_of("0123456789") != std::string::npos;
  });
}

}  // namespace

int cpu_count() { return static_cast<int>(sysconf(_SC_NPROCESSORS_CONF)); }

// Half of what is left, since a trace may need rings too.
std::size_t PerfRings::spare_ring_bytes() {
  if (Rights::own().has(CAP_IPC_LOCK)) return std::bit_floor(ring_bytes());
  const std::size_t spare = lockable_bytes() / cpu_count() - (ring_bytes() - kLeastRingBytes);
  return std::bit_floor(std::min(ring_bytes(), spare / 2));
}

std::unique_ptr<PerfRings> PerfRings::of_cpus(perf::EventOptions options) try {
  if (has_isolated_cpus()) return nullptr;
  options.starts_at_exec = false;
  auto rings = std::make_unique<PerfRings>(options);
  rings->filter_ = perf::SampleFilter::load();
  if (!rings->filter_ || rings->attach(perf::kAnyThread) != 0) return nullptr;
  return rings;
} catch (const Unavailable&) {
  return nullptr;
}

int PerfRings::attach(pid_t tid) {
  for (int cpu = 0, count = cpu_count(); cpu < count; ++cpu) {
    UniqueFd event = perf::open_event(options_, tid, cpu);
    if (!event && errno == ENODEV) continue;  // an offline CPU
    if (!event || (filter_ && !filter_->attach_to(event))) return errno;
    if (is_past_share_of_limit(event, share::kPerfEvents) && !shelf_.take(held_)) return EMFILE;
    std::unique_ptr<perf::Ring> buffer;
    if (const auto ring = rings_.find(cpu); ring == rings_.end()) {
      buffer = std::make_unique<perf::Ring>(
          event, options_.samples_faults ? spare_ring_bytes() : ring_bytes(),
          options_.samples_faults);
    } else if (ioctl(event.get(), PERF_EVENT_IOC_SET_OUTPUT, ring->second.event.get()) != 0) {
      return errno;
    }
    std::uint64_t id = 0;
    ioctl(event.get(), PERF_EVENT_IOC_ID, &id);
    thread_of_event_[id] = tid;
    if (!options_.starts_at_exec) ioctl(event.get(), PERF_EVENT_IOC_ENABLE, 0);
    if (buffer) {
      rings_[cpu] = {std::move(event), std::move(buffer)};
    } else {
      hold(std::move(event));
    }
  }
  return 0;
}

void PerfRings::make_room() {
  if (!held_.empty() && is_past_share_of_limit(held_.back(), share::kThreadFiles)) {
    shelf_.take(held_);
  }
}

std::size_t PerfRings::least_capacity() const {
  std::size_t capacity = kMostRingBytes;
  for (const auto& [cpu, ring] : rings_) capacity = std::min(capacity, ring.buffer->capacity());
  return capacity;
}

void PerfRings::set_fault_period(Duration period) {
  if (std::exchange(options_.period, period) == period) return;
  std::uint64_t hz = perf::allowed_hz(period);
  for (const auto& [cpu, ring] : rings_) ioctl(ring.event.get(), PERF_EVENT_IOC_PERIOD, &hz);
  for (const UniqueFd& event : held_) ioctl(event.get(), PERF_EVENT_IOC_PERIOD, &hz);
}

void PerfRings::await_records(Duration limit, const std::stop_token& wake) {
  constexpr Duration kBlindRest = 20ms;
  if (!alarm_) alarm_ = UniqueFd{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
  std::vector<pollfd> watched{{alarm_.get(), POLLIN}};
  for (const auto& [cpu, ring] : rings_) {
    watched.push_back({ring.can_wake ? ring.event.get() : -1, POLLIN});
    if (!ring.can_wake || !alarm_) limit = std::min(limit, kBlindRest);
  }
  {
    const std::stop_callback on_wake{wake, [this] { eventfd_write(alarm_.get(), 1); }};
    const timespec timeout{limit / 1s, (limit % 1s).count()};
    ppoll(watched.data(), watched.size(), &timeout, nullptr);
  }
  eventfd_t ignored = 0;
  if (wake.stop_requested()) eventfd_read(alarm_.get(), &ignored);
  auto result = watched.begin();
  for (auto& [cpu, ring] : rings_) ring.can_wake &= ((++result)->revents & POLLHUP) == 0;
}

perf::Ring* PerfRings::oldest(Clock::time_point until) {
  perf::Ring* found = nullptr;
  for (const auto& [cpu, ring] : rings_) {
    const perf::Record* record = ring.buffer->front();
    if (record == nullptr || record->time > until) continue;
    found = ring.buffer.get();
    until = record->time;
  }
  return found;
}

}  // namespace profpack
