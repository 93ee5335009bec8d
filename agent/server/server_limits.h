// What the agent refuses to go beyond. docs/agent.md lists them for users.
#pragma once

#include <cstddef>

#include "collectors/base/clock.h"

namespace profpack::limits {

inline constexpr std::size_t kConnections = 512;
inline constexpr std::size_t kCaptures = 256;
inline constexpr std::size_t kCapturesOfOneCaller = 128;
inline constexpr std::size_t kTurnsOfOneCaller = 4;  // replies being made at once
inline constexpr Duration kTurn = 10s;               // then it lapses, in case the target hangs
inline constexpr std::size_t kHeaderBytes = std::size_t{64} << 10;
inline constexpr std::size_t kBodyBytes = std::size_t{1} << 20;
inline constexpr std::size_t kWaitingBytes = std::size_t{512} << 20;  // of replies
inline constexpr std::size_t kWaitingBytesOfOneCaller = std::size_t{128} << 20;
inline constexpr std::size_t kSmallReplyBytes = std::size_t{64} << 10;
inline constexpr Duration kWindow = 1h;
inline constexpr Duration kTrace = 45s;
inline constexpr Duration kIdleConnection = 2min;  // until the next request's header is complete
inline constexpr Duration kStall = 30s;            // for a body, and for each part of a reply
inline constexpr Duration kStallAtShutdown = 5s;

}  // namespace profpack::limits
