// musl's locks, on 64-bit machines. Its default mutex and its rwlock do not record their owner, so
// the probe notes the owner in a word that musl leaves unused, and the agent reads it there.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace profpack::musl {

inline constexpr std::uint32_t kHasWaiters = 0x8000'0000;  // a flag in `lock`
inline constexpr std::uint32_t kTaken = 16;                // `lock` of a default mutex
inline constexpr std::uint32_t kWriter = 0x7fff'ffff;      // `lock` of an rwlock; else its readers
inline constexpr int kRobustOrInheriting = 12;             // flags in `type`
inline constexpr int kShared = 128;

struct Mutex {
  std::int32_t type;
  std::uint32_t lock;  // the owner's id, unless it is a default mutex
  std::int32_t waiters;
  std::int32_t noted_owner;
  std::int32_t unused;
  std::int32_t count;
  std::uint64_t previous;  // in the owner's list of mutexes that are not default ones
  std::uint64_t next;
};

struct Rwlock {
  std::uint32_t lock;
  std::int32_t waiters;
  std::int32_t shared;
  std::int32_t noted_owner;
  std::array<std::uint64_t, 5> unused;
};
static_assert(offsetof(Mutex, noted_owner) == offsetof(Rwlock, noted_owner));

}  // namespace profpack::musl
