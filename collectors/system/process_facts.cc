#include "collectors/system/system_facts.h"

namespace profpack {
namespace {

// A limit of 0 or 1 is a sandbox's outright ban, and not a shortage.
std::optional<Use> use_of(std::uint64_t used, std::string_view limits, std::string_view name) {
  const std::uint64_t limit = number_after(limits, name).value_or(0);
  return limit > 1 ? std::optional{Use{used, limit}} : std::nullopt;
}

}  // namespace

std::optional<Use> ProcessFacts::descriptor_use() const {
  return descriptors ? use_of(*descriptors, limits, "Max open files") : std::nullopt;
}

std::optional<Use> ProcessFacts::thread_use(std::uint64_t users_threads) const {
  return user != 0 ? use_of(users_threads, limits, "Max processes") : std::nullopt;
}

std::vector<ProcessFacts> process_facts(const ProcessTree& tree, Clock::time_point deadline) {
  std::vector<ProcessFacts> all;
  SocketStates sockets;
  for (const auto& live : tree.live_members()) {
    const Process& process = *live.process;
    const auto stat = process.thread_stat(process.pid());
    ProcessFacts facts{};
    facts.label = live.member->label();
    facts.executable = read_link_at(process.folder(), process.path_of("exe"));
    facts.descriptors = count_descriptors(process);
    facts.status = process.read(process.path_of("status"));
    facts.limits = process.read("limits");
    facts.io = process.read("io");
    if (facts.descriptors && Clock::now() < deadline)
      facts.descriptor_survey = survey_descriptors(process, sockets);
    if (!stat || process.has_ended() || !live.member->is_still_admitted()) continue;
    facts.user = parse_status(facts.status).credentials.user;
    facts.started = process_start_time(stat->start_ticks);
    facts.threads = stat->thread_count;
    facts.resident_bytes = number_after(facts.status, "VmRSS:").value_or(0) * 1024;
    all.push_back(std::move(facts));
  }
  return all;
}

void SystemFacts::forget(const std::set<pid_t>& pids) {
  const auto by_key = [&](const auto& entry) { return pids.contains(entry.first); };
  const auto of_process = [&](const auto& entry) { return pids.contains(entry.label.pid); };
  const auto of_thread = [&](const auto& entry) { return pids.contains(entry.label.process.pid); };
  std::erase_if(window.trends, by_key);
  std::erase_if(arguments, by_key);
  std::erase_if(origins, by_key);
  std::erase_if(file_systems, of_process);
  for (const DumpedThread& thread : dump()) {
    if (of_thread(thread)) awaited.erase(thread.label.tid);
  }
  std::erase_if(processes, of_process);
  std::erase_if(memory, of_process);
  std::erase_if(window.runners, of_thread);
  std::erase_if(immobile, of_thread);
  std::erase_if(crashes, [&](const Crash& crash) { return pids.contains(crash.process.pid); });
  std::erase_if(stalls, [&](const Stall& stall) {
    return std::ranges::any_of(stall.threads, of_thread) ||
           (stall.holder && of_thread(*stall.holder));
  });
}

}  // namespace profpack
