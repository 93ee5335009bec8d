// collectors/view: what can be read of a process without stopping it. Dumping its sleeping threads,
// lock owners, the module catalog and the region's reader need nothing else, so they work on any
// ProcessView. `Process` is one for a live process, through /proc.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "collectors/base/io.h"
#include "collectors/unwind/registers.h"

namespace profpack {

// Device and inode identify the mapped file. The inode is 0 for anonymous memory.
struct Mapping {
  std::uint64_t start = 0;
  std::uint64_t end = 0;
  std::uint64_t file_offset = 0;
  dev_t device = 0;
  ino_t inode = 0;
  bool is_executable = false;
  bool is_writable = false;
  std::string path;
  bool is_readable = true;
};

// Where a thread sleeps in the kernel.
struct BlockedAt {
  long syscall = -1;  // -1 outside a system call, as in a page fault
  std::uint64_t sp = 0;
  std::uint64_t pc = 0;
  std::array<std::uint64_t, 4> arguments{};

  bool operator==(const BlockedAt&) const = default;
};

struct ThreadState {
  std::string name;
  char state = '?';                            // the letter that ps shows
  std::optional<unwind::Registers> registers;  // empty while it runs; /proc gives only pc and sp
  std::optional<BlockedAt> blocked;
  bool is_forbidden = false;  // there is no permission to read its registers
  std::string run_mark;       // changes when the thread runs; for `has_run_since`
};

// An open handle on a process's memory. It stays with the program it was opened on, past an exec.
class Memory {
 public:
  virtual ~Memory() = default;

  // Returns how many bytes could be read.
  virtual std::size_t read(std::uint64_t address, std::span<std::byte> out) const = 0;
  virtual bool write(std::uint64_t, std::span<const std::byte>) const { return false; }

  // False if descriptors are scarce, so that the holder should close it between uses.
  [[nodiscard]] virtual bool may_stay_open() const { return true; }
};

// Any read may fail or come back empty. The defaults suit a snapshot, which never changes.
// Thread-safe, and always owned by a shared_ptr.
class ProcessView : public std::enable_shared_from_this<ProcessView> {
 public:
  enum class Access : std::uint8_t { kRead, kReadWrite };

  virtual ~ProcessView() = default;

  [[nodiscard]] virtual pid_t pid() const = 0;
  [[nodiscard]] virtual bool has_ended() const { return false; }

  [[nodiscard]] virtual std::vector<Mapping> mappings() const = 0;  // sorted by address
  [[nodiscard]] virtual std::unique_ptr<const Memory> open_memory(Access access) const = 0;
  // Gives only a file that is proved to be the mapped one.
  [[nodiscard]] virtual UniqueFd open_mapped(const Mapping& mapping) const = 0;
  // What a descriptor refers to, in the form of its link in /proc/PID/fd.
  [[nodiscard]] virtual std::optional<std::string> descriptor_link(int) const { return {}; }

  [[nodiscard]] virtual std::vector<pid_t> threads() const = 0;
  [[nodiscard]] virtual int thread_count() const { return static_cast<int>(threads().size()); }
  // Empty if the thread has ended.
  [[nodiscard]] virtual std::optional<ThreadState> thread(pid_t tid) const = 0;
  [[nodiscard]] virtual bool has_run_since(pid_t, const ThreadState&) const { return false; }
  // A thread's id in the process's own pid namespace. Empty if it has no such thread.
  [[nodiscard]] virtual std::optional<pid_t> inner_id(pid_t tid) const = 0;
};

}  // namespace profpack
