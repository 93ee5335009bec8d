// The text of /proc, of a JIT compiler's perf map and of package databases, and the kernel's lists
// of sockets.
#include "collectors/linux/proc_text.h"

#include "collectors/linux/file_locks.h"
#include "collectors/linux/sockets.h"
#include "collectors/symbols/perf_map.h"
#include "collectors/system/file_systems.h"
#include "collectors/system/packages.h"
#include "fuzz_target.h"

namespace profpack::fuzz {
namespace {

// A target chooses its own name, which must never pass for any other field.
void check_as_name(std::string_view name) {
  const auto stat = parse_stat("7 (" + std::string{name} +
                               ") S 1 7 7 0 -1 0 0 0 0 0 150 50 1 2 20 0 3 0 777 0 0 0 1 2 3 0\n");
  MUST_HOLD(stat && stat->name == name && stat->state == 'S' && stat->start_ticks == 777);
}

void check_as_packages(std::string_view text) {
  MUST_HOLD(parse_package_note(text).size() <= text.size());
  MUST_HOLD(parse_apk_database(text, {"/usr/lib/libc.so"}).size() <= 1);
  for (const DpkgPackage& package : parse_dpkg_status(text)) {
    MUST_HOLD(package.name.find('/') == std::string::npos);
  }
}

}  // namespace

FUZZ_TARGET(proc_text, input) {
  check_as_name(input);
  if (const auto stat = parse_stat(input)) {
    MUST_HOLD(stat->user_time >= 0s && stat->reaped_children_time >= 0s);
    MUST_HOLD(stat->resident_bytes >= 0);
  }
  MUST_HOLD(parse_status(input).credentials.groups.size() <= input.size());
  parse_syscall(input);
  MUST_HOLD(parse_stolen_time(input) >= 0s);
  number_after(input, "VmRSS:");
  MUST_HOLD(parse_tcp_sockets(input).size() + parse_unix_sockets(input).size() <= input.size());
  MUST_HOLD(parse_inet_states(input, "TCP").size() == parse_tcp_sockets(input).size());
  MUST_HOLD(parse_unix_states(input).size() <= input.size());
  MUST_HOLD(find_mount(input, 36).value_or(Mount{}).point.size() <= input.size());
  check_as_packages(input);

  for (const FileLock& lock : parse_file_locks(input)) {
    MUST_HOLD(lock.conflicts_with(lock) == lock.is_exclusive);
  }

  const PerfMap names{input};
  for (const Mapping& mapping : parse_maps(input)) {
    MUST_HOLD(mapping.start < mapping.end);
    MUST_HOLD(mapping.path.find('\n') == std::string::npos);
    MUST_HOLD(names.name(mapping.start).find('\n') == std::string::npos);
  }
}

}  // namespace profpack::fuzz
