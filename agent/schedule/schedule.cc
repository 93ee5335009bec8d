#include "agent/schedule/schedule.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>
#include <csignal>
#include <cstring>
#include <random>

#include "agent/capture/request.h"
#include "collectors/base/obstacle.h"
#include "collectors/base/units.h"

namespace profpack {
namespace {

constexpr Duration kShortestPeriod = 10ms;
constexpr Duration kLongestPeriod = 24h * 365;

// Only those that nothing else needs: not the ones that end profpack, stop it or report a fault.
int parse_signal(std::string_view text) {
  const std::string name = boost::to_upper_copy(std::string{trimmed(text)});
  std::vector<int> usable{SIGUSR1, SIGUSR2, SIGHUP, SIGQUIT, SIGALRM, SIGPWR};
  for (int signal = SIGRTMIN; signal <= SIGRTMAX; ++signal) usable.push_back(signal);
  for (const int signal : usable) {
    const std::string known = signal_name(signal);
    if (name == known || "SIG" + name == known || name == std::to_string(signal)) return signal;
  }
  throw BadInput{fmt::format(
      "--on-signal: cannot use '{}'; choose from USR1, USR2, HUP, QUIT, ALRM, PWR, RTMIN, RTMIN+N",
      text)};
}

}  // namespace

Schedule::Schedule(const ScheduleOptions& options)
    : triggers(options.when.begin(), options.when.end()) {
  if (options.every) every = parse_duration(*options.every, "--every", kLongestPeriod);
  if (every != 0ns && every < kShortestPeriod) {
    throw BadInput{fmt::format("--every: {} is too short; the limit is {}", exact_duration(every),
                               exact_duration(kShortestPeriod))};
  }
  if (options.jitter) {
    jitter = parse_duration(*options.jitter, "--jitter", every != 0ns ? every : kLongestPeriod);
  }
  if (options.cooldown) cooldown = parse_duration(*options.cooldown, "--cooldown", kLongestPeriod);
  if (options.on_signal) signal = parse_signal(*options.on_signal);
}

Duration Schedule::default_cpu_window() const {
  return every != 0ns ? std::min(kDefaultCpuWindow, every / 2) : kDefaultCpuWindow;
}

std::string Schedule::describe() const {
  std::vector<std::string> parts;
  if (every != 0ns) parts.push_back("every " + exact_duration(every));
  for (const Trigger& trigger : triggers) parts.push_back("when " + trigger.text());
  if (signal != 0) parts.push_back("on " + signal_name(signal));
  return join(parts, ", ");
}

std::optional<std::int64_t> Timer::await_tick(const std::stop_token& stop) {
  std::random_device random;
  const Duration delay{std::uniform_int_distribution<std::int64_t>{0, jitter_.count()}(random)};
  const std::int64_t missed = std::max<std::int64_t>((Clock::now() - tick_ - jitter_) / period_, 0);
  tick_ += (missed + 1) * period_;
  return sleep_for(stop, tick_ + delay - Clock::now()) ? std::optional{missed} : std::nullopt;
}

std::string signal_name(int signal) {
  if (const char* name = sigabbrev_np(signal)) return fmt::format("SIG{}", name);
  return signal == SIGRTMIN ? "SIGRTMIN" : fmt::format("SIGRTMIN{:+}", signal - SIGRTMIN);
}

}  // namespace profpack
