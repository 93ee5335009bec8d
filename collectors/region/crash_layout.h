// What a probe records when its process is about to die of a signal, and how it calls an agent.
//
// An agent that watches a process listens on an abstract socket that is named after it. The thread
// that crashed fills in the section, connects to the sockets of its process and of each ancestor,
// and waits until each agent has hung up. Nothing is sent either way.
#pragma once

#include "collectors/region/region_layout.h"

namespace profpack::region {

// How many agents, or captures of one agent, can watch the same process.
inline constexpr unsigned kWatcherSlots = 8;

// The longest that a dying process waits for all of them together.
inline constexpr std::uint64_t kCrashPatienceNs = 1'700'000'000;

struct CrashSection {
  static constexpr std::uint32_t kKind = 2;
  std::uint64_t unix_ns;
  Offset crashed_thread;  // the first to crash, whose signal ends the process
  Offset newest_thread;
};

// A thread that crashed, or that was running and waits in the probe until the agents are done.
struct HaltedThread {
  std::uint64_t hash;
  Offset older;
  std::int32_t tid;
  std::int32_t signal;  // 0 unless it crashed
  std::int32_t code;
  std::uint64_t address;  // for a fault
  std::int32_t sender;    // for a signal that was sent
  std::uint16_t depth;
  StackEnd end;
  std::uint8_t reserved;
  TaskName name;
  std::array<std::uint64_t, 33> registers;  // in DWARF's order
  std::array<Frame, kMaxDepth> frames;      // for an agent that may not read the process's memory
};

// An impossible depth matches no hash.
inline std::uint64_t hash_of(const HaltedThread& thread) {
  if (thread.depth > kMaxDepth) return ~thread.hash;
  std::uint64_t hash = mix(mix(kMagic, thread.address), static_cast<std::uint64_t>(thread.end));
  for (const std::int32_t word : {thread.tid, thread.signal, thread.code, thread.sender}) {
    hash = mix(hash, word);
  }
  for (const std::uint64_t word : thread.registers) hash = mix(hash, word);
  return mix(hash, std::span{thread.frames}.first(thread.depth));
}

static_assert(sizeof(CrashSection) == 16 && sizeof(HaltedThread) == 1344);

}  // namespace profpack::region
