#pragma once

#include "collectors/feed/socket_judge.h"

namespace profpack {

struct JudgedSleep {
  std::shared_ptr<const Sleep> sleep;
  bool is_final = true;  // if not, a later poll may know better
};

// What a sleeping thread waits for, and what that says of whether it has work.
JudgedSleep judge_sleep(const Process& process, const DumpedThread& thread, SocketJudge& sockets);

}  // namespace profpack
