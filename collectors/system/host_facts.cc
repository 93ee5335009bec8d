#include <fcntl.h>
#include <fmt/format.h>
#include <sys/utsname.h>

#include "collectors/base/units.h"
#include "collectors/linux/file_root.h"
#include "collectors/system/system_facts.h"

namespace profpack {
namespace {

std::string read_text(const std::string& path) { return read_file_at(AT_FDCWD, path).value_or(""); }

std::string first_line(const char* path) { return std::string{text_after(read_text(path), "")}; }

// What follows `key` on its line, without the punctuation around it.
std::string value_after(std::string_view text, std::string_view key) {
  std::string_view value = text_after(text, key);
  value.remove_prefix(std::min(value.find_first_not_of(" \t:=\"'"), value.size()));
  return std::string{value.substr(0, value.find_last_not_of("\"'") + 1)};
}

// Only the first processor's part: on some kernels the rest asks each core for its frequency.
std::string cpu_model() {
  return value_after(read_start(open_at(AT_FDCWD, "/proc/cpuinfo", O_RDONLY), 512), "model name");
}

}  // namespace

HostFacts host_facts() {
  utsname system{};
  uname(&system);
  const std::string memory = read_text("/proc/meminfo");
  const auto bytes = [&](const char* key) { return number_after(memory, key).value_or(0) * 1024; };
  const auto size = [&](const char* key) { return about_size(static_cast<double>(bytes(key))); };
  HostFacts facts{.kernel = fmt::format("{} {} {}", system.sysname, system.release, system.machine),
                  .cpu = cpu_model(),
                  .cpus = static_cast<unsigned>(sysconf(_SC_NPROCESSORS_ONLN)),
                  .memory_bytes = bytes("MemTotal:")};
  facts.more = {{"memory available", size("MemAvailable:")},
                {"swap free", size("SwapFree:") + " of " + size("SwapTotal:")},
                {"load average", first_line("/proc/loadavg")},
                {"huge pages", first_line("/sys/kernel/mm/transparent_hugepage/enabled")},
                {"vm.overcommit_memory", first_line("/proc/sys/vm/overcommit_memory")},
                {"vm.max_map_count", first_line("/proc/sys/vm/max_map_count")},
                {"perf_event_paranoid", first_line("/proc/sys/kernel/perf_event_paranoid")},
                {"cpu pressure", first_line("/proc/pressure/cpu")},
                {"memory pressure", first_line("/proc/pressure/memory")},
                {"io pressure", first_line("/proc/pressure/io")}};
  return facts;
}

std::string distribution_of(const Process* target) {
  const bool sees_root = target != nullptr && target->open_file("root", O_PATH);
  const auto files = FileRoot::of(target);
  for (const char* path : {"/etc/os-release", "/usr/lib/os-release"}) {
    const std::string text = sees_root ? files->read_small_file(path) : read_text(path);
    if (!text.empty()) return value_after(text, "PRETTY_NAME").substr(0, 200);
  }
  return {};
}

}  // namespace profpack
