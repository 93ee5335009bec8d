// How an agent asks the gperftools engine for work: one record in the region, at Header::engine.
// The results arrive as the probe's own do, as sites and in the CPU ring.
#pragma once

#include <array>
#include <cstdint>

namespace profpack::region {

inline constexpr const char* kEngineVariable = "PROFPACK_GPERFTOOLS";  // =1 turns it on
inline constexpr const char* kTcmallocLibrary = "libtcmalloc.so.4";
inline constexpr const char* kProfilerLibrary = "libprofiler.so.0";

enum class EngineState : std::uint8_t {
  kRunning,
  kNoThread,
  kSandboxed,
  kExited,  // the program called exit, and the heap's figures are of that moment
};

enum class AllocatorState : std::uint8_t { kSampling, kSamplingOff, kMinimal, kNotInUse };

enum class ProfilerState : std::uint8_t {
  kIdle,
  kRunning,
  kInUse,  // by the program
  kMissing,
  kSignalTaken,
  kUnknownBuild,
};

// An agent increments `asked`. The engine reads it, does the job, and stores that value in `done`.
struct EngineJob {
  std::uint32_t asked;
  std::uint32_t done;
};

struct Engine {
  std::uint32_t doorbell;  // a futex, which an agent changes and wakes
  std::int32_t tid;
  EngineState state;
  AllocatorState allocator;
  ProfilerState profiler;
  EngineJob flush;
  EngineJob heap;
  EngineJob growth;
  std::uint32_t heap_rate;        // mean bytes between tcmalloc's samples
  std::uint64_t cpu_deadline_ns;  // CLOCK_MONOTONIC; unless an agent renews it, the profiler stops
  std::uint64_t busy_since_ns;    // 0 while the engine's thread sleeps
  std::uint64_t slack_bytes;      // free in tcmalloc, and not returned to the kernel
};

// Follows the Engine record: tcmalloc's own report, ended by a NUL.
using AllocatorReport = std::array<char, 32'768>;

static_assert(sizeof(Engine) == 64);

}  // namespace profpack::region
