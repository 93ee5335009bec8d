#include "collectors/linux/scheduler_clock.h"

#include <fcntl.h>
#include <sched.h>

#include <algorithm>

namespace profpack {
namespace {

// "se.exec_start   :   21739806.201632", in milliseconds.
std::optional<Duration> last_run_in(std::string_view sched) {
  std::string_view value = text_after(sched, "se.exec_start");
  const std::int64_t ms = parse_number<std::int64_t>(take_word(value, " :.")).value_or(0);
  if (ms <= 0 || ms > Duration::max() / 1ms) return std::nullopt;
  return ms * 1ms;
}

std::optional<int> last_cpu_in(std::string_view stat) {
  constexpr std::size_t kFieldAfterName = 36;
  const auto fields = words_of(stat.substr(stat.rfind(')') + 1));
  return fields.size() > kFieldAfterName ? parse_number<int>(fields[kFieldAfterName])
                                         : std::nullopt;
}

std::optional<Duration> now_on(int cpu) {
  const UniqueFd own = open_for_reading(AT_FDCWD, "/proc/thread-self/sched", 0);
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0 || !CPU_ISSET(cpu, &allowed)) return {};
  cpu_set_t only{};
  CPU_SET(cpu, &only);
  if (sched_setaffinity(0, sizeof only, &only) != 0) return {};
  std::string sched(512, '\0');
  sched.resize(read_at(own.get(), 0, std::as_writable_bytes(std::span{sched})));
  sched_setaffinity(0, sizeof allowed, &allowed);
  return last_run_in(sched);
}

}  // namespace

Duration SchedulerClock::asleep_for(const Process& process, pid_t tid) {
  const auto last_run = last_run_in(process.read_thread(tid, "sched").value_or(""));
  const auto cpu = last_cpu_in(process.read_thread(tid, "stat").value_or(""));
  if (!last_run || !cpu) return {};
  const auto [now, is_new] = now_.try_emplace(*cpu);
  if (is_new) now->second = now_on(*cpu);
  return std::max(now->second.value_or(0ns) - *last_run, 0ns);
}

}  // namespace profpack
