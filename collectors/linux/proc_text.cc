#include "collectors/linux/proc_text.h"

#include <sys/sysmacros.h>
#include <unistd.h>

#include <algorithm>

namespace profpack {
namespace {

std::uint64_t decimal(std::string_view text) {
  return parse_number<std::uint64_t>(text).value_or(0);
}
std::uint64_t hex(std::string_view text) {
  return parse_number<std::uint64_t>(text, 16).value_or(0);
}

// Saturates low enough that the sum of a few results cannot overflow.
std::int64_t scaled(std::string_view text, std::int64_t unit) {
  return static_cast<std::int64_t>(std::min<std::uint64_t>(decimal(text), INT64_MAX / 4 / unit)) *
         unit;
}

Duration from_ticks(std::string_view text) {
  static const Duration tick = Duration{1s} / sysconf(_SC_CLK_TCK);
  return Duration{scaled(text, tick.count())};
}

void read_credential(std::string_view key, std::string_view rest, Credentials& credentials) {
  if (key == "CapPrm:") credentials.capabilities = hex(take_word(rest));
  if (key == "CapAmb:") credentials.ambient_capabilities = hex(take_word(rest));
  if (key != "Uid:" && key != "Gid:" && key != "Groups:") return;
  std::vector<std::uint32_t> ids;
  for (const std::string_view word : words_of(rest)) {
    ids.push_back(static_cast<std::uint32_t>(decimal(word)));
  }
  if (key == "Groups:") credentials.groups = ids;
  if (key == "Gid:" && ids.size() == 4) credentials.group = ids[1];
  if (key == "Uid:" && ids.size() == 4) {
    credentials.user = ids[1];
    credentials.has_one_user = std::ranges::count(ids, ids[1]) == 4;
  }
}

}  // namespace

std::optional<TaskStat> parse_stat(std::string_view text) {
  const std::size_t open = text.find('(');
  const std::size_t close = text.rfind(')');
  if (close == std::string_view::npos || open > close) return std::nullopt;
  const auto words = words_of(text.substr(close + 1));
  const auto field = [&](std::size_t number) { return words[number - 3]; };  // as in proc(5)
  if (words.size() < 26) return std::nullopt;

  constexpr std::uint64_t kForkedWithoutExecFlag = 0x40;
  constexpr std::uint64_t kKernelThreadFlag = 0x00200000;
  return TaskStat{
      .name = std::string{text.substr(open + 1, close - open - 1)},
      .state = field(3).front(),
      .parent = static_cast<pid_t>(decimal(field(4))),
      .is_kernel_thread = (decimal(field(9)) & kKernelThreadFlag) != 0,
      .is_fork = (decimal(field(9)) & kForkedWithoutExecFlag) != 0,
      .ends_silently = words.size() > 35 && field(38) == "0",
      .has_reaped_children = decimal(field(11)) > 0,
      .user_time = from_ticks(field(14)),
      .system_time = from_ticks(field(15)),
      .reaped_children_time = from_ticks(field(16)) + from_ticks(field(17)),
      .thread_count = static_cast<int>(decimal(field(20))),
      .resident_bytes = scaled(field(24), getpagesize()),
      .start_ticks = decimal(field(22)),
      .image_mark = decimal(field(27)) + decimal(field(28)),
  };
}

std::chrono::system_clock::time_point process_start_time(std::uint64_t start_ticks) {
  const Duration age = read_clock(CLOCK_BOOTTIME) -
                       Duration{1s} / sysconf(_SC_CLK_TCK) * static_cast<std::int64_t>(start_ticks);
  return std::chrono::system_clock::now() - age;
}

RunCounts parse_schedstat(std::string_view text) {
  const auto next = [&] { return parse_number<std::int64_t>(take_word(text)).value_or(0); };
  return {Duration{next()}, Duration{next()}, next()};
}

Duration parse_stolen_time(std::string_view text) {
  constexpr std::size_t kPlace = 8;
  const auto words = words_of(take_word(text, "\n"));
  return words.size() > kPlace ? from_ticks(words[kPlace]) : Duration{};
}

TaskStatus parse_status(std::string_view text) {
  TaskStatus status;
  while (!text.empty()) {
    std::string_view line = take_word(text, "\n");
    const std::string_view key = take_word(line);
    const std::string_view last = line.substr(line.find_last_of(" \t") + 1);
    const auto id = static_cast<pid_t>(decimal(last));
    read_credential(key, line, status.credentials);
    if (key == "Tgid:") status.process = id;
    if (key == "Pid:" || key == "NSpid:") status.inner_id = id;
    if (key == "TracerPid:") status.tracer = id;
    if (key == "SigBlk:") status.blocked_signals = hex(last);
    if (key == "SigCgt:") status.caught_signals = hex(last);
    if (key == "Seccomp:") status.seccomp_mode = decimal(last);
    if (key == "Seccomp_filters:") status.seccomp_filters = decimal(last);
    if (key == "voluntary_ctxt_switches:") status.voluntary_switches = decimal(last);
  }
  return status;
}

std::string_view without_deleted_suffix(std::string_view path) {
  constexpr std::string_view kSuffix = " (deleted)";
  if (path.ends_with(kSuffix)) path.remove_suffix(kSuffix.size());
  return path;
}

std::vector<Mapping> parse_maps(std::string_view text) {
  std::vector<Mapping> mappings;
  while (!text.empty()) {
    std::string_view line = take_word(text, "\n");
    Mapping mapping;
    mapping.start = hex(take_word(line, "-"));
    mapping.end = hex(take_word(line, "- "));
    const std::string_view permissions = take_word(line);
    mapping.is_readable = permissions.starts_with('r');
    mapping.is_writable = permissions.find('w') != std::string_view::npos;
    mapping.is_executable = permissions.find('x') != std::string_view::npos;
    mapping.file_offset = hex(take_word(line));
    const std::uint64_t device_major = hex(take_word(line, ": "));
    const std::uint64_t device_minor = hex(take_word(line, ": "));
    mapping.device =
        makedev(static_cast<unsigned>(device_major), static_cast<unsigned>(device_minor));
    mapping.inode = decimal(take_word(line));
    line.remove_prefix(std::min(line.find_first_not_of(' '), line.size()));
    mapping.path = without_deleted_suffix(line);
    if (mapping.start < mapping.end) mappings.push_back(std::move(mapping));
  }
  return mappings;
}

std::optional<BlockedAt> parse_syscall(std::string_view text) {
  const auto words = words_of(text);
  if (words.size() < 3) return std::nullopt;  // "running"
  BlockedAt blocked{parse_number<long>(words.front()).value_or(-1), hex(words[words.size() - 2]),
                    hex(words.back())};
  if (words.size() > 4) {
    blocked.arguments = {hex(words[1]), hex(words[2]), hex(words[3]), hex(words[4])};
  }
  return blocked;
}

}  // namespace profpack
