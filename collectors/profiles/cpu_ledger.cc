#include "collectors/profiles/cpu_ledger.h"

#include <fcntl.h>

#include <algorithm>
#include <cmath>

#include "collectors/base/io.h"
#include "collectors/linux/proc_text.h"

namespace profpack {
namespace {

constexpr Duration kCountResolution = 20ms;  // /proc rounds user and system time to 10 ms each

Duration stolen_time() {
  return parse_stolen_time(read_file_at(AT_FDCWD, "/proc/stat").value_or(""));
}

}  // namespace

CpuLedger::CpuLedger() : stolen_at_start_(stolen_time()) {}

void CpuLedger::fold(const Event& event) {
  if (const auto* sample = event.as<CpuSample>()) {
    sampled_ += sample->cpu;
    usage_[sample->thread.process.pid].sampled += sample->cpu;
    if (!has_times_) return;
    processes_[sample->thread.process.pid].sampled += sample->cpu;
    threads_[sample->thread.tid].sampled += sample->cpu;
  } else if (const auto* usage = event.as<TreeUsage>()) {
    for (const TreeUsage::Process& process : usage->processes) {
      Account& account = usage_[process.label.pid];
      account.last = {{process.label}, process.cpu};
      if (!at_start_) account.first = account.last;
    }
    at_start_ = at_start_.value_or(usage->cpu);
    // An orphan's count vanishes when it ends, so the sum may fall.
    total_ = std::max(total_, usage->cpu - *at_start_);
  } else if (const auto* times = event.as<CpuTimes>()) {
    for (const CpuTime& time : *times) {
      const ThreadLabel& owner = time.owner;
      Account& account = owner.tid != 0 ? threads_[owner.tid] : processes_[owner.process.pid];
      account.last = time;
      if (!has_times_) account.first = time;
    }
    has_times_ = true;
  }
}

// Both the samples and the kernel's user/system split are statistical. If they agree within that
// noise, all of the unsampled time is attributed to the kernel.
Duration CpuLedger::Account::unseen_in_kernel(Duration period) const {
  constexpr int kFewSamples = 20;
  constexpr Duration kLongestTick = 10ms;
  const Duration missing = used() - sampled;
  if (missing <= in_kernel() || sampled < kFewSamples * period)
    return std::min(missing, in_kernel());
  const auto ns = [](Duration time) { return static_cast<double>(time.count()); };
  const double variance =
      ns(in_kernel()) * (1 - ns(in_kernel()) / ns(used())) * ns(period + kLongestTick);
  return ns(missing - in_kernel()) <= 4 * std::sqrt(variance) ? missing : in_kernel();
}

bool CpuLedger::differs_by_chance(Duration period) const {
  const auto expected = static_cast<double>(total_ / period);
  const auto seen = static_cast<double>(sampled_ / period);
  return total_ > 4 * kCountResolution && seen > 0 &&
         std::abs(seen - expected) <= 4 * std::sqrt(expected);
}

Duration CpuLedger::stolen_part(Duration sampled) const {
  const Duration excess = sampled - total_;
  if (excess <= total_ / 20 || excess <= kCountResolution) return {};
  const Duration part = std::min(excess, stolen_time() - stolen_at_start_);
  return part > kCountResolution ? part : Duration{};
}

std::vector<CpuSample> CpuLedger::shortfall(Duration period) const {
  std::vector<CpuSample> samples;
  Duration rest = total_ - sampled_;
  std::map<pid_t, Duration> explained;
  // Threads first; what then remains of a process is from threads that came and went unseen.
  for (const auto* accounts : {&threads_, &processes_}) {
    for (const auto& [id, account] : *accounts) {
      Duration& so_far = explained[account.last.owner.process.pid];
      const Duration unseen =
          account.unseen_in_kernel(period) - (accounts == &processes_ ? so_far : 0ns);
      if (unseen < period) continue;
      samples.push_back({account.last.owner, {.root = StackRoot::kKernel}, unseen});
      so_far += unseen;
      rest -= unseen;
    }
  }
  const auto is_beyond_chance = [&](Duration missing, Duration of) {
    return missing > of / 20 && missing > kCountResolution + 2 * period;
  };
  if (!is_beyond_chance(rest, total_)) return samples;
  for (const auto& [pid, account] : usage_) {
    const Duration missing = std::min(rest, account.used() - account.sampled - explained[pid]);
    if (!is_beyond_chance(missing, account.used())) continue;
    samples.push_back({account.last.owner, {.root = StackRoot::kUnsampled}, missing});
    rest -= missing;
  }
  if (rest >= period) samples.push_back({{}, {.root = StackRoot::kUnsampled}, rest});
  return samples;
}

}  // namespace profpack
