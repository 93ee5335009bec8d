// How far into `ulimit -n` the descriptors may reach that are kept for each process or thread. Past
// its share a holder does without, so that the number of processes never uses the limit up.
#pragma once

#include "collectors/base/io.h"

namespace profpack::share {

// These only save opening the same file again.
inline constexpr double kFolders = 0.125;
inline constexpr double kThreadFiles = 0.5;

// These reach what cannot be opened once the process has ended.
inline constexpr double kRemains = 0.75;

// Past this they go on a DescriptorShelf.
inline constexpr double kPerfEvents = 0.9;

// The first few stay under any limit, since opening a file anew takes descriptors too.
inline bool may_keep(const UniqueFd& fd, double share) {
  constexpr int kAlwaysKept = 32;
  return fd.get() < kAlwaysKept || !is_past_share_of_limit(fd, share);
}

}  // namespace profpack::share
