#include "collectors/threads/futex_locks.h"

#include <fmt/format.h>
#include <linux/futex.h>

#include <algorithm>
#include <map>

#include "collectors/base/text.h"
#include "collectors/symbols/variables.h"
#include "collectors/threads/lock_code.h"
#include "collectors/threads/python_locks.h"

namespace profpack {
namespace {

constexpr std::size_t kMostScriptFrames = 32;

struct Futex {
  explicit Futex(const BlockedAt& blocked)
      : word(blocked.arguments[0]),
        command(static_cast<int>(blocked.arguments[1]) & FUTEX_CMD_MASK),
        expected(static_cast<std::uint32_t>(blocked.arguments[2])) {}

  std::uint64_t word;
  int command;
  std::uint32_t expected;
};

void set_lock(DumpedThread& thread, std::string_view type, std::uint64_t address,
              std::size_t frames) {
  Wait& wait = thread.wait;
  wait.kind = "lock";
  wait.object = fmt::format("{} {:#x}", type, address);
  wait.lock = wait.address;
  wait.address = address;
  wait.has_no_owner = true;
  thread.holder = {};
  thread.lock_frames = frames;
}

// The locks that are known by the function that sleeps.
class CodeLocks {
 public:
  // It comes before the layouts, since the data after a Rust mutex may look like a pthread one's.
  void identify(DumpedThread& thread, const Futex& futex) {
    constexpr std::uint32_t kContended = 2;
    constexpr std::uint32_t kReadersWaiting = 1 << 30;
    constexpr int kDeepest = 3;  // syscall, futex_wait, and then the lock's own function
    if (thread.wait.has_timeout) return;
    const std::vector<Frame>& frames = thread.stack.frames;
    int depth = 0;
    for (std::size_t index = 0; index < frames.size() && depth < kDeepest; ++index) {
      if (frames[index].is_in_probe()) continue;
      ++depth;
      const LockCode code = code_at(frames[index]);
      if (futex.command == FUTEX_WAIT_BITSET && code == LockCode::kRustRwLock) {
        // Readers sleep on the state, and writers on the counter after it.
        const bool is_reader = (futex.expected & kReadersWaiting) != 0;
        return set_lock(thread, "rwlock", futex.word - (is_reader ? 0 : 4), index + 1);
      }
      if (futex.expected != kContended) continue;
      if (futex.command == FUTEX_WAIT_BITSET && code == LockCode::kRustMutex) {
        return set_lock(thread, "mutex", futex.word, index + 1);
      }
      if (index == 0 && code == LockCode::kLibcLock &&
          thread.holder.kind == LockHolder::Kind::kUnknown) {
        return set_lock(thread, "lock", futex.word, 1);
      }
    }
  }

  // A latch or an atomic also sleeps on the value 2, like a lock of libc's.
  void doubt(DumpedThread& thread, const Futex& futex) {
    Wait& wait = thread.wait;
    if (wait.lock == 0 || wait.has_no_owner || thread.holder.kind != LockHolder::Kind::kUnknown ||
        futex.command != FUTEX_WAIT || thread.stack.frames.empty() ||
        code_at(thread.stack.frames[0]) != LockCode::kOther) {
      return;
    }
    wait.kind = "futex";
    wait.lock = 0;
    wait.object.clear();
  }

 private:
  LockCode code_at(const Frame& frame) {
    const auto [entry, is_new] = codes_.try_emplace(frame);
    if (is_new) entry->second = lock_code_at(frame);
    return entry->second;
  }

  std::map<Frame, LockCode> codes_;
};

// Abseil's threads each sleep on a word of their own, in a record that says what they wait for.
// The records of one mutex's waiters form a ring, and the mutex points into it.
class AbseilLocks {
 public:
  explicit AbseilLocks(const PointerReader& memory) : memory_(memory) {}

  void identify(DumpedThread& thread, const BlockedAt& blocked) {
    const std::uint64_t record = blocked.arguments[0] - kWordInRecord;
    if ((record & kFlagBits) != 0 || !waits_only_for_mutex(record)) return;
    for (const std::uint64_t mutex : memory_.top_of_stack(blocked)) {
      const std::uint64_t state = memory_.word(mutex);
      if ((state & kHasWaiters) == 0 || !is_in_ring_of(record, state & ~kFlagBits)) continue;
      return set_lock(thread, "mutex", mutex, std::max(thread.lock_frames, kUsualFrames));
    }
  }

 private:
  static constexpr std::uint64_t kFlagBits = 0xff;
  static constexpr std::uint64_t kHasWaiters = 4;
  static constexpr std::uint64_t kRequestInRecord = 32;
  static constexpr std::uint64_t kWordInRecord = 64;
  static constexpr std::size_t kUsualFrames = 6;  // where it is linked statically
  static constexpr std::size_t kMostWaiters = 1 << 16;

  // SynchWaitParams
  enum Request : std::uint8_t { kMode, kCondition, kTimeout, kMutexOfCondVar, kRecord, kFields };

  [[nodiscard]] bool waits_only_for_mutex(std::uint64_t record) const {
    const auto request =
        memory_.array<std::uint64_t>(memory_.word(record + kRequestInRecord), kFields);
    return request[kRecord] == record && request[kCondition] == 0 && request[kMutexOfCondVar] == 0;
  }

  bool is_in_ring_of(std::uint64_t record, std::uint64_t other) {
    std::uint64_t at = record;
    while (at != 0 && rings_.size() < kMostWaiters && rings_.emplace(at, record).second) {
      at = memory_.word(at);
    }
    const auto found = rings_.find(other);
    return found != rings_.end() && found->second == rings_[record];
  }

  const PointerReader& memory_;
  std::map<std::uint64_t, std::uint64_t> rings_;  // each record, and the first seen of its ring
};

bool sleeps_on_semaphore(const DumpedThread& thread, const Futex& futex) {
  return futex.expected == 0 && !thread.wait.has_timeout && !thread.wait.is_shared &&
         thread.wait.lock == 0;
}

void identify_python_locks(std::span<DumpedThread> threads, const ProcessView& process,
                           PythonReader& python) {
  const bool is_nested = process.inner_id(process.pid()) != process.pid();
  const auto id_of = [&](const DumpedThread& thread) {
    return is_nested ? process.inner_id(thread.label.tid).value_or(0) : thread.label.tid;
  };
  std::map<DumpedThread*, std::uint64_t> locks;
  std::set<std::uint64_t> signals;
  std::set<std::vector<std::string>> functions;
  for (DumpedThread& thread : threads) {
    const auto& blocked = thread.seen.blocked;
    if (!blocked || thread.wait.address == 0 || !sleeps_on_semaphore(thread, Futex{*blocked})) {
      continue;
    }
    const auto lock = python.awaited_lock(id_of(thread), *blocked);
    if (!lock) continue;
    locks[&thread] = lock->address;
    if (lock->may_be_signal) signals.insert(lock->address);
    functions.insert(python.functions_of(id_of(thread), 1));
  }
  // Workers that wait to be woken are all in one function, and each has a lock to itself.
  if (signals.size() == locks.size() && functions.size() <= 1) return;
  for (const auto& [thread, lock] : locks) set_lock(*thread, "Python lock", lock, 0);
  for (DumpedThread& thread : threads) {
    thread.script = python.functions_of(id_of(thread), kMostScriptFrames);
  }
}

void name_addresses(std::span<DumpedThread> threads, const AddressSpace& space) {
  std::set<std::uint64_t> addresses;
  for (const DumpedThread& thread : threads) addresses.insert(thread.wait.address);
  const auto names = variables_at(addresses, space);
  for (DumpedThread& thread : threads) {
    Wait& wait = thread.wait;
    if (wait.address == 0) continue;
    if (wait.object.empty()) wait.object = fmt::format("futex {:#x}", wait.address);
    if (const auto name = names.find(wait.address); name != names.end()) {
      wait.object += fmt::format(" ({})", name->second);
    }
  }
}

}  // namespace

void identify_futexes(std::span<DumpedThread> threads, const ProcessView& process,
                      const AddressSpace& space, const PointerReader& memory) {
  CodeLocks by_code;
  AbseilLocks abseil{memory};
  for (DumpedThread& thread : threads) {
    const auto& blocked = thread.seen.blocked;
    if (!blocked || thread.wait.address == 0) continue;
    const Futex futex{*blocked};
    const std::vector<Frame>& frames = thread.stack.frames;
    thread.lock_frames = std::ranges::find_if_not(frames, is_in_lock_library) - frames.begin();
    by_code.identify(thread, futex);
    by_code.doubt(thread, futex);
    if (sleeps_on_semaphore(thread, futex)) abseil.identify(thread, *blocked);
  }
  for (const Module* module : space.modules()) {
    if (auto python = PythonReader::of(file_name_of(module->path), memory)) {
      identify_python_locks(threads, process, *python);
      break;
    }
  }
  name_addresses(threads, space);
}

}  // namespace profpack
