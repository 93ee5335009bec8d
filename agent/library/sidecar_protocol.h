// What the library and its sidecar say to each other.
//
// The library runs `profpack sidecar HOST_PID` with a listening Unix socket as kListenerDescriptor.
// Each call is one connection. The sidecar sends kGreeting, the library one message, and the
// sidecar one in reply. The library cancels by shutting down its sending side, and still gets the
// reply.
//
// A program that runs through an upgrade starts a newer sidecar than its library. So verbs and
// their trailing arguments may be added, and nothing here may change.
#pragma once

#include <cstddef>
#include <cstdint>

namespace profpack::protocol {

inline constexpr int kListenerDescriptor = 3;
inline constexpr char kGreeting = 'P';
inline constexpr std::size_t kMaxRequestBytes = std::size_t{64} << 10;

// The name of the process that stays between a host that reaps orphans and its sidecar.
inline constexpr const char* kKeeperName = "profpack-keeper";

// `size` bytes follow. A request's are a verb and its arguments, each ending in a NUL, with numbers
// in decimal. A reply's are the result or, unless the status is PROFPACK_OK, the error's text.
struct MessageHeader {
  std::uint64_t size;
  std::uint64_t status;
};

inline constexpr const char* kLookup = "lookup";  // NAME DEBUG
inline constexpr const char* kWindow = "window";  // NAME NANOSECONDS
inline constexpr const char* kBundle = "bundle";  // CPU_NS TRACE_NS FLAGS

// The library chooses each ID. To open or to listen under one that is in use changes nothing.
inline constexpr const char* kOpen = "open";  // ID NAME; starts a recording, if NAME has windows
inline constexpr const char* kTake = "take";  // ID NAME DEBUG; a recording then rolls over
inline constexpr const char* kListen = "listen";  // ID ADDRESS TOKEN FLAGS; yields the address
inline constexpr const char* kClose = "close";    // ID

}  // namespace profpack::protocol
