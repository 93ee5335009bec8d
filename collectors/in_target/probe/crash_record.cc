#include "collectors/in_target/probe/crash_record.h"

#include <sys/prctl.h>

#include "collectors/in_target/probe/arena.h"

namespace profpack::probe {
namespace {

using region::CrashSection;
using region::HaltedThread;
using region::Offset;

// Hundreds of threads may be waiting, and the agent needs the processor.
constexpr long kPauseNs = 2'000'000;
constexpr std::uint64_t kReleasePatienceNs = 100'000'000;

Offset allocate(const RegionGuard& guard, std::uint32_t bytes) {
  const Offset offset = arena::allocate(guard, bytes);
  return offset != 0 ? offset : arena::allocate_from_reserve(bytes);
}

// 0 if the region has no room.
Offset add_thread(const RegionGuard& guard, const unwind::Registers& at, const siginfo_t* info) {
  if (load(process.crash) == 0) claim(process.crash, allocate(guard, sizeof(CrashSection)));
  const Offset offset = load(process.crash) != 0 ? allocate(guard, sizeof(HaltedThread)) : 0;
  if (offset == 0) return 0;
  auto& thread = arena::at<HaltedThread>(offset);
  thread.tid = own_tid();
  system_call(SYS_prctl, PR_GET_NAME, thread.name.data());
  if (info != nullptr) {
    thread.signal = info->si_signo;
    thread.code = info->si_code;
    thread.address = info->si_code > 0 ? address_of(info->si_addr) : 0;
    thread.sender = info->si_code > 0 ? 0 : info->si_pid;
  }
  for (unsigned number = 0; number < unwind::kRegisterCount; ++number) {
    thread.registers[number] = at.get(number).value_or(0);
  }
  thread.end = region::StackEnd::kTruncated;
  thread.hash = region::hash_of(thread);
  push_front(arena::at<CrashSection>(process.crash).newest_thread, thread.older, offset);
  return offset;
}

}  // namespace

bool begin_dying() { return claim(process.stage, Stage::kDying); }

HaltedThread* record_crash(const RegionGuard& guard, const siginfo_t& info,
                           const unwind::Registers& at, bool is_first) {
  const Offset offset = add_thread(guard, at, &info);
  if (offset == 0) return nullptr;
  if (is_first) {
    auto& section = arena::list_section<CrashSection>(guard.header(), process.crash);
    section.unix_ns = coarse_unix_ns();
    store(section.crashed_thread, offset);
  }
  return &arena::at<HaltedThread>(offset);
}

void record_stack(const RegionGuard& guard, const unwind::Registers& at, HaltedThread& thread) {
  const Backtrace trace = trace_crashed(guard, at, thread.frames);
  thread.depth = static_cast<std::uint16_t>(trace.frames.size());
  thread.end = trace.end;
  store(thread.hash, region::hash_of(thread));
}

void halt_running_threads() { store(process.stage, Stage::kHalted); }

void release_halted_threads() {
  store(process.stage, Stage::kDying);
  wait_briefly([] { return load(process.halted_threads) == 0; }, kReleasePatienceNs);
}

void halt_if_asked(const RegionGuard& guard, const ucontext_t& context) {
  if (load(process.stage) != Stage::kHalted) return;
  add(process.halted_threads, 1);
  const unwind::Registers at = interrupted_registers(context);
  if (const Offset offset = add_thread(guard, at, nullptr)) {
    record_stack(guard, at, arena::at<HaltedThread>(offset));
  }
  wait_briefly([] { return load(process.stage) != Stage::kHalted; }, kPatienceNs, kPauseNs);
  subtract(process.halted_threads, 1);
}

void yield_to_crash() {
  if (!is_dying() || is_vfork_child(RegionGuard{})) return;
  wait_briefly([] { return false; }, kPatienceNs, kPauseNs);
}

}  // namespace profpack::probe
