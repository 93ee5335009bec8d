// collectors/model: what collectors yield (stacks, events, profiles), before it is symbolized.
#pragma once

#include <sys/types.h>

#include <compare>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "collectors/base/shared_vector.h"

namespace profpack {

class FileRoot;
class Image;

// A range of code in one process. The target's ModuleCatalog owns it.
struct Module {
  enum class Kind : std::uint8_t { kFile, kProbe, kGenerated, kKernel };

  Kind kind = Kind::kFile;
  std::string path;
  std::string build_id;
  std::uint64_t start = 0;
  std::uint64_t end = 0;
  std::uint64_t file_offset = 0;
  std::uint64_t bias = 0;              // run-time minus link-time address
  std::shared_ptr<const Image> image;  // null if the mapped file could not be opened

  std::shared_ptr<const FileRoot> files;  // for generated code: where its perf map would be

  auto operator<=>(const Module&) const = default;
};

struct Frame {
  const Module* module;   // never null
  std::uint64_t address;  // at run time, and inside the instruction: a return address minus one

  [[nodiscard]] bool is_in_probe() const { return module->kind == Module::Kind::kProbe; }
  auto operator<=>(const Frame&) const = default;
};

// What lies beyond a stack's last frame. All but kFirstFrame show as a synthetic frame.
enum class StackRoot : std::uint8_t {
  kFirstFrame,
  kTruncated,
  kLost,
  kHandoff,
  kSharedLock,
  kKernel,
  kUnsampled,
  kAllocatorRounding,
  kProcessStart,
  kUnknownCreator,
  kNoStack,
  kUnknownHolder,
  kProbe,
  kCopiedAfterFork,
};

struct Stack {
  SharedVector<Frame> frames;  // leaf first
  StackRoot root = StackRoot::kTruncated;
  bool is_inferred = false;  // some step of its walk had no unwind table to go by

  auto operator<=>(const Stack&) const = default;
};

// Shares its memory with all equal frames that were interned and are still in use. Thread-safe.
SharedVector<Frame> intern(std::span<const Frame> frames);

std::size_t hash_of(std::span<const Frame> frames);

struct ProcessLabel {
  pid_t pid = 0;
  std::string name;

  auto operator<=>(const ProcessLabel&) const = default;
};

struct ThreadLabel {
  ProcessLabel process;
  pid_t tid = 0;  // 0 for what belongs to no one thread
  std::string name;

  auto operator<=>(const ThreadLabel&) const = default;
};

}  // namespace profpack

template <>
struct std::hash<profpack::Frame> {
  std::size_t operator()(const profpack::Frame& frame) const noexcept {
    return frame.address + 31 * reinterpret_cast<std::uintptr_t>(frame.module);
  }
};
