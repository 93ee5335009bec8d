#include "library_host.h"

#include <fcntl.h>

#include <algorithm>

#include "collectors/linux/process.h"
#include "proto/trace.pb.h"

namespace profpack::test {

fs::path installed_library_folder() {
  return fs::path{probe_library()}.parent_path().parent_path();
}

std::string contents_of_file(const std::string& path) {
  if (auto bytes = read_file_at(AT_FDCWD, path)) return std::move(*bytes);
  throw_errno(path);
}

OpenedProfile profile_in(const std::string& path) { return OpenedProfile{contents_of_file(path)}; }

std::string functions_in_trace(const std::string& gzipped) {
  perfetto::protos::Trace trace;
  REQUIRE(trace.ParseFromString(gunzip(gzipped)));
  std::string names;
  for (const auto& packet : trace.packet()) {
    for (const auto& name : packet.interned_data().function_names()) names += name.str() + " ";
  }
  return names;
}

std::vector<pid_t> sidecars_of(pid_t host) {
  const std::string ending = std::string{"/profpack\0sidecar\0", 18} + std::to_string(host) + '\0';
  std::vector<pid_t> pids = list_numbers_at(AT_FDCWD, "/proc");
  std::erase_if(pids, [&](pid_t pid) {
    const auto arguments = read_file_at(AT_FDCWD, "/proc/" + std::to_string(pid) + "/cmdline");
    return !arguments || !arguments->ends_with(ending);
  });
  return pids;
}

void await_end(pid_t pid) {
  const auto process = Process::open(pid);
  wait_until("a process's end", [&] { return !process || process->has_ended(); });
}

LibraryHost::LibraryHost(const Arguments& before, const Confinement& confinement)
    : Child(Arguments{"env", "LD_LIBRARY_PATH=" + installed_library_folder().string()} + before +
                Arguments{target("library-host")},
            confinement) {}

std::string LibraryHost::ask(const std::string& line) {
  send(line + "\n");
  std::string answer = read_until("\n");
  answer.pop_back();
  return answer;
}

std::string LibraryHost::must(const std::string& line) {
  const std::string answer = ask(line);
  REQUIRE_MESSAGE(answer.starts_with("ok"), line, ": ", answer);
  return answer.substr(std::min<std::size_t>(answer.size(), 3));
}

pid_t LibraryHost::sidecar() const {
  const std::vector<pid_t> all = sidecars_of(pid());
  REQUIRE(all.size() == 1);
  return all.front();
}

void LibraryHost::kill_sidecar() const {
  const pid_t victim = sidecar();
  kill(victim, SIGKILL);
  await_end(victim);
}

void LibraryHost::begin(const std::string& kind) {
  must("begin " + kind);
  wait_until("the sidecar", [&] { return !sidecars_of(pid()).empty(); });
  const auto process = Process::open(sidecar());
  wait_until("the window", [&] {
    return std::ranges::any_of(process->threads(), [&](pid_t tid) {
      const std::string name = process->thread_stat(tid).value_or(TaskStat{}).name;
      return name == "window" &&
             process->thread_status(tid).value_or(TaskStatus{}).voluntary_switches >= 5;
    });
  });
}

void LibraryHost::await_cpu_time(Duration more) const {
  const double goal = cpu_ns_of(pid()) + static_cast<double>(more.count());
  wait_until("the spinner", [&] { return cpu_ns_of(pid()) >= goal; });
}

}  // namespace profpack::test
