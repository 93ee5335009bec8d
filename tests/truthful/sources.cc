#include "sources.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>

#include "collectors/linux/process.h"
#include "repeats.h"

namespace profpack::test {

std::string perf_source() {
  if (is_root()) return "perf";
  const auto paranoia = read_file_at(AT_FDCWD, "/proc/sys/kernel/perf_event_paranoid");
  return std::stoi(paranoia.value_or("3")) <= 2 ? "perf-user" : "";
}

std::string each_way_of_sampling() {
  std::vector<std::string> sources{perf_source(), "timer", "ptrace"};
  std::erase(sources, "");
  return each_of(sources);
}

std::string each_way_or_only(const std::string& source) {
  return is_long_form() || source.empty() ? each_way_of_sampling() : source;
}

Arguments dense_samples(const std::string& source) {
  return {"--cpu-source", source, "--cpu-hz", "500"};
}

std::string ms_for_a_case(const std::string& source) {
  return std::to_string(repeats(source == "ptrace" ? 250 : 40, 1500));
}

Arguments fully_probed(const Arguments& command) {
  return with_probe(command, {"--heap-rate", "1"});
}

Chain known_calls(const OpenedSample& sample) {
  constexpr std::string_view kPrefix = "known::";
  Chain calls;
  for (const std::string& function : sample.functions) {
    if (function.starts_with(kPrefix)) calls.push_back(function.substr(kPrefix.size()));
  }
  return calls;
}

double check_no_false_stack(const OpenedProfile& profile, const std::vector<Chain>& chains) {
  double all = 0;
  double whole = 0;
  for (const OpenedSample& sample : profile.samples) {
    const Chain calls = known_calls(sample);
    if (calls.empty()) continue;  // a thread's start or end
    const bool is_stretch = std::ranges::any_of(
        chains, [&](const Chain& chain) { return !std::ranges::search(chain, calls).empty(); });
    const bool is_whole = calls.back() == chains.front().back();
    CHECK_MESSAGE((is_stretch && (is_whole || sample.has("[truncated]"))),
                  fmt::format("{}", fmt::join(sample.functions, " < ")));
    all += static_cast<double>(sample.values.front());
    if (is_whole) whole += static_cast<double>(sample.values.front());
  }
  REQUIRE(all > 0);
  return whole / all;
}

void stop_and_wait(const Child& child) {
  const auto process = Process::open(child.pid());
  child.signal(SIGSTOP);
  wait_until("the stop", [&] {
    return std::ranges::all_of(process->threads(), [&](pid_t tid) {
      return process->thread_stat(tid).value_or(TaskStat{.state = 'T'}).state == 'T';
    });
  });
}

}  // namespace profpack::test
