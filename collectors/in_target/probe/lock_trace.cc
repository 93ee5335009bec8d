#include "collectors/in_target/probe/rings.h"
#include "collectors/in_target/probe/side_stack.h"
#include "collectors/in_target/probe/wait_sampler.h"

namespace profpack::probe::lock_trace {
namespace {

// For a thread older than the probe, the id comes from the first mutex that it took.
std::int32_t known_tid() {
  return this_thread.tid != 0 ? this_thread.tid : std::max(this_thread.lock_owner, 0);
}

LockRelease& release_of(const void* lock) {
  return slot_for(process.lock_releases, scatter(address_of(lock)));
}

void append_wait(const void* lock, std::uint64_t start_ns, std::uint64_t end_ns) {
  const RegionGuard guard;
  if (!guard) return;
  const LockRelease& release = release_of(lock);
  const std::uint64_t released_ns = load(release.time_ns);
  const std::int32_t releaser = load(release.tid);
  const bool is_linked =
      load(release.lock) == address_of(lock) && released_ns >= start_ns && released_ns <= end_ns;
  append_to_ring<region::LockWait>(guard, [&](region::LockWait& wait) {
    wait = {0,           address_of(lock),        start_ns, end_ns, released_ns,
            known_tid(), is_linked ? releaser : 0};
  });
}

}  // namespace

// The deadline is 0 until the first trace, which saves reading the clock.
bool is_on() {
  const RegionGuard guard;
  const std::uint64_t deadline = guard ? load(guard.header().control.trace_deadline_ns) : 0;
  return deadline != 0 && monotonic_ns() < deadline;
}

void note_release(const void* lock) {
  if (!is_on()) return;
  LockRelease& release = release_of(lock);
  store(release.lock, 0);
  store(release.time_ns, monotonic_ns());
  store(release.tid, known_tid());
  store(release.lock, address_of(lock));
}

void note_wait(const void* lock, std::uint64_t start_ns, std::uint64_t end_ns) {
  if (is_on()) record_on_side_stack([=] { append_wait(lock, start_ns, end_ns); });
}

}  // namespace profpack::probe::lock_trace
