#include "collectors/system/process_facts.h"

#include <fmt/format.h>

#include "agent/privacy/masking.h"
#include "collectors/target/process_search.h"

namespace profpack {
namespace {

constexpr std::size_t kMostArgumentBytes = 32'768;

std::vector<std::string> shortened(std::vector<std::string> arguments) {
  std::size_t room = kMostArgumentBytes;
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    if (arguments[index].size() < room) {
      room -= arguments[index].size() + 1;
      continue;
    }
    const std::size_t left_out = arguments.size() - index - 1;
    arguments.resize(index + 1);
    arguments.back().resize(room);
    arguments.back() += fmt::format("[cut here, with {} more]", left_out);
  }
  return arguments;
}

}  // namespace

std::vector<ProcessFacts> process_facts(const ProcessTree& tree, Clock::time_point deadline) {
  std::vector<ProcessFacts> all;
  for (const auto& live : tree.live_members()) {
    const Process& process = *live.process;
    const auto read = [&](const std::string& path) {
      return read_file_at(process.folder(), path).value_or("");
    };
    const auto stat = process.thread_stat(process.pid());
    ProcessFacts facts{};
    facts.label = live.member->label();
    facts.executable = read_link_at(process.folder(), process.path_of("exe"));
    facts.descriptors = count_descriptors(process);
    facts.status = read(process.path_of("status"));
    facts.limits = read("limits");
    facts.io = read("io");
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

std::map<pid_t, std::vector<std::string>> masked_arguments_of(const ProcessTree& tree) {
  std::map<pid_t, std::vector<std::string>> all;
  for (const auto& live : tree.live_members()) {
    const auto text = read_file_at(live.process->folder(), live.process->path_of("cmdline"));
    if (!text || !live.member->is_still_admitted()) continue;
    all[live.process->pid()] = shortened(masked_arguments(split_arguments(*text)));
  }
  return all;
}

}  // namespace profpack
