// What a process that dies of a signal shows of itself, whether it is still dying or is a core.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "collectors/threads/view_reader.h"

namespace profpack {

// A fatal signal, as the kernel delivered it.
struct Fault {
  pid_t tid = 0;
  int signal = 0;
  int code = 0;               // si_code
  std::uint64_t address = 0;  // si_addr
  pid_t sender = 0;           // si_pid, if a process sent it
};

struct Crash {
  ProcessLabel process;
  Fault fault;
  std::chrono::system_clock::time_point time;
  std::vector<DumpedThread> threads;  // the one that crashed is first
  std::uint32_t count = 1;            // crashes in the same place that this one stands for
  std::string core;                   // in words: whether and where a core was written
  // examine_crash adds what it finds: the cause, libc's message, the exception...
};

// `view.thread(fault.tid)` has the registers at the fault, and the others stand still.
Crash examine_crash(std::shared_ptr<const ProcessView> view, AddressSpace space,
                    const ProcessLabel& process, const Fault& fault, bool with_data);

}  // namespace profpack
