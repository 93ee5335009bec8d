// What this user can collect here, found out by trying. Nothing is stopped, signalled or changed.
#include <fcntl.h>
#include <fmt/format.h>
#include <linux/capability.h>

#include <algorithm>

#include "agent/cli/common_options.h"
#include "agent/cli/interrupts.h"
#include "agent/cli/probe_environment.h"
#include "collectors/base/text.h"
#include "collectors/code/runtimes.h"
#include "collectors/feed/perf_rings.h"
#include "collectors/feed/session.h"
#include "collectors/inject/loading.h"
#include "collectors/link/engine_link.h"
#include "collectors/link/probe_obstacles.h"
#include "collectors/linux/perf_event.h"
#include "collectors/linux/rights.h"
#include "collectors/profiles/heap_checker.h"
#include "collectors/symbols/symbol_cache.h"
#include "collectors/threads/probe_timers.h"
#include "collectors/threads/thread_reader.h"

namespace profpack {
namespace {

constexpr auto kExamples = R"(Examples:
  profpack doctor
  profpack doctor redis-server)";

using Verdict = std::optional<Obstacle>;  // empty if it works

struct Abilities {
  Verdict perf;
  Verdict perf_user;
  Verdict probe;
  Verdict timer;
  Verdict heap;
  Verdict ptrace;
  Verdict stacks;
  Verdict whole_heap;  // even with the probe
  Verdict faults;
};

std::string setting(const std::string& path) {
  const std::string text = read_file_at(AT_FDCWD, path).value_or("");
  return text.empty() ? "absent" : std::string{text.begin(), std::ranges::find(text, '\n')};
}

Verdict try_perf(pid_t pid, bool with_kernel) {
  if (perf::open_event({.period = 1s, .with_kernel = with_kernel}, pid, -1)) return std::nullopt;
  return perf::explain_refusal(errno, with_kernel);
}

Verdict verdict_of(auto attempt) {
  try {
    attempt();
    return std::nullopt;
  } catch (const Unavailable& error) {
    return error.obstacle();
  }
}

Verdict try_faults(pid_t pid) {
  const UniqueFd event = perf::open_event({.period = 1s, .samples_faults = true}, pid, -1);
  if (!event) return perf::explain_refusal(errno, false);
  return verdict_of([&] { perf::Ring{event, PerfRings::spare_ring_bytes()}; });
}

Abilities try_target(Member& member, const Process& process) {
  Abilities can{try_perf(process.pid(), true), try_perf(process.pid(), false)};
  can.probe = verdict_of([&] { member.current_region(); });
  can.timer = verdict_of([&] { check_timers_work(*member.region(), process); });
  can.heap = verdict_of([&] {
    if ((member.region()->header().flags & region::kAllocatorBypassed) != 0) {
      throw Unavailable{own_malloc()};
    }
    can.whole_heap = HeapChecker{}.judge(member, member.read_probe().get()).gap;
  });
  if (can.probe) can.whole_heap = HeapChecker{}.judge(member, nullptr).gap;
  if (!process.open_file("mem", O_RDONLY)) can.stacks = no_right_to_read_stacks();
  can.ptrace = check_ptrace(process);
  can.faults = try_faults(process.pid());
  return can;
}

// For a process of this user's that profpack did not start, and that has no probe.
Abilities try_host() {
  Abilities can{try_perf(0, true), try_perf(0, false), no_probe(), no_probe(), no_probe()};
  can.faults = try_faults(0);
  const Rights rights = Rights::own();
  if (rights.ptrace_scope >= (rights.has(CAP_SYS_PTRACE) ? 3 : 1)) {
    can.stacks = can.ptrace = no_right_to_read_stacks();
  }
  if (!can.ptrace) can.ptrace = check_ptrace_call();
  return can;
}

void print_row(std::string_view profile, std::string_view source, const Verdict& in_the_way) {
  const std::string step =
      in_the_way ? fmt::format("{}: {}", in_the_way->reason, in_the_way->remedy) : "";
  const std::string row = fmt::format("{:<14}{:<11}{}", profile, source, printable(step));
  fmt::print("{}\n", row.substr(0, row.find_last_not_of(' ') + 1));
}

void print_heap(std::string_view name, const Abilities& can) {
  if (!can.whole_heap) {
    Verdict verdict = can.heap;
    if (verdict && name == "heap" && !can.faults) verdict->remedy += "; or read resident";
    return print_row(name, can.heap ? "none" : "probe", verdict);
  }
  if (!can.heap) return print_row(name, "partial", can.whole_heap);
  print_row(name, "none",
            Obstacle{can.heap->reason + ", and " + can.whole_heap->reason, can.whole_heap->remedy});
}

void print_profiles(const Abilities& can) {
  std::string_view cpu = kThreadTimeSource;
  for (const auto& [source, verdict] :
       {std::pair{"timer", &can.timer}, {"perf-user", &can.perf_user}, {"perf", &can.perf}}) {
    if (!*verdict) cpu = source;
  }
  Verdict better_cpu = can.perf_user ? can.perf_user : can.perf;
  Verdict running_stacks;
  if (can.perf_user && can.timer) {
    const Obstacle no_stops = can.ptrace.value_or(explain(StopOutcome::kForbidden));
    better_cpu = running_stacks = either(either(*can.perf_user, for_timers(*can.timer)), no_stops);
    running_stacks->reason = "running threads have no stacks, as " + running_stacks->reason;
  }
  const std::string_view from_probe = !can.probe ? "probe" : can.stacks ? "none" : "sampled";
  fmt::print("{:<14}{:<11}{}\n", "profile", "source", "to get a better one");
  for (const ProfileKind& kind : profile_kinds()) {
    const bool gains_by_probe = !better_cpu && kind.span == ProfileKind::Span::kTraceWindow;
    switch (kind.needs) {
      using enum ProfileKind::Needs;
      case kCpuSource: print_row(kind.name, cpu, gains_by_probe ? can.probe : better_cpu); break;
      case kStacks:
        print_row(kind.name, can.stacks ? "no stacks" : "proc",
                  can.stacks ? can.stacks : running_stacks);
        break;
      case kSleepers: print_row(kind.name, can.stacks ? "no stacks" : "sampled", can.stacks); break;
      case kProbe: print_row(kind.name, from_probe, can.probe); break;
      case kMalloc: print_heap(kind.name, can); break;
      case kPageFaults:
        print_row(kind.name, can.faults ? "none" : can.perf ? "perf-user" : "perf", can.faults);
        break;
      case kHistory:          // as for wall
      case kTcmalloc: break;  // with the engine's rows
    }
  }
}

void print_filter_costs(const Member& member, const Process& process) {
  if (process.status().value_or(TaskStatus{}).seccomp_mode == 0 || !member.has_region()) return;
  const Verdict cost = cost_of_filter(member.region()->header().flags);
  print_row("seccomp", cost ? "costs" : "no cost", cost);
}

// The gperftools engine runs only on request, so while it is off one row says how to get it.
void print_engine_offer() {
  print_row("gperftools", "off", can_preload_tcmalloc() ? engine_is_off() : no_tcmalloc());
}

void print_engine(Member& member, const Abilities& can) {
  std::optional<region::Engine> engine;
  if (!can.probe && has_engine(*member.region())) {
    engine = EngineLink{member.region(), ForeignClock::of(member.process().get())}.state();
  }
  if (!engine) return print_engine_offer();
  for (const ProfileKind& kind : profile_kinds()) {
    if (kind.needs != ProfileKind::Needs::kTcmalloc) continue;
    const Verdict verdict = verdict_of([&] { check_allocator(*engine, kind.shows_live_memory); });
    print_row(kind.name, verdict ? "none" : "gperftools", verdict);
  }
  const Verdict cpu = can.timer ? can.timer : verdict_of([&] { check_cpu_profiler(*engine); });
  print_row("gperftools", "on",
            cpu ? Obstacle{"no --cpu-source gperftools, as " + cpu->reason, cpu->remedy} : cpu);
}

// Injection is offered only to a process that has no working probe.
void print_injection(const ProcessTree& tree, const Abilities& can) {
  const auto live = tree.live_members();
  if (!can.probe || live.empty()) return;
  const Verdict verdict = verdict_of([&] {
    if (!ProbeRegion::find_if_any(*live.front().process)) check_injectable(live.front(), false);
  });
  print_row("--inject", verdict ? "refused" : "would work", verdict);
}

void print_names(Member& member, const Process& process) {
  const std::string program{
      without_deleted_suffix(read_link_at(process.folder(), process.path_of("exe")).value_or(""))};
  const AddressSpace space = member.address_space();
  for (const Mapping& mapping : process.mappings()) {
    const Module* module = mapping.path == program ? space.find(mapping.start) : nullptr;
    if (module == nullptr || !module->image) continue;
    if (SymbolCache{}.load(*module)->symbols->has_lines()) {
      return print_row("names", "DWARF", std::nullopt);
    }
    print_row("names", "symbols",
              Obstacle{fmt::format("{} has no DWARF that can be read", program),
                       fmt::format("install its debug package (-dbgsym, -debuginfo) for build ID "
                                   "{}, or build it with -g",
                                   module->build_id)});
    return;
  }
}

void print_host() {
  constexpr std::string_view kOption = "hidepid=";
  const std::string mounts = read_file_at(AT_FDCWD, "/proc/self/mounts").value_or("");
  const std::size_t at = mounts.find(kOption);
  std::string_view rest = at == std::string::npos ? "off" : &mounts[at + kOption.size()];
  const std::string_view hidepid = take_word(rest, " \t\n,");
  const TaskStatus own = parse_status(read_file_at(AT_FDCWD, "/proc/self/status").value_or(""));
  fmt::print("\nuid {}, perf_event_paranoid {}, Yama {}, seccomp {}, hidepid {}\n", geteuid(),
             setting("/proc/sys/kernel/perf_event_paranoid"),
             setting("/proc/sys/kernel/yama/ptrace_scope"), own.seccomp_mode == 0 ? "off" : "on",
             printable(hidepid));
  if (hidepid != "off" && geteuid() != 0) {
    fmt::print(
        "hidepid hides other users' processes, and those that are not dumpable: run as root\n");
  }
}

int examine(const TargetSpec& target) {
  check_target(target, false);
  prepare_agent_process();
  try {
    if (target.is_given()) {
      const Selection selection = await_target(target);
      Session session{selection, {.with_children = false}};
      Member& root = session.tree().root();
      root.refresh();
      fmt::print("pid {} ({})\n", root.pid(), printable(root.label().name));
      const Abilities can = try_target(root, *selection.root);
      print_profiles(can);
      print_filter_costs(root, *selection.root);
      print_injection(session.tree(), can);
      print_engine(root, can);
      print_names(root, *selection.root);
      if (const Verdict flags = missing_runtime_flags(*selection.root)) {
        print_row("runtime", "partial", flags);
      }
    } else {
      fmt::print("a process of this user's, started without the probe\n");
      const Abilities can = try_host();
      print_profiles(can);
      print_row("--inject", can.ptrace ? "refused" : "may work", can.ptrace);
      print_engine_offer();
    }
  } catch (const Unavailable&) {
    print_host();
    std::fflush(stdout);
    throw;
  }
  print_host();
  return kSuccess;
}

}  // namespace

Command doctor_command() {
  const auto target = std::make_shared<TargetSpec>();
  return {.name = "doctor",
          .summary = "Show what can be collected here, and what would unlock more",
          .examples = kExamples,
          .options = options_of(*target),
          .run = [target] { return examine(*target); }};
}

}  // namespace profpack
