// What a core's headers and notes say. libelf would need the whole file at hand, unpacked.
#pragma once

#include <elf.h>

#include <csignal>
#include <optional>
#include <string>
#include <vector>

#include "collectors/core/core_bytes.h"
#include "collectors/view/process_view.h"

namespace profpack {

struct CoreNotes {
  struct Thread {
    pid_t tid = 0;
    unwind::Registers registers;
    std::optional<BlockedAt> call;     // on aarch64, only if the pc is at a system call
    std::uint64_t thread_pointer = 0;  // only on x86-64
  };

  std::vector<Elf64_Phdr> segments;  // the loaded ones, sorted, none overlapping
  std::vector<Thread> threads;       // the one that got the signal is first
  std::vector<Mapping> files;        // with ranges and paths only
  pid_t pid = 0;
  std::string name;
  std::string command;  // its first 80 bytes
  std::optional<siginfo_t> signal;
  std::uint64_t entry_point = 0;
  std::uint64_t vdso = 0;
  bool is_from_debugger = false;
};

// Throws std::runtime_error, with the remedy, unless it is a core of this processor with a thread.
CoreNotes read_core_notes(const CoreBytes& bytes);

}  // namespace profpack
