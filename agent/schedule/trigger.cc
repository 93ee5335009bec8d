#include "agent/schedule/trigger.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/predicate.hpp>

#include "collectors/base/obstacle.h"
#include "collectors/base/units.h"

namespace profpack {

Gauges GaugeReader::read(const TreeUsage& usage, double resident,
                         std::optional<std::uint64_t> memory_limit) {
  if (usage.processes.empty()) return {};
  update_cpu(usage);
  const auto sum = [&](std::uint64_t TreeUsage::Process::* field) {
    double total = 0;
    for (const auto& process : usage.processes) total += static_cast<double>(process.*field);
    return total;
  };
  static const std::uint64_t machine_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  const std::uint64_t limit = std::min(memory_limit.value_or(machine_bytes), machine_bytes);
  return {.resident_bytes = resident,
          .resident_percent = 100 * resident / static_cast<double>(limit),
          .cpu_percent = cpu_percent_,
          .threads = sum(&TreeUsage::Process::threads),
          .descriptors = sum(&TreeUsage::Process::descriptors),
          .is_percent_of_machine = limit == machine_bytes};
}

// Compared process by process, so that one which starts or ends causes no jump.
void GaugeReader::update_cpu(const TreeUsage& usage) {
  constexpr Duration kShortestSpan = 1s;  // the kernel counts in hundredths of a second
  const auto now = Clock::now();
  if (!cpu_times_.empty() && now - cpu_read_at_ < kShortestSpan) return;
  const auto before = std::exchange(cpu_times_, {});
  Duration used{};
  for (const auto& process : usage.processes) {
    cpu_times_[process.label.pid] = process.cpu;
    const auto known = before.find(process.label.pid);
    if (known != before.end()) used += std::max(process.cpu - known->second, 0ns);
  }
  if (!before.empty()) cpu_percent_ = 100.0 * used / (now - cpu_read_at_);
  cpu_read_at_ = now;
}

Trigger::Trigger(std::string_view text) : text_(trimmed(text)) {
  const std::string lower = boost::to_lower_copy(text_);
  if (lower.starts_with("stall")) {
    parse_stall();
    return;
  }
  const std::size_t sign = lower.find_first_of("<>");
  if (sign == std::string::npos) {
    throw BadInput{fmt::format(
        "--when: '{}' compares nothing; write one like 'rss>2GiB' or 'cpu>90% for 30s', in quotes",
        text_)};
  }
  fires_above_ = lower[sign] == '>';
  includes_threshold_ = lower[sign + 1] == '=';

  constexpr std::string_view kFor = " for ";
  const std::string_view whole = text_;
  const std::size_t value = sign + (includes_threshold_ ? 2 : 1);
  const std::size_t clause = lower.find(kFor, value);
  parse_threshold(trimmed(std::string_view{lower}.substr(0, sign)),
                  trimmed(whole.substr(value, clause - value)));
  if (clause != std::string::npos) {
    must_hold_for_ = parse_duration(whole.substr(clause + kFor.size()),
                                    fmt::format("--when '{}'", text_), 24h * 365);
  }
}

void Trigger::parse_stall() {
  const std::string what = fmt::format("--when '{}'", text_);
  std::string_view rest = text_;
  const auto takes = [&](std::string_view word) { return boost::iequals(take_word(rest), word); };
  if (!takes("stalled") || !takes("for")) {
    throw BadInput{what + ": say for how long, as in 'stalled for 30s', in quotes"};
  }
  const Duration length = parse_duration(trimmed(rest), what, 24h * 365);
  if (length < 1s) throw BadInput{what + ": any busy lock would count; give 1s or more"};
  stall_length_ = length;
  gauge_ = &Gauges::stalled_seconds;
  threshold_ = std::chrono::duration<double>{length}.count();
  includes_threshold_ = true;
}

void Trigger::parse_threshold(std::string_view name, std::string_view value) {
  const std::string what = fmt::format("--when '{}'", text_);
  if (name == "rss" && value.ends_with('%')) {
    gauge_ = &Gauges::resident_percent;
    threshold_ = parse_percent(value, what, 100);
  } else if (name == "rss") {
    gauge_ = &Gauges::resident_bytes;
    threshold_ = static_cast<double>(parse_size(value, what, 1ULL << 50));
  } else if (name == "cpu") {
    gauge_ = &Gauges::cpu_percent;
    threshold_ = parse_percent(value, what, 1'000'000);
  } else if (name == "threads" || name == "fds") {
    gauge_ = name == "fds" ? &Gauges::descriptors : &Gauges::threads;
    threshold_ = static_cast<double>(parse_count(value, what, 0, 1'000'000'000));
  } else {
    throw BadInput{fmt::format(
        "{}: cannot watch '{}'; choose from rss, cpu, threads, fds, or write 'stalled for 30s'",
        what, name)};
  }
}

std::optional<std::string> Trigger::check(const Gauges& gauges, Clock::time_point now) {
  const std::optional<double> value = gauges.*gauge_;
  if (!value ||
      (*value == threshold_ ? !includes_threshold_ : (*value > threshold_) != fires_above_)) {
    holds_since_.reset();
    return std::nullopt;
  }
  holds_since_ = holds_since_.value_or(now);
  if (now - *holds_since_ < must_hold_for_ || now < cool_at_) return std::nullopt;
  return fmt::format("{} (at {})", text_, describe(*value, gauges));
}

std::string Trigger::describe(double value, const Gauges& gauges) const {
  if (gauge_ == &Gauges::resident_bytes) return about_size(value);
  if (gauge_ == &Gauges::resident_percent && gauges.is_percent_of_machine) {
    return fmt::format("{:.1f}% of the machine's memory, as no lower limit is known", value);
  }
  if (stall_length_) return fmt::format("{:.1f}s", value);
  const bool is_count = gauge_ == &Gauges::threads || gauge_ == &Gauges::descriptors;
  return is_count ? fmt::format("{:.0f}", value) : fmt::format("{:.1f}%", value);
}

}  // namespace profpack
