#include "testing.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <sstream>

#include "collectors/linux/process.h"

namespace profpack::test {

std::string each_of(const std::vector<std::string>& values) {
  std::string chosen;
  for (const std::string& value : values) {
    SUBCASE(value.c_str()) { chosen = value; }
  }
  return chosen;
}

Arguments with_probe(const Arguments& command, const Arguments& rates) {
  return Arguments{profpack(), "run", "--exec"} + rates + Arguments{"--"} + command;
}

OpenedBundle capture(const Child& target, const Arguments& options,
                     const Confinement& confinement) {
  const Result result =
      run(Arguments{profpack(), "capture", target.id(), "-o", "-"} + options, confinement);
  REQUIRE_MESSAGE(result.status == 0, result.err);
  return OpenedBundle{result.out};
}

// A window's loop polls two descriptors for the target's exit. Its set-up does not.
static bool is_in_window(const Process& agent, pid_t tid) {
  const std::string name = agent.thread_stat(tid).value_or(TaskStat{}).name;
  if (name != "window") return false;
  std::istringstream call{
      read_file_at(agent.folder(), "task/" + std::to_string(tid) + "/syscall").value_or("")};
  const Arguments words{std::istream_iterator<std::string>{call}, {}};
  // The call is told by its arguments, since under an emulator its number is the host's.
  return words.size() > 2 && words[2] == "0x2";
}

void await_sampling(pid_t agent, int windows) {
  const auto process = Process::open(agent);
  constexpr std::uint64_t kRounds = 4;
  std::map<pid_t, std::uint64_t> sleeps_at_start;
  wait_until("the CPU window", [&] {
    if (process->has_ended()) throw std::runtime_error{"the capture has ended"};
    return windows <= std::ranges::count_if(process->threads(), [&](pid_t tid) {
             const auto sleeps =
                 process->thread_status(tid).value_or(TaskStatus{}).voluntary_switches;
             if (is_in_window(*process, tid)) sleeps_at_start.emplace(tid, sleeps);
             return sleeps_at_start.contains(tid) && sleeps >= sleeps_at_start[tid] + kRounds;
           });
  });
}

OpenCapture::OpenCapture(const Child& target, const Arguments& options,
                         const Confinement& confinement)
    : Child(Arguments{profpack(), "capture", target.id(), "-o", "-", "--cpu", "10m"} + options,
            confinement) {
  await_sampling(*this);
}

OpenedBundle OpenCapture::end() {
  signal(SIGINT);
  const Result result = finish();
  REQUIRE_MESSAGE(result.status == 0, result.err);
  return OpenedBundle{result.out};
}

std::size_t perf_events_of(const Child& agent) {
  const auto process = Process::open(agent.pid());
  return std::ranges::count_if(list_numbers_at(process->folder(), "fd"), [&](int fd) {
    return read_link_at(process->folder(), "fd/" + std::to_string(fd)) == "anon_inode:[perf_event]";
  });
}

Confinement host_with(const std::string& source) {
  Confinement host{.as_ordinary_user = source != "perf"};
  if (source == "timer") host.refused_syscalls = {SYS_perf_event_open};
  return host;
}

std::string each_cpu_source() {
  std::vector<std::string> sources{"timer"};
  const std::string paranoia =
      read_file_at(AT_FDCWD, "/proc/sys/kernel/perf_event_paranoid").value_or("");
  if (is_root()) sources.emplace_back("perf");
  if (paranoia == "2\n") sources.emplace_back("perf-user");
  if (sources.size() < 3) skip_part("root and kernel.perf_event_paranoid=2 for all CPU sources");
  return each_of(sources);
}

UniqueFd connect_to(const std::string& path) {
  UniqueFd connection{socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  sockaddr_un address{.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  const bool is_up = connection && connect(connection.get(), reinterpret_cast<sockaddr*>(&address),
                                           sizeof address) == 0;
  return is_up ? std::move(connection) : UniqueFd{};
}

void await_all_asleep(const Child& child) {
  const auto process = Process::open(child.pid());
  wait_until("all threads to sleep", [&] {
    return std::ranges::all_of(process->threads(), [&](pid_t tid) {
      const char state = process->thread_stat(tid).value_or(TaskStat{}).state;
      return state == 'S' || (state == 'Z' && tid == child.pid());
    });
  });
}

bool has_samplers(pid_t pid) {
  constexpr int kAllTimeOfAThread = 6;
  std::istringstream words{
      read_file_at(AT_FDCWD, "/proc/" + std::to_string(pid) + "/timers").value_or("")};
  int clock = 0;
  for (std::string word; words >> word;) {
    if (word == "ClockID:" && words >> clock && (clock & 7) == kAllTimeOfAThread) return true;
  }
  return false;
}

bool is_root() { return geteuid() == 0; }

double cpu_ns_of(pid_t pid) {
  clockid_t clock{};
  timespec used{};
  REQUIRE((clock_getcpuclockid(pid, &clock) == 0 && clock_gettime(clock, &used) == 0));
  return 1e9 * static_cast<double>(used.tv_sec) + static_cast<double>(used.tv_nsec);
}

bool contains(const std::string& text, const std::string& part) {
  return text.find(part) != std::string::npos;
}

std::vector<std::string> files_here() {
  std::vector<std::string> names;
  for (const auto& entry : fs::directory_iterator{"."}) names.push_back(entry.path().filename());
  std::ranges::sort(names);
  return names;
}

}  // namespace profpack::test
