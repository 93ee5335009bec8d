#pragma once

#include <map>
#include <memory>
#include <unordered_map>
#include <vector>

#include "collectors/code/address_space.h"
#include "collectors/code/stack_effect.h"

namespace profpack {

// A process's instructions: from its files, or from its memory where it has generated them. Those
// are forgotten after a second, since a JIT reuses its memory. Not thread-safe.
class CodeCache {
 public:
  // Call it before each stack. The space must outlive the calls that follow.
  void enter(const AddressSpace& space);
  void leave() { memory_ = nullptr; }

  StackEffect effect_at(std::uint64_t address);
  bool follows_call(std::uint64_t address);

  bool keeps_frame_pointers();  // as runtime_keeps_frame_pointers

 private:
  static constexpr std::uint64_t kChunkBytes = 1024;
  static constexpr std::uint64_t kOverlap = 16;  // on each side; no instruction is longer

  struct Chunk {
    std::uint64_t start = 0;
    std::vector<std::byte> bytes;
    std::unordered_map<std::uint64_t, StackEffect> effects;  // by offset
    std::unordered_map<std::uint64_t, bool> follows_call;
  };
  struct Generated {
    std::unordered_map<std::uint64_t, Chunk> chunks;
    std::optional<bool> keeps_frame_pointers;
  };

  // Null outside code. Also gives the address as the chunk counts it.
  std::pair<Chunk*, std::uint64_t> chunk_at(std::uint64_t address);
  std::vector<std::byte> read(const Module& module, unwind::AddressRange range);

  const AddressSpace* space_ = nullptr;
  pid_t pid_ = 0;
  std::unique_ptr<const Memory> memory_;
  std::map<std::pair<std::shared_ptr<const Image>, std::uint64_t>, Chunk> of_files_;
  std::map<pid_t, Generated> generated_;
  Clock::time_point cleared_at_;
  // The last answer of chunk_at, which the next question is likely to have too.
  unwind::AddressRange last_range_;
  Chunk* last_chunk_ = nullptr;
  std::uint64_t last_bias_ = 0;
};

}  // namespace profpack
