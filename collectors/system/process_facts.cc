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

}  // namespace profpack
