#include "process_search.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <thread>

#include "obstacle.h"

namespace profpack {
namespace {

// A script that starts a server and asks for it on the next line may be ahead of the exec.
constexpr Duration kStartUpPatience = 300ms;
constexpr std::size_t kCandidatesShown = 20;

bool goes_by(const Process& process, const TaskStat& stat, std::string_view name) {
  if (stat.name == name) return true;
  const auto names = [&](std::string_view path) {
    return path == name || file_name_of(path) == name;
  };
  const std::string arguments = read_file_at(process.folder(), "cmdline").value_or("");
  const std::string program = read_link_at(process.folder(), "exe").value_or("");
  return names(without_deleted_suffix(program)) || names(arguments.substr(0, arguments.find('\0')));
}

// The matches that have no match among their ancestors.
std::vector<pid_t> matching_roots(std::string_view name) {
  std::map<pid_t, pid_t> parents;
  std::vector<pid_t> matches;
  std::vector<pid_t> unusable;
  for (const pid_t pid : list_numbers_at(AT_FDCWD, "/proc")) {
    const auto process = Process::open(pid);
    const auto stat = process ? process->thread_stat(pid) : std::nullopt;
    if (!stat || pid == getpid()) continue;
    parents[pid] = stat->parent;
    if (!goes_by(*process, *stat, name)) continue;
    (stat->process_has_ended() || stat->is_kernel_thread ? unusable : matches).push_back(pid);
  }
  // Such a match is reported for what it is, but never makes a live one ambiguous.
  if (matches.empty() && !unusable.empty()) return {unusable.front()};

  std::ranges::sort(matches);
  std::vector<pid_t> roots;
  for (const pid_t pid : matches) {
    pid_t ancestor = parents[pid];
    for (std::size_t steps = parents.size(); ancestor != 0 && steps > 0; --steps) {
      if (std::ranges::binary_search(matches, ancestor)) break;
      ancestor = parents[ancestor];
    }
    if (ancestor == 0) roots.push_back(pid);
  }
  return roots;
}

pid_t pid_named(const std::string& name) {
  const auto deadline = Clock::now() + kStartUpPatience;
  std::vector<pid_t> roots = matching_roots(name);
  while (roots.empty() && Clock::now() < deadline) {
    std::this_thread::sleep_for(kStartUpPatience / 6);
    roots = matching_roots(name);
  }
  if (roots.empty()) {
    throw Unavailable{fmt::format("no process is named '{}'", name),
                      "check the name with ps, or give a pid"};
  }
  if (roots.size() > 1) {
    const std::span shown = std::span{roots}.first(std::min(roots.size(), kCandidatesShown));
    throw Unavailable{
        fmt::format("{} processes are named '{}' (pids {}{})", roots.size(), name,
                    fmt::join(shown, ", "), shown.size() < roots.size() ? ", ..." : ""),
        "give one of these pids"};
  }
  return roots.front();
}

}  // namespace

std::shared_ptr<const Process> find_process(const std::string& pid_or_name) {
  const bool is_pid = pid_or_name.find_first_not_of("0123456789") == std::string::npos;
  const pid_t pid = is_pid ? parse_number<pid_t>(pid_or_name).value_or(0) : pid_named(pid_or_name);
  auto process = Process::open(pid);
  const auto stat = process ? process->stat() : std::nullopt;
  const auto status = process ? process->status() : std::nullopt;
  if (!stat || !status) {
    throw Unavailable{fmt::format("no such process: {}", pid_or_name), "check the pid with ps"};
  }

  const std::string subject = fmt::format("pid {} ({})", pid, stat->name);
  if (stat->is_kernel_thread) {
    throw Unavailable{subject + " is a kernel thread", "give a user-space process"};
  }
  if (status->process != pid) {
    throw Unavailable{fmt::format("{} is a thread of process {}", subject, status->process),
                      "give that pid instead"};
  }
  if (stat->process_has_ended()) {
    throw Unavailable{subject + " is a zombie: it has exited", "give a running process"};
  }
  if (!process->open_file("maps", O_RDONLY)) {
    throw Unavailable{"no permission to inspect " + subject,
                      "run as the user who owns it or, if it has changed user or is not dumpable, "
                      "as root with CAP_SYS_PTRACE"};
  }
  return process;
}

}  // namespace profpack
