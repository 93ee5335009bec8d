// This folder has the contracts between the agent and the code in a target. The main one is the
// region: shared memory in which the probe keeps its figures, for an agent to read.
//
// The probe's threads write it, without locks. An agent copies it at any moment, even when the
// target is stopped or dead, and writes only `Control` and `Injection`. Neither side trusts the
// other's values.
//
// Records are appended and never moved or removed. They refer to each other by offset in the file,
// where 0 means none. A record is complete before it is linked into a list, and from then on only
// its counters change. When the region is full, events go to frameless sites in a reserve, so
// stacks are lost but totals are not.
//
// A probe stays in its process through upgrades of profpack, so these structures never change. A
// new record goes into a section (sections.h), which needs no new kVersion and no second reader.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>

namespace profpack::region {

inline constexpr const char* kProbeLibrary = "libprofpack-probe.so";
inline constexpr const char* kAttachFunction = "profpack_probe_attach";
inline constexpr const char* kFileName = "profpack-region";
inline constexpr const char* kSettingsVariable = "PROFPACK_PROBE";
inline constexpr int kSignal = 33;  // of the probe's timers: see timer_signal.h

inline constexpr std::uint64_t kMagic = 0x6b636170666f7270;  // "profpack"
inline constexpr std::uint32_t kVersion = 1;
inline constexpr std::uint32_t kChunkBytes = 1 << 20;  // the unit of mapping; no record spans two
inline constexpr std::uint32_t kMaxChunks = 256;
inline constexpr std::size_t kMaxDepth = 128;
inline constexpr std::size_t kMaxModules = 4096;

using Offset = std::uint32_t;
using TaskName = std::array<char, 16>;

// 0 turns a profile off.
struct Rates {
  std::uint64_t heap_bytes = std::uint64_t{512} * 1024;
  std::uint64_t block_ns = 10'000;
  std::uint64_t mutex_fraction = 1;

  bool operator==(const Rates&) const = default;

  // A copy in which each rate that is 0 is replaced by that of `other`.
  [[nodiscard]] constexpr Rates or_else(const Rates& other) const {
    return {heap_bytes != 0 ? heap_bytes : other.heap_bytes,
            block_ns != 0 ? block_ns : other.block_ns,
            mutex_fraction != 0 ? mutex_fraction : other.mutex_fraction};
  }
};

inline constexpr Rates kRatesOff{0, 0, 0};
inline constexpr Rates kMaxRates{std::uint64_t{1} << 40, 3'600'000'000'000, 1'000'000'000};

// An agent's request to the probe's timers, in a region that has kHasTimers. Deadlines are
// CLOCK_MONOTONIC times, which agents keep renewing.
struct TimerRequest {
  std::uint64_t deadline_ns;  // until then, threads are sampled
  std::uint64_t period_ns;
  std::uint32_t armed;  // set by the probe once it samples; an agent clears it for a new period
  std::uint32_t counts_user_time_only;
  std::uint64_t stacks_deadline_ns;  // until then, running threads put their stacks in the ring
  // Not free for new fields: released agents write a list of threads over it.
  std::array<std::byte, 16'376> unused;
};

struct Control {
  Rates rates;
  Rates rates_when_on;  // what `rates --on` restores
  Rates lowest_rates;   // the lowest ever set; a 0 means that the profile has a gap
  TimerRequest timer;
  std::uint64_t trace_deadline_ns;  // until then, each lock wait goes to its ring

  void set_rates(const Rates& next) {
    rates = next;
    rates_when_on = next.or_else(rates_when_on);
    lowest_rates = {std::min(lowest_rates.heap_bytes, next.heap_bytes),
                    std::min(lowest_rates.block_ns, next.block_ns),
                    std::min(lowest_rates.mutex_fraction, next.mutex_fraction)};
  }
};

// An injected probe samples only until its lease expires, so agents keep renewing it. Times are
// wall-clock, since the target may be in another time namespace.
struct Injection {
  std::uint64_t lapse_unix_ns;
  std::uint64_t paused_ns;    // total time between expiries and renewals
  std::uint64_t stays;        // unless 0, the lease never lapses
  std::uint64_t older_bytes;  // anonymous memory that was resident before the injection

  [[nodiscard]] constexpr bool has_lapsed(std::uint64_t now_unix_ns) const {
    return stays == 0 && now_unix_ns >= lapse_unix_ns;
  }
};

// The function that the probe exports as kAttachFunction. The injected loader calls it with the
// dynamic loader's lock held. Returns null, or why the probe cannot start.
using Attach = const char*(const Rates* rates, const Injection* lease);

enum Flag : std::uint16_t {
  kAllocatorBypassed = 1,  // the program's malloc comes before the probe's
  kSignalTaken = 2,        // the program uses kSignal itself
  kSandboxed = 4,          // a seccomp filter forbids the timers
  kEngineWanted = 8,       // the gperftools engine is on, and Header::engine is or will be set
  kCoarseClock = 16,  // the precise clock is forbidden, so waits are timed by the kernel's tick
  kPartlyRedirected = 32,  // injection could not redirect every call to its hook
  kMissedFree = 64,        // a sampled block was freed by a function that has no hook
  kHasTimers = 128,        // started with timers; kSignalTaken or kSandboxed ends them
  kNoFile = 256,           // a seccomp filter forbids a memfd, so the region is anonymous memory
  kUnwiped = 512,          // a child made without libc's fork writes to this region too
  kDroppedEvents = 1024,   // an event was dropped because no side stack was available
  kNoGrowth = 2048,        // a seccomp filter forbids making the region larger
};

// A ring buffer. Entry n is in slot n % kSlots; its hash covers n, to expose torn and stale slots.
struct Ring {
  std::uint64_t count;  // of entries ever begun
  Offset slots;
  Offset section_table;  // in Header::cpu_samples only: released probes and agents leave this 0
};

struct Header {
  std::uint64_t magic;
  std::uint32_t version;
  std::int32_t pid;  // in its own namespace; a child of a raw clone still has its parent's region
  TaskName name;
  std::uint64_t start_unix_ns;
  std::uint32_t flags;
  Offset used;
  Offset newest_site;
  Offset newest_module;
  Offset engine;
  Offset injection;  // 0 in a process that started with the probe
  Ring cpu_samples;
  Ring lock_waits;
  std::uint64_t untracked_blocks;  // sampled blocks for which the live table had no room
  Control control;
};

// The table of thread creators follows the header. Slot tid % size has the site that created thread
// `tid`, unless another thread has taken the slot since.
struct Creator {
  std::int32_t tid;
  Offset site;
};
using Creators = std::array<Creator, 4096>;

// A code address, with its module's number in the high bits so that it keeps its meaning after
// dlclose. Module 0 is unknown.
struct Frame {
  std::uint64_t bits;

  static constexpr unsigned kAddressBits = 48;
  static constexpr std::uint64_t kAddressMask = (std::uint64_t{1} << kAddressBits) - 1;

  static Frame at(std::uint64_t module, std::uint64_t address) {
    return {module << kAddressBits | (address & kAddressMask)};
  }
  [[nodiscard]] std::uint32_t module() const {
    return static_cast<std::uint32_t>(bits >> kAddressBits);
  }
  [[nodiscard]] std::uint64_t address() const { return bits & kAddressMask; }
  bool operator==(const Frame&) const = default;
};

// Followed by `path_bytes` of path.
struct Module {
  Offset older;
  std::uint32_t number;
  std::uint64_t fingerprint;
  std::uint64_t bias;  // run-time address minus link-time address
  std::uint64_t code_start;
  std::uint64_t code_end;
  std::uint64_t code_file_offset;
  std::uint32_t path_bytes;
  std::uint32_t build_id_bytes;
  std::array<std::byte, 64> build_id;
};

enum class StackEnd : std::uint8_t { kRooted, kTruncated, kLost, kHandoff, kSharedLock };
// The last two come from gperftools. Their frames, like those of its CPU samples, name no module.
enum class SiteKind : std::uint8_t { kHeap, kBlock, kMutex, kThread, kTcmalloc, kGrowth };
enum class WaitKind : std::uint8_t {
  kLock,
  kCondition,
  kSemaphore,
  kBarrier,
  kJoin,
  kOnce,
  kFutex
};

// The meaning of Site::counters, by kind. Heap counters are raw: the agent scales them by the
// site's rate. Wait counters are already scaled, with fractions of a wait in units of kOneWait.
enum HeapCounter : std::uint8_t {
  kAllocated,
  kAllocatedBytes,
  kAllocatedRounding,  // what the allocator added to the sizes asked for
  kLive,
  kLiveBytes,
  kLiveRounding,
};
enum WaitCounter : std::uint8_t { kWaits, kDelayNs };
enum ThreadCounter : std::uint8_t { kLiveThreads, kEndedThreads };
inline constexpr std::uint64_t kOneWait = 256;

// What, besides its frames, tells one site from another.
struct SiteKey {
  SiteKind kind;
  StackEnd end;
  std::uint16_t depth;
  std::uint32_t detail;  // a size class, or a WaitKind
  std::uint64_t heap_rate;

  bool operator==(const SiteKey&) const = default;
};

// One stack's totals. Followed by `key.depth` frames, leaf first. Racing threads may add equal
// sites, which the agent sums.
struct Site {
  Offset older;
  Offset next_in_bucket;
  std::uint64_t hash;  // of key and frames; the agent discards a site that does not match it
  SiteKey key;
  std::uint64_t first_size;
  std::array<std::uint64_t, 6> counters;
};

struct CpuSample {
  std::uint64_t hash;
  std::uint64_t cpu_ns;  // 0 for a stack that an agent asked for
  std::int32_t tid;      // 0 for a sample from gperftools, which records no thread
  std::uint16_t depth;
  StackEnd end;
  std::uint8_t registers_hash;  // 0 from released probes; not set by gperftools
  TaskName thread_name;
  std::array<Frame, kMaxDepth> frames;

  static constexpr std::uint32_t kSlots = 960;
};
struct LockWait {
  std::uint64_t hash;
  std::uint64_t lock;
  std::uint64_t start_ns;
  std::uint64_t end_ns;
  std::uint64_t released_ns;
  std::int32_t tid;       // 0 for a thread that the probe did not see start
  std::int32_t releaser;  // 0 if unknown

  static constexpr std::uint32_t kSlots = 20'000;
};

template <typename Entry>
constexpr Offset ring_offset() {
  return std::is_same_v<Entry, CpuSample> ? offsetof(Header, cpu_samples)
                                          : offsetof(Header, lock_waits);
}

constexpr std::uint64_t mix(std::uint64_t hash, std::uint64_t word) {
  hash = (hash ^ word) * 0x9e3779b97f4a7c15;
  return hash ^ (hash >> 32);
}

inline std::uint64_t mix(std::uint64_t hash, std::span<const Frame> frames) {
  for (const Frame frame : frames) hash = mix(hash, frame.bits);
  return hash;
}

inline std::uint64_t hash_of(const SiteKey& key, std::span<const Frame> frames) {
  const std::uint64_t kinds =
      static_cast<std::uint64_t>(key.kind) << 8 | static_cast<std::uint64_t>(key.end);
  return mix(mix(mix(kMagic, kinds << 32 | key.detail), key.heap_rate), frames);
}

inline std::uint64_t hash_of(const LockWait& wait, std::uint64_t number) {
  const std::uint64_t times = mix(mix(mix(kMagic, wait.start_ns), wait.end_ns), wait.released_ns);
  return mix(mix(mix(mix(times, number), wait.lock), wait.tid), wait.releaser);
}

// An impossible depth matches no hash.
inline std::uint64_t hash_of(const CpuSample& sample, std::uint64_t number) {
  if (sample.depth > kMaxDepth) return ~sample.hash;
  const std::uint64_t facts = mix(mix(mix(kMagic, number), sample.cpu_ns), sample.tid);
  return mix(mix(facts, static_cast<std::uint64_t>(sample.end)),
             std::span{sample.frames}.first(sample.depth));
}

static_assert(sizeof(Header) == 16'592 && offsetof(Header, control) == 104);
static_assert(sizeof(Injection) == 32);
static_assert(sizeof(Module) == 120 && sizeof(Site) == 88 && sizeof(CpuSample) == 1064);
static_assert(sizeof(CpuSample) * CpuSample::kSlots <= kChunkBytes);
static_assert(sizeof(LockWait) == 48 && sizeof(LockWait) * LockWait::kSlots <= kChunkBytes);

}  // namespace profpack::region
