// Whether a thread that reads or polls sockets waits for requests, or for replies to its own.
#pragma once

#include <map>
#include <set>

#include "collectors/linux/sockets.h"
#include "collectors/model/event.h"
#include "collectors/threads/view_reader.h"

namespace profpack {

// Reading the kernel's tables of sockets costs too much for every poll. In between, a wait is
// judged as the last one at the same stack was.
class SocketJudge {
 public:
  struct Ruling {
    Sleep::Verdict verdict = Sleep::Verdict::kUnknown;
    bool is_final = false;  // it holds for as long as the thread stays asleep
  };

  // Call it before each poll.
  void begin_poll();
  // Whether this poll reads the tables, and so may give a better ruling than an earlier one.
  [[nodiscard]] bool has_news() const { return is_due_; }

  Ruling judge(const Process& process, const DumpedThread& thread);

 private:
  // Unix sockets keep no times of their traffic. But where a process closes connections soon after
  // it opens them, each is for one request, and lasts until the reply.
  struct Connections {
    std::map<ino_t, Clock::time_point> first_seen;
    Clock::time_point watched_since;
    Duration longest_life{};
  };

  Ruling judge_read(const Process& process, const DumpedThread& thread);
  Ruling judge_poll(const Process& process, const DumpedThread& thread);
  bool is_for_one_request(const Process& process, ino_t connection);
  SocketTable& table_of(const Process& process);

  Clock::time_point now_;
  Clock::time_point next_reading_;
  Duration cost_{};
  bool is_due_ = false;
  std::map<std::string, SocketTable> tables_;  // by namespace, for one poll
  std::map<pid_t, Connections> connections_;
  std::set<pid_t> updated_;                                    // of those, in this poll
  std::map<std::pair<Stack, pid_t>, Sleep::Verdict> earlier_;  // by tid; 0 is for any thread
};

}  // namespace profpack
