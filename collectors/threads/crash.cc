#include "collectors/threads/crash.h"

#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>
#include <map>
#include <utility>

#include "collectors/base/text.h"
#include "collectors/threads/crash_cause.h"
#include "collectors/threads/signal_frames.h"

namespace profpack {
namespace {

// How many of the program's frames tell one place from another. An abort comes through the same
// few functions whatever its reason, so it needs more.
constexpr std::size_t kFramesOfFault = 4;
constexpr std::size_t kFramesOfAbort = 24;
constexpr int kLeastRecurrences = 3;

// These differ between hosts that run the same program.
bool is_of_host(const Module& module) {
  const std::string_view name = file_name_of(module.path);
  return module.kind != Module::Kind::kFile ||
         std::ranges::any_of(std::array{"libc.so", "libc-", "libm.so", "libpthread", "libstdc++",
                                        "libc++", "libgcc_s", "ld-", "[vdso"},
                             [&](const char* start) { return name.starts_with(start); });
}

std::string signature_of(const Crash& crash, bool is_from_outside) {
  std::vector<std::string> places;
  std::map<std::string, int> counts;
  for (const auto& [module, address] : crash.stack.frames) {
    if (is_of_host(*module)) continue;
    std::string place = fmt::format(
        "{}+{:x}", module->build_id.empty() ? file_name_of(module->path) : module->build_id,
        address - module->bias);
    if (++counts[place] == 1) places.push_back(std::move(place));
  }
  const auto is_once = [&](const std::string& place) { return counts[place] < kLeastRecurrences; };
  if (crash.is_stack_overflow && !std::ranges::all_of(places, is_once)) {
    // Chance decides where in its cycle a recursion runs out of stack.
    std::erase_if(places, is_once);
    std::ranges::sort(places);
  } else if (is_from_outside) {
    places.clear();  // the thread was wherever it happened to be
  }
  places.resize(std::min(places.size(), crash.fault.code > 0 ? kFramesOfFault : kFramesOfAbort));
  const std::string text = fmt::format("{} {} {}", crash.fault.signal, crash.message.exception_type,
                                       places.empty() ? crash.process.name : join(places, " "));
  const auto* bytes = reinterpret_cast<const unsigned char*>(text.data());
  return fmt::format("{:08x}{:08x}", crc32_z(0, bytes, text.size()),
                     adler32_z(1, bytes, text.size()));
}

// Where the trouble began: the earliest fault whose handler has not returned.
const Interruption* first_fault(const InterruptedStack& thread) {
  const auto& all = thread.interruptions;
  const auto found = std::find_if(all.rbegin(), all.rend(),
                                  [](const Interruption& one) { return one.fault.has_value(); });
  return found != all.rend() ? &*found : nullptr;
}

}  // namespace

Fault fault_of(pid_t tid, const siginfo_t& info) {
  const bool is_sent = info.si_code <= 0;
  return {tid, info.si_signo, info.si_code,
          is_sent ? 0 : reinterpret_cast<std::uint64_t>(info.si_addr), is_sent ? info.si_pid : 0};
}

bool is_crash_signal(int signal) {
  return std::ranges::count(std::array{SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGSYS},
                            signal) > 0;
}

Crash examine_crash(const std::shared_ptr<const ProcessView>& view, AddressSpace space,
                    const ProcessLabel& process, const Fault& fault, bool with_data) {
  const StandingProcess standing{*view};
  space = AddressSpace{space.catalog(), space.origin(), standing.mappings()};
  StackWalker walker;
  ViewReader reader{view, space, walker};
  reader.refresh();
  Crash crash{process, fault, std::chrono::system_clock::now(), reader.read_threads(process)};
  const auto put_first = [&] {
    const auto crashed = std::ranges::find(crash.threads, crash.fault.tid,
                                           [](const DumpedThread& one) { return one.label.tid; });
    if (crashed != crash.threads.end()) std::rotate(crash.threads.begin(), crashed, crashed + 1);
  };
  put_first();

  // A handler that calls kill, as redis's does, may get the signal to another thread.
  const bool may_be_elsewhere = fault.code == SI_USER && fault.sender == standing.inner_pid();
  unwind::Registers registers{0, 0};
  for (DumpedThread& thread : crash.threads) {
    const pid_t tid = thread.label.tid;
    const bool is_plain = thread.stack.root == StackRoot::kFirstFrame &&
                          std::ranges::none_of(thread.stack.frames, is_signal_return);
    const auto state = is_plain && tid != fault.tid ? std::nullopt : view->thread(tid);
    if (!state || !state->registers) continue;
    const InterruptedStack whole =
        unwind_through_signals(standing, space, walker, tid, *state->registers, fault);
    thread.stack = whole.stack;
    if (tid == fault.tid) {
      crash.stack = whole.stack;
      registers = *state->registers;
    }
    const Interruption* original = first_fault(whole);
    if (original == nullptr || crash.final_signal != 0 || (tid != fault.tid && !may_be_elsewhere)) {
      continue;
    }
    crash.final_signal = fault.signal;
    crash.fault = original->fault.value_or(fault);
    crash.stack = whole.stack;
    crash.stack.frames.erase(crash.stack.frames.begin(),
                             crash.stack.frames.begin() + static_cast<long>(original->depth));
    registers = original->registers;
  }
  put_first();
  if (!crash.threads.empty() && crash.threads.front().label.tid == crash.fault.tid) {
    DumpedThread& crashed = crash.threads.front();
    crashed.state = "crashed";
    crashed.wait = {};
    crashed.holder = {};
  }

  const bool is_sent = crash.fault.code <= 0;
  const bool is_from_outside = is_sent && crash.fault.sender != standing.inner_pid();
  crash.cause = cause_of(standing, crash.fault, registers);
  crash.is_stack_overflow = is_stack_overflow(standing, crash.fault, registers);
  if (crash.fault.signal == SIGABRT && !is_from_outside) {
    crash.message = read_crash_message(standing, crash.stack, registers, with_data);
  }
  crash.signature = signature_of(crash, is_from_outside || !is_crash_signal(crash.fault.signal));
  return crash;
}

Crash crash_from_stacks(const ProcessView& view, const ProcessLabel& process, const Fault& fault,
                        const unwind::Registers& registers, std::vector<DumpedThread> threads) {
  const StandingProcess standing{view};
  Crash crash{process, fault, std::chrono::system_clock::now(), std::move(threads)};
  const auto others = std::ranges::stable_partition(
      crash.threads, [&](const DumpedThread& thread) { return thread.label.tid == fault.tid; });
  if (others.begin() != crash.threads.begin()) {
    crash.threads.front().state = "crashed";
    crash.stack = crash.threads.front().stack;
  }
  crash.cause = cause_of(standing, fault, registers);
  crash.is_stack_overflow = is_stack_overflow(standing, fault, registers);
  crash.signature = signature_of(crash, fault.code <= 0 && fault.sender != standing.inner_pid());
  return crash;
}

}  // namespace profpack
