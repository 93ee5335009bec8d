// All of the probe's state outside the region. Hooks run before constructors and after
// destructors, so it is zero-initialised and never destroyed.
#pragma once

#include <array>
#include <cerrno>
#include <cstdint>
#include <ctime>

#include "collectors/in_target/probe/atomic_word.h"
#include "collectors/region/engine_layout.h"
#include "collectors/region/sections.h"
#include "collectors/unwind/architecture.h"
#include "collectors/unwind/eh_frame.h"
#include "collectors/unwind/memory_view.h"

#pragma GCC visibility push(hidden)
namespace profpack::probe {

using unwind::page_bytes;

struct CachedRow {
  std::uint64_t frame_xor_row;  // matches only if both words come from the same writer
  std::uint64_t row;
};

struct LoadedModule {
  std::uint32_t number = 0;  // in the region; 0 if it had no room
  unwind::AddressRange range;
  unwind::MemoryView tables;
  std::uint64_t eh_frame_header = 0;
  std::uint64_t entry_point = 0;
};

struct LockRelease {
  std::uint64_t lock;
  std::uint64_t time_ns;
  std::int32_t tid;
};

// What a function that keeps a frame pointer stores as it starts.
struct FrameRecord {
  std::uint64_t frame_pointer;
  std::uint64_t return_address;
};

struct Delivery;
struct ThreadState;

// See crash_record.h.
enum class Stage : std::uint8_t { kLiving, kDying, kHalted };

inline constexpr std::uint32_t kMaxTimedThreads = 8192;

// See cpu_timer.h. Each timer is kept as its id plus one.
struct ThreadTimers {
  const ThreadState* owner;
  std::int32_t tid;
  std::int32_t poller;
  std::int32_t sampler;
};

// The kernel zeroes these pages in every child, however it was made. So a child forgets its
// parent's blocks and waiters at no cost, and records nothing until it has a region of its own.
struct alignas(unwind::kLargestPageBytes) ProcessState {
  std::array<std::uint8_t, 1 << 18> live_filter;
  std::array<region::Offset, 1 << 16> live_buckets;
  std::array<region::Offset, 1 << 14> site_buckets;
  std::array<std::uint64_t, 1 << 12> lock_debts;
  std::array<LockRelease, 1 << 10> lock_releases;
  std::array<CachedRow, 1 << 12> rows;
  std::array<region::Offset, region::kMaxModules> modules;

  // All that a new process writes lies in one page, since each costs it a fault.
  std::array<region::Offset, 5> frameless_waits;  // the sites, by their StackEnd
  std::array<LoadedModule, 3> lasting_modules;    // the program, libc and the probe
  std::uint64_t timer_period_ns;                  // 0 while there are no samplers
  std::uint32_t highest_timed;
  bool samples_user_time_only;
  bool has_checked_signal;
  Stage stage;
  std::int32_t halted_threads;
  region::Offset crash;
  std::int32_t permits;
  region::Offset live_blocks;  // the section
  region::Header* header;
  region::Engine* engine;
  region::Injection* injection;
  region::Offset seccomp;
  bool has_engine_thread;
  std::array<ThreadTimers, kMaxTimedThreads + 1> timers;  // by the thread's side stack
};

struct ThreadState {
  std::uint64_t heap_countdown;        // bytes until the next checkpoint
  std::uint64_t heap_after_countdown;  // bytes from there to the next sample
  std::uint64_t heap_checkpoints;
  std::uint64_t heap_rate;  // the rate with which that distance was drawn
  std::uint64_t random;
  int* errno_place;
  std::uint32_t charges;       // for locks that it held, counted up to a limit
  std::int64_t ticked_cpu_ns;  // two of its CPU clocks, at its last CPU sample
  std::int64_t exact_cpu_ns;
  unwind::AddressRange stack;          // see own_stack
  std::int32_t tid;                    // 0 for a thread that the probe did not see start
  const FrameRecord* hook_frame;       // while on a side stack: the frame that switched to it
  unwind::AddressRange program_stack;  // see signal_stack.h
  const Delivery* walking_for;         // while the crash handler walks the stack
  std::uint32_t side_stack;            // 0 unless the thread owns one permanently
  region::Offset creator;
  std::uint32_t guard_depth;
  std::int32_t permits;
  std::int32_t lock_owner;  // what glibc writes into a mutex that this thread takes; 0 until seen
};

extern constinit ProcessState process;
extern constinit thread_local ThreadState this_thread;

// libc's way to errno is a call, which in a new child is a page fault too.
inline int& own_errno() {
  if (this_thread.errno_place == nullptr) this_thread.errno_place = &errno;
  return *this_thread.errno_place;
}

bool has_lapsed(const region::Injection& lease);

// Held around all work on the region, and never across a call that waits. It preserves `errno`, and
// tells a fork from a signal handler that the region is in use. It is not a lock: all work under it
// is lock-free, so guards may nest.
class RegionGuard {
 public:
  RegionGuard() {
    ++this_thread.guard_depth;
    std::atomic_signal_fence(std::memory_order_seq_cst);
    header_ = load(process.header);
  }
  ~RegionGuard() {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    --this_thread.guard_depth;
    own_errno() = saved_errno_;
  }
  RegionGuard(const RegionGuard&) = delete;
  RegionGuard& operator=(const RegionGuard&) = delete;

  // False in a process that has no region.
  explicit operator bool() const { return header_ != nullptr; }
  [[nodiscard]] region::Header& header() const { return *header_; }
  [[nodiscard]] const region::Rates& rates() const {
    const bool is_idle = process.injection != nullptr && has_lapsed(*process.injection);
    return is_idle ? region::kRatesOff : header_->control.rates;
  }

  // False if it was set already.
  bool set_flag(region::Flag flag) const {
    return (std::atomic_ref{header_->flags}.fetch_or(flag) & flag) == 0;
  }
  [[nodiscard]] bool has_flag(region::Flag flag) const {
    return (load(header_->flags) & flag) != 0;
  }

 private:
  region::Header* header_;
  int saved_errno_ = own_errno();
};

// Without a region a hook must only forward, since the libc may be an unsupported one.
inline bool has_region() { return load(process.header) != nullptr; }

inline std::uint64_t nanoseconds_in(const timespec& time) {
  return time.tv_sec * std::uint64_t{1'000'000'000} + time.tv_nsec;
}

// The clock of file timestamps, which never needs a system call.
std::uint64_t coarse_unix_ns();

// Never less than `earliest_ns`, though use_coarse_clock may set the time back by a tick.
std::uint64_t monotonic_ns(std::uint64_t earliest_ns = 0);

// Switches to a clock that needs neither a system call nor the processor's counter. Permanent.
void use_coarse_clock();

std::uint64_t random_word();

// Spreads addresses evenly over the high bits.
inline std::uint64_t scatter(std::uint64_t address) { return address * 0x9e3779b97f4a7c15; }
inline std::uint64_t address_of(const void* pointer) {
  return reinterpret_cast<std::uint64_t>(pointer);
}

template <typename T, std::size_t kSize>
T& slot_for(std::array<T, kSize>& table, std::uint64_t scattered) {
  static_assert((kSize & (kSize - 1)) == 0);
  return table[scattered >> (64 - __builtin_ctzll(kSize))];
}

}  // namespace profpack::probe
#pragma GCC visibility pop
