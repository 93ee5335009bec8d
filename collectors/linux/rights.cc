#include "collectors/linux/rights.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/capability.h>
#include <unistd.h>

#include "collectors/linux/process.h"

namespace profpack {
namespace {

constexpr auto kLastResort =
    "run profpack outside its user namespace, or let AppArmor or SELinux allow it";

int kernel_setting(const std::string& name, int if_absent) {
  const std::string text = read_file_at(AT_FDCWD, "/proc/sys/kernel/" + name).value_or("");
  return parse_number<int>(text.substr(0, text.find('\n'))).value_or(if_absent);
}

std::string way_to_get(const Rights& rights, std::string_view capability) {
  return rights.user == 0
             ? fmt::format("give profpack CAP_{0} (for a container, --cap-add {0})", capability)
             : fmt::format("run as root or with CAP_{}", capability);
}

// Levels above 2 are Debian's and Ubuntu's own, and CAP_PERFMON does not lift them.
bool perfmon_suffices(const Rights& rights) {
  return rights.kernel_has_perfmon && rights.perf_event_paranoid <= 2;
}

std::string_view perf_capability(const Rights& rights) {
  return perfmon_suffices(rights) ? "PERFMON" : "SYS_ADMIN";
}

bool has_perf_capability(const Rights& rights) {
  return rights.has(CAP_SYS_ADMIN) || (perfmon_suffices(rights) && rights.has(CAP_PERFMON));
}

}  // namespace

Rights Rights::own() {
  const std::string status = read_file_at(AT_FDCWD, "/proc/self/status").value_or("");
  return {geteuid(), parse_status(status).credentials.capabilities,
          kernel_setting("perf_event_paranoid", 2), kernel_setting("yama/ptrace_scope", 0),
          kernel_is_at_least("5.8")};
}

std::string Rights::remedy_to_inspect() const {
  if (!has(CAP_SYS_PTRACE)) return way_to_get(*this, "SYS_PTRACE");
  return has(CAP_DAC_OVERRIDE) ? kLastResort : way_to_get(*this, "DAC_OVERRIDE");
}

std::string Rights::remedy_to_trace() const {
  if (ptrace_scope >= 3) return "lower kernel.yama.ptrace_scope from 3, which takes a reboot";
  if (ptrace_scope == 0 || has(CAP_SYS_PTRACE)) return remedy_to_inspect();
  return remedy_to_inspect() +
         (ptrace_scope == 1 ? ", or start the target with profpack run --exec --ptracer PID" : "") +
         ", or set kernel.yama.ptrace_scope=0";
}

std::string Rights::remedy_for_perf(bool with_kernel) const {
  const int level = with_kernel ? 1 : 2;
  if (perf_event_paranoid <= level || has_perf_capability(*this)) return remedy_to_inspect();
  return fmt::format("{}, or set kernel.perf_event_paranoid={}",
                     way_to_get(*this, perf_capability(*this)), level);
}

std::string Rights::remedy_for_filtered_perf() const {
  const std::string remedy = "allow perf_event_open in the seccomp profile";
  return has_perf_capability(*this)
             ? remedy
             : fmt::format("{}; for a container, --cap-add {}", remedy, perf_capability(*this));
}

}  // namespace profpack
