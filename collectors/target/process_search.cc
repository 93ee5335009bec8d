#include "collectors/target/process_search.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <map>
#include <set>
#include <thread>

#include "collectors/linux/rights.h"

namespace profpack {
namespace {

constexpr Duration kStartUpTimeout = 300ms;
constexpr std::size_t kCandidatesShown = 20;
constexpr uid_t kFirstOrdinaryUser = 1000;

// Nothing matches now, though something may soon.
class NoMatch : public Unavailable {
 public:
  using Unavailable::Unavailable;
};

void for_each_process(const auto& visit) {
  for (const pid_t pid : list_numbers_at(AT_FDCWD, "/proc")) {
    const auto process = pid != getpid() ? Process::open(pid) : nullptr;
    const auto stat = process ? process->thread_stat(pid) : std::nullopt;
    if (stat) visit(*process, *stat);
  }
}

bool has_name(const Process& process, const TaskStat& stat, std::string_view name) {
  if (stat.name == name) return true;
  const auto names = [&](std::string_view path) {
    return path == name || file_name_of(path) == name;
  };
  const std::string arguments = process.read(process.path_of("cmdline"));
  const std::string program = read_link_at(process.folder(), process.path_of("exe")).value_or("");
  return names(without_deleted_suffix(program)) || names(arguments.substr(0, arguments.find('\0')));
}

std::optional<uid_t> user_of(const Process& process) {
  const auto rights = process.credentials();
  return rights ? std::optional{rights->user} : std::nullopt;
}

bool is_untrusted(uid_t user, const TargetSpec& spec) {
  return spec.is_service && user >= kFirstOrdinaryUser && user != geteuid() && user != spec.user;
}

// Why a process with the right name is not taken for the service. The real user counts too, since
// anyone can start a setuid program under any name. Some, such as sudo, even hide the real user.
std::optional<Obstacle> why_not_trusted(const Process& process, const TargetSpec& spec) {
  if (!spec.is_service) return std::nullopt;
  const std::string name = spec.pid_or_name.value_or("");
  const std::string status = process.read_thread(process.pid(), "status").value_or("");
  const auto real = static_cast<uid_t>(number_after(status, "Uid:").value_or(0));
  for (const uid_t user : {parse_status(status).credentials.user, real}) {
    if (!is_untrusted(user, spec)) continue;
    return Obstacle{
        fmt::format("only a process of uid {} is named '{}', and any user can take a name", user,
                    name),
        fmt::format("if that is the service, give --user {}", user)};
  }
  struct stat program{};
  if (fstatat(process.folder(), process.path_of("exe").c_str(), &program, 0) == 0 &&
      (program.st_mode & S_ISUID) != 0 && program.st_uid == 0) {
    return Obstacle{
        fmt::format("only a setuid program is named '{}', and any user may have started it", name),
        "if that is the service, give its pid, --pidfile or --unit"};
  }
  return std::nullopt;
}

// The matches that have no match among their ancestors.
std::vector<pid_t> matching_roots(const TargetSpec& spec, const ProcessFilter& visible) {
  const std::string name = spec.pid_or_name.value_or("");
  std::map<pid_t, pid_t> parents;
  std::set<pid_t> matches;
  std::vector<pid_t> unusable;
  std::optional<Obstacle> distrust;
  for_each_process([&](const Process& process, const TaskStat& stat) {
    parents[process.pid()] = stat.parent;
    if ((visible && !visible(process)) || !has_name(process, stat, name)) return;
    if (auto own = why_not_trusted(process, spec)) {
      if (!stat.process_has_ended()) distrust = std::move(own);
    } else if (stat.process_has_ended() || stat.is_kernel_thread) {
      unusable.push_back(process.pid());
    } else {
      matches.insert(process.pid());
    }
  });
  if (matches.empty() && distrust) throw PassedOver{*distrust};
  // A zombie or a kernel thread is returned only as the sole match, so that the error can name it.
  if (matches.empty() && !unusable.empty()) return {unusable.front()};

  std::vector<pid_t> roots;
  for (const pid_t pid : matches) {
    pid_t ancestor = parents[pid];
    for (std::size_t steps = parents.size();
         ancestor != 0 && !matches.contains(ancestor) && steps > 0; --steps) {
      ancestor = parents[ancestor];
    }
    if (ancestor == 0) roots.push_back(pid);
  }
  return roots;
}

pid_t pid_named(const TargetSpec& spec, const ProcessFilter& visible) {
  const std::string name = spec.pid_or_name.value_or("");
  const std::vector<pid_t> roots = matching_roots(spec, visible);
  if (roots.empty()) {
    throw NoMatch{
        fmt::format("no process is named '{}'", name),
        name.find(':') == std::string::npos
            ? "check the name with ps, or give a pid"
            : "give a name from ps, or a pid; capture and serve also take an http:// URL"};
  }
  if (roots.size() > 1) {
    const std::span shown = std::span{roots}.first(std::min(roots.size(), kCandidatesShown));
    std::set<std::optional<uid_t>> users;
    for (const pid_t pid : roots) {
      if (const auto process = Process::open(pid)) users.insert(user_of(*process));
    }
    throw Unavailable{
        fmt::format("{} processes are named '{}' (pids {}{})", roots.size(), name,
                    fmt::join(shown, ", "), shown.size() < roots.size() ? ", ..." : ""),
        users.size() > 1 ? "name the right one's user with --user, or give one of these pids"
                         : "give one of these pids"};
  }
  return roots.front();
}

// One for each hierarchy, each ending in a slash.
std::vector<std::string> cgroups_of(const Process& process) {
  const std::string text = process.read(process.path_of("cgroup"));
  std::vector<std::string> paths;
  for (const std::string_view line : words_of(text, "\n")) {
    if (const std::size_t at = line.find(":/"); at != std::string_view::npos) {
      paths.push_back(fmt::format("{}/", line.substr(at + 1)));
    }
  }
  return paths;
}

// An alias, such as Debian's redis.service, is a link to the unit that the cgroup is named after.
std::string without_alias(const std::string& unit) {
  for (const char* folder : {"/etc", "/run", "/usr/lib", "/lib"}) {
    const auto link = read_link_at(AT_FDCWD, fmt::format("{}/systemd/system/{}", folder, unit));
    if (link && *link != "/dev/null") return std::string{file_name_of(*link)};
  }
  return unit;
}

// The user whose own service manager has this cgroup, and who can therefore name it at will.
std::optional<uid_t> manager_of(std::string_view cgroup) {
  constexpr std::string_view kManager = "/user@";
  const std::size_t at = cgroup.find(kManager);
  if (at == std::string_view::npos) return std::nullopt;
  cgroup.remove_prefix(at + kManager.size());
  return parse_number<uid_t>(take_word(cgroup, "."));
}

// The system's unit wins over a user's of the same name.
std::string cgroup_of_unit(const TargetSpec& spec, const ProcessFilter& visible) {
  const std::string unit = spec.unit.value_or("");
  std::set<std::string> components;
  for (const std::string& name : names_of_unit(unit)) components.insert("/" + name + "/");
  std::set<std::pair<bool, std::string>> found;
  std::optional<uid_t> untrusted;
  for_each_process([&](const Process& process, const TaskStat& /*stat*/) {
    if (visible && !visible(process)) return;
    for (const std::string& path : cgroups_of(process)) {
      for (const std::string& component : components) {
        const std::size_t at = path.find(component);
        if (at == std::string::npos) continue;
        const auto manager = manager_of(std::string_view{path}.substr(0, at));
        if (manager && is_untrusted(*manager, spec)) {
          untrusted = manager;
        } else {
          found.emplace(manager.has_value(), path.substr(0, at + component.size() - 1));
        }
      }
    }
  });
  if (found.empty() && untrusted) {
    throw PassedOver{
        fmt::format("only uid {} runs a unit '{}', and any user can take a name", *untrusted, unit),
        fmt::format("if that is the service, give --user {}", *untrusted)};
  }
  if (found.empty()) {
    throw NoMatch{fmt::format("the unit '{}' has no running process", unit),
                  "check it with systemctl status"};
  }
  if (found.size() > 1 && found.begin()->first == std::next(found.begin())->first) {
    throw Unavailable{fmt::format("both {} and {} are units named '{}'", found.begin()->second,
                                  std::next(found.begin())->second, unit),
                      "give one of them to --cgroup"};
  }
  return found.begin()->second;
}

std::string normal_cgroup(std::string_view path) {
  constexpr std::string_view kMount = "/sys/fs/cgroup";
  if (path.starts_with(kMount)) path.remove_prefix(kMount.size());
  const auto parts = words_of(path, "/");
  if (parts.empty()) {
    throw Unavailable{"the root cgroup holds the whole system", "give a cgroup below it"};
  }
  return fmt::format("/{}", join(parts, "/"));
}

pid_t oldest_in(const std::string& cgroup, const ProcessFilter& visible) {
  std::set<std::pair<std::uint64_t, pid_t>> members;
  for_each_process([&](const Process& process, const TaskStat& stat) {
    if (!stat.process_has_ended() && (!visible || visible(process)) &&
        is_in_cgroup(process, cgroup)) {
      members.emplace(stat.start_ticks, process.pid());
    }
  });
  if (members.empty()) {
    throw NoMatch{fmt::format("no process is in the cgroup {}", cgroup),
                  "check the path in /proc/PID/cgroup"};
  }
  return members.begin()->second;
}

std::shared_ptr<const Process> open_checked(pid_t pid, const ProcessFilter& visible) {
  auto process = Process::open(pid);
  const auto stat = process ? process->stat() : std::nullopt;
  const auto status = process ? process->status() : std::nullopt;
  if (!stat || !status || status->process == 0) {  // it reads so once it has been reaped
    throw Unavailable{fmt::format("no such process: {}", pid), "check the pid with ps"};
  }
  if (visible && !visible(*process)) {
    throw Forbidden{fmt::format("no permission to inspect pid {}", pid),
                    "ask as root, or for a process of your own that is dumpable and has no "
                    "capabilities that you lack"};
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
    if (errno == ESRCH || errno == ENOENT || errno == EBADF) {
      throw Unavailable{subject + " has exited", "give a running process"};
    }
    const std::string remedy = Rights::own().remedy_to_inspect();
    if (status->credentials.user == geteuid()) {
      throw Forbidden{
          fmt::format("no permission to inspect {}, which is not dumpable or has more capabilities",
                      subject),
          remedy};
    }
    throw Forbidden{"no permission to inspect " + subject,
                    "run as the user who owns it, or " + remedy};
  }
  return process;
}

// Whoever can write a pidfile must not thereby steer profpack to someone else's process.
std::shared_ptr<const Process> open_by_pidfile(const std::string& path,
                                               const ProcessFilter& visible) {
  auto process = open_checked(read_pidfile(path), visible);
  const uid_t user = process->credentials().value_or(Credentials{}).user;
  for (const int flags : {0, AT_SYMLINK_NOFOLLOW}) {
    struct stat file{};
    if (fstatat(AT_FDCWD, path.c_str(), &file, flags) != 0 ||
        (file.st_uid != 0 && file.st_uid != geteuid() && file.st_uid != user)) {
      throw Forbidden{fmt::format("{} belongs to one user and names another's process", path),
                      "check that it is not stale"};
    }
  }
  return process;
}

// A pidfile outlives a crash, and another user's process may then reuse the pid.
void refuse_reused_pid(const Process& process, const TargetSpec& spec) {
  constexpr std::time_t kSlackSeconds = 2;  // file times are coarse
  const std::string path = spec.pidfile.value_or("");
  const uid_t user = process.credentials().value_or(Credentials{}).user;
  struct stat file{};
  if (!is_untrusted(user, spec) || stat(path.c_str(), &file) != 0) return;
  const auto started = process_start_time(process.stat().value_or(TaskStat{}).start_ticks);
  if (std::chrono::system_clock::to_time_t(started) <= file.st_mtime + kSlackSeconds) return;
  throw PassedOver{
      fmt::format("{} is older than pid {}, which is of uid {}", path, process.pid(), user),
      fmt::format("if that is the service, give --user {}", user)};
}

// The service may now run as another user. Only its operator can confirm that, so it is an error.
void report_other_users_match(const TargetSpec& spec, const ProcessFilter& visible) {
  if (!spec.is_service || !spec.pid_or_name || spec.is_pid()) return;
  const std::string name = *spec.pid_or_name;
  std::optional<uid_t> other;
  for_each_process([&](const Process& process, const TaskStat& stat) {
    if (stat.process_has_ended() || (visible && !visible(process))) return;
    if (!has_name(process, stat, name)) return;
    if (const auto user = user_of(process); user && user != spec.user) other = user;
  });
  if (!other) return;
  throw PassedOver{
      fmt::format("among the processes of uid {}, none is named '{}', but one of uid {} is",
                  spec.user.value_or(0), name, *other),
      fmt::format("if that is the service, give --user {}", *other)};
}

Selection find_among(const TargetSpec& spec, const ProcessFilter& visible) {
  if (spec.pidfile) {
    auto process = open_by_pidfile(*spec.pidfile, visible);
    refuse_reused_pid(*process, spec);
    return {std::move(process)};
  }
  if (spec.unit || spec.cgroup) {
    std::string cgroup =
        spec.unit ? cgroup_of_unit(spec, visible) : normal_cgroup(spec.cgroup.value_or(""));
    return {open_checked(oldest_in(cgroup, visible), visible), std::move(cgroup)};
  }
  const std::string text = spec.pid_or_name.value_or("");
  const auto pid = spec.is_pid() ? parse_number<pid_t>(text) : pid_named(spec, visible);
  if (!pid) throw Unavailable{"no such process: " + text, "check the pid with ps"};
  return {open_checked(*pid, visible)};
}

}  // namespace

Selection find_target(const TargetSpec& spec, const ProcessFilter& visible) {
  if (!spec.user) return find_among(spec, visible);
  try {
    return find_among(spec, [&](const Process& process) {
      return user_of(process) == spec.user && (!visible || visible(process));
    });
  } catch (const Unavailable& error) {
    if (spec.pidfile) read_pidfile(*spec.pidfile);  // throws if the pidfile is the real problem
    if (dynamic_cast<const NoMatch*>(&error) != nullptr) report_other_users_match(spec, visible);
    throw NoMatch{
        fmt::format("among the processes of uid {}, {}", *spec.user, error.obstacle().reason),
        "start it as that user, or name its own with --user"};
  }
}

Selection await_target(const TargetSpec& spec) {
  for (const auto deadline = Clock::now() + kStartUpTimeout; Clock::now() < deadline;) {
    try {
      return find_target(spec);
    } catch (const NoMatch&) {     // NOLINT(bugprone-empty-catch): it may yet start
    } catch (const PassedOver&) {  // NOLINT(bugprone-empty-catch): so may the real one
    }
    std::this_thread::sleep_for(kStartUpTimeout / 6);
  }
  return find_target(spec);
}

// The pid is the first word: PostgreSQL's file has more lines after it.
std::set<std::string> names_of_unit(const std::string& unit) {
  const bool has_type =
      unit.ends_with(".service") || unit.ends_with(".scope") || unit.ends_with(".slice");
  const std::string name = has_type ? unit : unit + ".service";
  return {name, without_alias(name)};
}

pid_t read_pidfile(const std::string& path) {
  const std::vector<std::string> words = read_words(path, "the pidfile");
  const auto pid = words.empty() ? std::nullopt : parse_number<pid_t>(words.front());
  if (!pid || *pid <= 0) {
    throw Unavailable{fmt::format("the pidfile {} does not start with a pid", path),
                      "check that it is the right file, and has only the number first"};
  }
  return *pid;
}

bool is_in_cgroup(const Process& process, std::string_view cgroup) {
  return std::ranges::any_of(cgroups_of(process), [&](const std::string& path) {
    return path.starts_with(cgroup) && path[cgroup.size()] == '/';
  });
}

}  // namespace profpack
