// The columns and labels of the wall profile, which its collector writes and several readers read.
#pragma once

#include <array>
#include <string_view>

namespace profpack::wall {

inline constexpr std::string_view kAllColumn = "wall";
inline constexpr std::string_view kBusyColumn = "busy";

// The label "state". The first three are busy.
inline constexpr std::string_view kRunning = "running";
inline constexpr std::string_view kRunnable = "runnable";
inline constexpr std::string_view kBlocked = "blocked";    // in the middle of its work
inline constexpr std::string_view kSleeping = "sleeping";  // blocked or idle: nothing tells which
inline constexpr std::string_view kIdle = "idle";          // waiting for work
inline constexpr std::array kStates{kRunning, kRunnable, kBlocked, kSleeping, kIdle};

// Only in `recent`: how many seconds before its end a sample's step began; and, with the value
// "yes", a sleep that lasted from one poll to the next.
inline constexpr std::string_view kAgoLabel = "ago";
inline constexpr std::string_view kStillLabel = "still";
inline constexpr std::string_view kHistoryPath = "system/history.json";

// The label "kind", where it is not that of the thread dump.
inline constexpr std::string_view kDisk = "disk";
inline constexpr std::string_view kNetwork = "network";
inline constexpr std::string_view kPipe = "pipe";
inline constexpr std::string_view kChild = "child";
inline constexpr std::string_view kPageFault = "page fault";
inline constexpr std::string_view kStopped = "stopped";  // by a signal, a debugger or a freezer

}  // namespace profpack::wall
