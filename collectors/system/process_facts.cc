#include "collectors/system/system_facts.h"

namespace profpack {

std::vector<ProcessFacts> process_facts(const ProcessTree& tree, Clock::time_point deadline) {
  std::vector<ProcessFacts> all;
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
      facts.descriptor_kinds = descriptor_kinds(process);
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
  std::erase_if(processes, of_process);
  std::erase_if(memory, of_process);
  std::erase_if(window.runners, of_thread);
  std::erase_if(immobile, of_thread);
  std::erase_if(stalls, [&](const Stall& stall) {
    return std::ranges::any_of(stall.threads, of_thread) ||
           (stall.holder && of_thread(*stall.holder));
  });
}

}  // namespace profpack
