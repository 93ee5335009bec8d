// What a process that dies of a signal shows of itself, whether it is still dying or is a core.
#pragma once

#include <csignal>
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
  pid_t sender = 0;           // si_pid, if a process sent it: an id in the target's pid namespace
};

// From the siginfo_t of a signal that thread `tid` got.
Fault fault_of(pid_t tid, const siginfo_t& info);

// Whether the signal is one by which a program crashes.
bool is_crash_signal(int signal);

// What a runtime knew when it called abort.
struct CrashMessage {
  std::string libc;            // a failed assertion, a damaged heap
  std::string exception_type;  // of the C++ exception that was in flight
  std::string panic_place;     // of a Rust panic, as "src/main.rs:12:5"
  std::string data;            // the text of either, not yet masked; only `with_data`
};

struct Crash {
  ProcessLabel process;
  Fault fault;  // the original one, if the program's handler then ended the process
  std::chrono::system_clock::time_point time;
  std::vector<DumpedThread> threads;  // the one that crashed is first
  std::uint32_t count = 1;            // crashes in the same place that this one stands for
  std::string core;                   // in words: whether and where a core was written
  std::optional<std::chrono::system_clock::time_point> first_time;  // if `count` is above 1

  Stack stack;           // from the fault outwards, so without a handler's frames
  int final_signal = 0;  // if a handler of the program ran: the one that ended the process
  std::string cause;     // in words: "a null pointer"
  bool is_stack_overflow = false;
  CrashMessage message;
  std::string signature;  // the same for one place in one build, on any host; it needs no names
  std::shared_ptr<const ModuleCatalog> catalog;  // of its frames, if it has one of its own
};

// `view.thread(fault.tid)` has the registers at the fault, and the others stand still. It reads the
// stacks, and a few words that they point to. The frames point into the catalog of `space`.
Crash examine_crash(const std::shared_ptr<const ProcessView>& view, AddressSpace space,
                    const ProcessLabel& process, const Fault& fault, bool with_data);

// For a process whose memory cannot be read, from stacks that were walked inside it. `registers`
// are those at the fault.
Crash crash_from_stacks(const ProcessView& view, const ProcessLabel& process, const Fault& fault,
                        const unwind::Registers& registers, std::vector<DumpedThread> threads);

}  // namespace profpack
